// Package guest runs the core module of a guard's component on wazero. docs/internals/write-a-host.md has the layout.
package guest

import "onceguard.invalid/onceguard/internal/ledger"

// The types of wit/guard.wit. Constants are in the order of their cases there.

type Document struct{ Name, Text string }

type Call struct{ Scope, ID, Server, Tool, Args, Context string }

type Request struct {
	Number                       uint32
	ForAgent                     bool
	Server, Tool, Args, Envelope string
	SendBy                       int64
	TimeoutMs                    *uint32
}

type OutcomeKind uint8

const (
	Returned OutcomeKind = iota
	Raised
	NotSent
	Suspended
	Accepted
)

type Outcome struct {
	Kind  OutcomeKind
	Value string
	Lossy bool
}

// IsError says that the value describes an error, and is not a result.
func (o Outcome) IsError() bool { return o.Kind == Raised || o.Kind == NotSent }

var effects = [...]string{"applied", "not-applied", "unknown"}

type Body uint8

const (
	AsReturned Body = iota
	Recorded
	NoBody
)

type Reply struct {
	Effect, Code    string
	Body            Body
	Recorded        Outcome
	Notice, Details string
}

type StepKind uint8

const (
	Pass StepKind = iota
	Send
	Wait
	Answer
)

// Step has the one member that its kind calls for.
type Step struct {
	Kind    StepKind
	Request Request
	Until   int64
	Reply   Reply
}

// IsLate says that the ticket has moved on, so that the step is dropped.
func (s Step) IsLate() bool { return s.Kind == Answer && s.Reply.Code == "late" }

// Imports is the `ledger` interface. A method that cannot answer gives nothing.
type Imports interface {
	Get(key string) *string
	Scan(prefix string, after *string, limit uint32) []ledger.Row
	Put(key string, value *string)
	Log(event string)
	RequireFlush()
}

// Hook is an export and its arguments, less the last one, which is the time.
type Hook struct {
	export string
	// Each is a string, a bool or a uint32. Records are flattened.
	args []any
}

const (
	hooks      = "onceguard:guard/hooks@0.1.0#"
	configure  = hooks + "configure"
	beforeCall = hooks + "before-call"
	result     = hooks + "after-result"
	timeout    = hooks + "on-timeout"
	resume     = hooks + "resume"
	finish     = hooks + "finish"
	run        = "onceguard:guard/review@0.1.0#run"
)

func BeforeCall(ticket string, c Call) Hook {
	return Hook{beforeCall, []any{ticket, c.Scope, c.ID, c.Server, c.Tool, c.Args, c.Context}}
}

func AfterResult(ticket string, number uint32, o Outcome) Hook {
	return Hook{result, []any{ticket, number, uint32(o.Kind), o.Value, o.Lossy}}
}

func OnTimeout(ticket string, number uint32, reason string) Hook {
	return Hook{timeout, []any{ticket, number, reason}}
}

func Resume(ticket string) Hook { return Hook{resume, []any{ticket}} }

func Finish(ticket string, delivered bool) Hook { return Hook{finish, []any{ticket, delivered}} }

func Run(ticket, command string) Hook { return Hook{run, []any{ticket, command}} }

// InputBytes is the size of the hook's largest argument.
func (h Hook) InputBytes() (largest int) {
	for _, arg := range h.args {
		if text, ok := arg.(string); ok {
			largest = max(largest, len(text))
		}
	}
	return largest
}
