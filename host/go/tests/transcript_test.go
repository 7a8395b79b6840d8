package tests

// Tells a transcript to the guard, as tests/contract/transcripts/README.md says.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"onceguard.invalid/onceguard/internal/engine"
	"onceguard.invalid/onceguard/internal/guest"
	"onceguard.invalid/onceguard/internal/ledger"
)

const newYear = 1767225600000

var (
	outcomeKinds = []string{"returned", "raised", "not-sent", "suspended", "accepted"}
	reference    = regexp.MustCompile(`\$\w+(\.\w+)*`)
)

func showTime(instant int64) string {
	ms := instant - newYear
	return strings.TrimSuffix(fmt.Sprintf("%d:%02d:%02d.%03d", ms/3_600_000, ms/60_000%60, ms/1000%60, ms%1000), ".000")
}

func showStep(step guest.Step) []string {
	switch request, reply := step.Request, step.Reply; step.Kind {
	case guest.Pass:
		return []string{"pass"}
	case guest.Wait:
		return []string{"wait " + showTime(step.Until)}
	case guest.Send:
		whose, timeout := "guard", ""
		if request.ForAgent {
			whose = "agent"
		}
		if request.TimeoutMs != nil {
			timeout = fmt.Sprint(" timeout ", *request.TimeoutMs)
		}
		return []string{
			fmt.Sprintf("send %s %s", strings.TrimPrefix(request.Server+"/"+request.Tool, "/"), request.Args),
			fmt.Sprintf("request %d %s by %s%s %s", request.Number, whose, showTime(request.SendBy), timeout, request.Envelope),
		}
	default:
		recorded := strings.TrimSuffix(outcomeKinds[reply.Recorded.Kind]+" "+reply.Recorded.Value, " ")
		body := []string{"as-returned", recorded, "none"}[reply.Body]
		lines := []string{fmt.Sprintf("reply %s %s %s", reply.Code, reply.Effect, body), "details " + reply.Details}
		if reply.Notice != "" {
			lines = append(lines, "notice "+reply.Notice)
		}
		return lines
	}
}

// at gives the JSON at a dotted path, or nothing.
func at(text, path string) string {
	for name := range strings.SplitSeq(path, ".") {
		var members map[string]json.RawMessage
		var elements []json.RawMessage
		if index, err := strconv.Atoi(name); err == nil && json.Unmarshal([]byte(text), &elements) == nil && index < len(elements) {
			text = string(elements[index])
		} else {
			json.Unmarshal([]byte(text), &members)
			text = string(members[name])
		}
	}
	return text
}

type teller struct {
	ledger.Ledger
	now                      int64
	scope, context, document string
	host                     *engine.Engine
	hosts                    map[string]*engine.Engine
	latest                   map[string]guest.Step
	requests                 map[string]guest.Request
	effects                  map[string][]string
	keyPath                  string
	keys                     map[string]bool
	log                      []string
}

// Now makes the story's clock the ledger's.
func (s *teller) Now() int64 { return s.now }

func (s *teller) substitute(name string) string {
	subject, path, _ := strings.Cut(name[1:], ".")
	switch subject {
	case "document":
		return string(must(json.Marshal(s.document)))
	case "effects":
		return "[" + strings.Join(s.effects[path], ",") + "]"
	}
	var value string
	step := s.latest[subject]
	check(json.Unmarshal([]byte(at(cmp.Or(step.Reply.Details, step.Request.Envelope), path)), &value))
	return value
}

func (s *teller) step(ticket string, hook guest.Hook) []string {
	step := must(s.host.Run(hook)).Step
	if step.Kind == guest.Send {
		s.requests[fmt.Sprint(ticket, "/", step.Request.Number)] = step.Request
	}
	if !step.IsLate() {
		s.latest[ticket] = step
	}
	return showStep(step)
}

func (s *teller) apply(name string, batch []string) {
	request, ok := s.requests[name]
	if !ok {
		panic("there is no request " + name)
	}
	key := at(fmt.Sprintf(`{"args":%s,"envelope":%s}`, request.Args, request.Envelope), s.keyPath)
	items := []json.RawMessage{[]byte(request.Args)}
	if len(batch) > 0 {
		check(json.Unmarshal([]byte(at(request.Args, batch[0])), &items))
	}
	for index, item := range items {
		seen := fmt.Sprint(key, len(batch) > 0, index)
		if len(batch) > 1 && !slices.Contains(batch[1:], strconv.Itoa(index)) || key != "" && key != "null" && s.keys[seen] {
			continue
		}
		s.effects[request.Tool], s.keys[seen] = append(s.effects[request.Tool], string(item)), true
	}
}

// run gives the lines that the command prints, if it gives a step.
func (s *teller) run(line string) []string {
	verb, text, _ := strings.Cut(line, " ")
	first, rest, _ := strings.Cut(text, " ")
	ticket, digits, _ := strings.Cut(first, "/")
	number, _ := strconv.Atoi(digits)
	switch verb {
	case "configure":
		setup := engine.Setup{Component: builtIn, Ledger: s, Options: cmp.Or(rest, "{}"), HookTimeout: forever}
		if s.document != "" {
			setup.Policies = []guest.Document{{Name: first + ".toml", Text: s.document}}
		}
		if earlier := s.hosts[first]; earlier != nil {
			earlier.Close()
		}
		s.host = must(engine.New(setup))
		s.hosts[first] = s.host
	case "host":
		s.host = s.hosts[first]
	case "at":
		var hours, minutes, seconds, ms int64
		fmt.Sscanf(first, "%d:%d:%d.%d", &hours, &minutes, &seconds, &ms)
		s.now = newYear + ((hours*60+minutes)*60+seconds)*1000 + ms
	case "scope":
		s.scope = text
	case "context":
		s.context = text
	case "call":
		words := strings.SplitN(rest, " ", 3)
		call := guest.Call{Scope: s.scope, ID: words[0], Tool: words[1], Args: words[2], Context: s.context}
		if server, tool, ok := strings.Cut(call.Tool, "/"); ok {
			call.Server, call.Tool = server, tool
		}
		printed := s.step(first, guest.BeforeCall(first, call))
		if printed[0] == "pass" {
			s.requests[first+"/0"] = guest.Request{Tool: call.Tool, Args: call.Args, Envelope: "{}"}
		}
		return printed
	case "returned", "raised", "not-sent", "suspended", "accepted", "lossy":
		outcome := guest.Outcome{Kind: guest.OutcomeKind(max(0, slices.Index(outcomeKinds, verb))), Value: rest, Lossy: verb == "lossy"}
		return s.step(ticket, guest.AfterResult(ticket, uint32(number), outcome))
	case "timeout":
		return s.step(ticket, guest.OnTimeout(ticket, uint32(number), "timed-out"))
	case "resume":
		return s.step(first, guest.Resume(first))
	case "wait":
		for s.latest[first].Kind == guest.Wait {
			s.now = max(s.now, s.latest[first].Until)
			s.step(first, guest.Resume(first))
		}
		return append(showStep(s.latest[first]), "at "+showTime(s.now))
	case "finish", "cancel":
		must(s.host.Run(guest.Finish(first, verb == "finish")))
	case "review":
		return s.step(first, guest.Run(first, rest))
	case "apply":
		s.apply(first, strings.Fields(rest))
	case "honour":
		s.keyPath, s.keys = first, map[string]bool{}
	case "effects":
		if count := strconv.Itoa(len(s.effects[first])); count != rest {
			panic("there are " + count)
		}
	case "has", "lacks":
		subject := s.log
		if first != "log" {
			subject = showStep(s.latest[first])
		}
		if strings.Contains(strings.Join(subject, "\n"), rest) != (verb == "has") {
			panic(subject)
		}
	default:
		panic("there is no such command")
	}
	return nil
}

// tell with isExact also compares every expected line. Without it, only the transcript's own assertions count.
func tell(text string, store ledger.Ledger, isExact bool) (err error) {
	s := &teller{
		now: newYear, scope: "chat", context: "{}", hosts: map[string]*engine.Engine{}, latest: map[string]guest.Step{},
		requests: map[string]guest.Request{}, effects: map[string][]string{}, keys: map[string]bool{},
	}
	s.Ledger = watched{Ledger: store, onCommit: func(events []string, _ bool) error { s.log = append(s.log, events...); return nil }}
	line := ""
	defer func() {
		for _, host := range s.hosts {
			host.Close()
		}
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%s\n%v", line, reason)
		}
	}()
	lines := strings.Split(strings.ReplaceAll(text, "\n    ", ""), "\n")
	if lines[0] != "transcript 1" {
		return errors.New("it is not a transcript of version 1")
	}
	lines = slices.DeleteFunc(lines[1:], func(line string) bool { return line == "" || line[0] == '#' })
	for len(lines) > 0 {
		if line, lines = lines[0], lines[1:]; line[0] == '|' {
			s.document += strings.TrimPrefix(line[1:], " ") + "\n"
			continue
		}
		var expected []string
		for ; len(lines) > 0 && strings.HasPrefix(lines[0], "  "); lines = lines[1:] {
			expected = append(expected, lines[0][2:])
		}
		command, arrow := reference.ReplaceAllStringFunc(line, s.substitute), ""
		if last := strings.LastIndex(command, " => "); last >= 0 {
			command, arrow = command[:last], command[last+len(" => "):]
		}
		printed := s.run(command)
		s.document = ""
		if isExact && !slices.Equal(printed, expected) || (printed == nil) != (arrow == "") || printed != nil && !strings.HasPrefix(printed[0]+" ", arrow+" ") {
			panic("it printed\n" + strings.Join(printed, "\n"))
		}
	}
	return nil
}
