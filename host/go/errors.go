package onceguard

import (
	"errors"
	"fmt"
	"strings"
)

// The kinds of [CallError], for errors.Is.
var (
	// ErrOutcomeUnknown says that the write may have happened, or may yet.
	ErrOutcomeUnknown = errors.New("the outcome is unknown")
	// ErrHeld says that the call was not sent, and can go once it is confirmed or approved, or another write is settled.
	ErrHeld = errors.New("the call is held")
	// ErrRefused says that the call was turned down: by a rule, a person, the halt switch or a limit.
	ErrRefused = errors.New("the call was refused")
	// ErrFailed says that the write was not applied or was undone, or that the call replays one that ended in an error.
	ErrFailed = errors.New("the call failed")
	// ErrGuardFailed says that the guard or its ledger broke. Nothing more was sent, but an earlier attempt may have been.
	ErrGuardFailed = errors.New("the guard failed")
	// ErrResultType says that the call was answered with a recorded result which does not fit the function's type.
	ErrResultType = errors.New("the recorded result does not fit the tool's type")
)

// What a tool can say of its request, by wrapping one of these in its error.
var (
	// ErrNotSent says that no byte of the request left.
	ErrNotSent = errors.New("the request was not sent")
	// ErrNoAnswer says that the request may have left, and that no answer will come.
	ErrNoAnswer = errors.New("the request got no answer")
)

// CallError is a call that gave no result to go on with. It wraps its kind, and the tool's own error if there was one.
// Its text is what the tool said and then the notice, so it can be shown to a model as it is.
type CallError struct {
	*Answer
	kind error
}

func (e *CallError) Error() string {
	if e.kind == ErrResultType {
		return paragraphs(e.kind.Error()+": "+e.Err.Error(), e.Notice)
	}
	if text := paragraphs(e.said(), e.Notice); text != "" {
		return text
	}
	return e.kind.Error()
}

func (e *CallError) Unwrap() []error {
	if e.Err == nil {
		return []error{e.kind}
	}
	return []error{e.kind, e.Err}
}

// ToolError is a tool's error as the guard is told it, and as a replay gets it back. A tool may return one to say more
// than its text does.
type ToolError struct {
	Type    string `json:"type,omitempty"`
	Message string `json:"message"`
	// Code is a string or a number.
	Code any `json:"code,omitempty"`
	// Status is that of the HTTP response.
	Status int `json:"status,omitempty"`
	// Err is the cause. It is not recorded.
	Err error `json:"-"`
}

func (e *ToolError) Error() string { return e.Message }

func (e *ToolError) Unwrap() error { return e.Err }

// PanicError is a tool's panic. The tool may have done its work first, so the guard takes it for a lost answer.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprint("the tool panicked: ", e.Value) }

// CommandError is a command that was not carried out.
type CommandError struct {
	// Code is one of wit/guard.wit, such as "not-found", or "guard-error" if the component failed.
	Code    string
	Message string
}

func (e *CommandError) Error() string { return e.Message }

// PolicyError is a policy or an option that the guard refuses.
type PolicyError struct {
	Diagnostics []Diagnostic `json:"diagnostics"`
}

func (e *PolicyError) Error() string {
	lines := make([]string, len(e.Diagnostics))
	for at, each := range e.Diagnostics {
		lines[at] = each.String()
	}
	return strings.Join(lines, "\n")
}

// Diagnostic is one thing that is wrong.
type Diagnostic struct {
	Message string `json:"message"`
	Help    string `json:"help"`
	Place   *Place `json:"place"`
	Related *Place `json:"related"`
}

func (d Diagnostic) String() string {
	text := d.Message
	if d.Place != nil {
		text = d.Place.String() + ": " + text
	}
	if d.Related != nil {
		text += "; see " + d.Related.String()
	}
	if d.Help != "" {
		text += " (" + d.Help + ")"
	}
	return text
}

// Place is what to underline, counted in characters from 1. Source is the text of its line.
type Place struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
	Length int    `json:"length"`
	Source string `json:"source"`
}

func (p Place) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

func paragraphs(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "\n\n" + second
}
