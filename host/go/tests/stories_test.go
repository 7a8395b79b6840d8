package tests

// Tells each driver story to the loop, as tests/contract/driver-stories/README.md says.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"onceguard.invalid/onceguard"
	"onceguard.invalid/onceguard/sqlite"
)

type storyRequest struct {
	text   string
	ending chan string
}

func (r storyRequest) await(over context.Context) (json.RawMessage, error) {
	ending := "silence"
	select {
	case ending = <-r.ending:
	case <-over.Done():
	}
	switch kind, value, _ := strings.Cut(ending, "="); kind {
	case "returned":
		return []byte(value), nil
	case "raised":
		return nil, errors.New(value)
	case "not-sent":
		return nil, onceguard.ErrNotSent
	}
	return nil, onceguard.ErrNoAnswer
}

func wordsOf(value json.RawMessage, err error) []string {
	failed, isOurs := errors.AsType[*onceguard.CallError](err)
	switch {
	case errors.Is(err, context.Canceled):
		return []string{"cancelled"}
	case err == nil:
		return []string{"returned=" + string(value), "function=returns"}
	case !isOurs:
		return []string{"raised=" + err.Error(), "function=raises-own"}
	}
	value, _ = failed.Value.(json.RawMessage)
	words := []string{"returned=" + string(value), "notice=" + failed.Notice, "function=raises-other"}
	if errors.Is(err, onceguard.ErrOutcomeUnknown) {
		words[2] = "function=raises-unknown"
	}
	if failed.Err != nil && !errors.Is(err, onceguard.ErrNotSent) && !errors.Is(err, onceguard.ErrNoAnswer) && !errors.Is(err, onceguard.ErrGuardFailed) {
		words = append(words, "raised="+failed.Err.Error())
	}
	return words
}

func tellStory(t *testing.T, story string) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var hooks list[string]
	var started list[storyRequest]
	var awaited atomic.Int32
	onCommit := func(events []string, _ bool) error {
		if strings.Contains(story, "\ncancel-in-first-hook\n") {
			cancel()
		}
		for _, event := range events {
			var hook string
			check(json.Unmarshal([]byte(at(event, "hook")), &hook))
			// A request that times out after 1 ms must still be seen to start before the next one.
			if number := hooks.add(hook); strings.HasPrefix(hook, "on-timeout") {
				until(t, func() bool { return int(awaited.Load()) >= number || t.Context().Err() != nil })
			}
		}
		return nil
	}
	guard := open(t, onceguard.Options{
		Component: onceguard.File(variable(t, "ONCEGUARD_STORY_GUARD")),
		Policies:  []onceguard.Source{onceguard.Embedded("story", story)},
		Ledger:    watched{Ledger: openFile(t, sqlite.InMemory), onCommit: onCommit},
	})
	over, end := context.WithCancel(t.Context())
	defer end()
	tool := func(name string) onceguard.Func[json.RawMessage, json.RawMessage] {
		return onceguard.Tool(guard, onceguard.Definition{Name: name}, func(_ context.Context, args json.RawMessage) (json.RawMessage, error) {
			request := storyRequest{fmt.Sprintf("%s %s", name, args), make(chan string, 1)}
			started.add(request)
			return request.await(over)
		})
	}
	charge, _ := tool("charge"), tool("list_charges")
	var answer list[string]
	go func() {
		var notices []string
		onNotice := onceguard.OnNotice(func(answer *onceguard.Answer) { notices = append(notices, "notice="+answer.Notice) })
		words := wordsOf(charge(ctx, []byte(`{"amount":500}`), onNotice))
		answer.add(slices.DeleteFunc(append(words, notices...), func(word string) bool { return strings.HasSuffix(word, "=") })...)
	}()

	var expected []string
	running := map[string]storyRequest{}
	for _, line := range strings.Split(story, "\n")[1:] {
		verb, text, _ := strings.Cut(line, " ")
		name, rest, _ := strings.Cut(text, " ")
		switch verb {
		case "", "#", "needs", "cancel-in-first-hook":
		case "cancel":
			cancel()
		case "end":
			running[name].ending <- rest
		case "run":
			until(t, func() bool { return started.count() > len(running) })
			running[name] = started.all()[len(running)]
			equal(t, running[name].text, rest)
		case "hook":
			if hook, step, _ := strings.Cut(text, " => "); step != "trap" && step != "stray-pass" {
				expected = append(expected, hook)
				awaited.Add(1)
				until(t, func() bool { return hooks.count() >= len(expected) })
				equal(t, hooks.all()[:len(expected)], expected)
			}
		case "answer":
			until(t, func() bool { return answer.count() > 0 })
			wanted := slices.DeleteFunc(strings.Split(text, " "), func(word string) bool { return word == "error" || word == "in-doubt" })
			equal(t, slices.Sorted(slices.Values(answer.all())), slices.Sorted(slices.Values(wanted)))
		default:
			t.Fatalf("there is no such line: %s", line)
		}
	}
	// Closing waits for whatever the last line set off. A request that never ended has been reported as silent already.
	awaited.Add(100)
	end()
	guard.Close()
	equal(t, hooks.all(), expected)
	equal(t, started.count(), len(running))
}

func TestDriverStories(t *testing.T) {
	paths := must(filepath.Glob(contract + "/driver-stories/*.txt"))
	equal(t, len(paths) > 0, true)
	for _, path := range paths {
		stories := strings.Split(read(path), "\nstory ")
		equal(t, strings.HasPrefix(stories[0], "driver-stories 1\n"), true)
		for _, story := range stories[1:] {
			name, _, _ := strings.Cut(story, "\n")
			t.Run(name, func(t *testing.T) { tellStory(t, story) })
		}
	}
}
