package onceguard

// The guard's answer as a value or an error. The words are the guard's; only their place is chosen here.

import (
	"encoding/json"
	"slices"
	"strings"

	"onceguard.invalid/onceguard/internal/guest"
)

// Answer is what to tell the agent of a call.
type Answer struct {
	// Code says why: a stable code of wit/guard.wit, or "pass" for a read, or "guard-error" if the component failed.
	Code string
	// Effect is what is known of the write: "applied", "not-applied" or "unknown". A read has none.
	Effect string
	// Notice is one paragraph for the model, to show after the result. It may be empty.
	Notice  string
	Details Details
	// Value is what this call's own request returned, or a json.RawMessage for a result from the ledger or the guard.
	Value any
	// Err is the tool's error, or what else went wrong when there is no result.
	Err error
	// IsError says to present the answer as an error.
	IsError bool
	// Label is set by [Toolbox.Call], for a tool's result or error, if the policy says `label_sources = true`.
	Label *Label
	// Ticket names this arrival of the call, for the [Call] that continues it.
	Ticket string

	outcome *guest.Outcome
	// The outcome is what this call's own request gave.
	isOwn   bool
	details string
	marks   marks
	failure error
}

// Details names the write that a call met, and the way forward. Instants are in milliseconds since the Unix epoch.
type Details struct {
	Write    string `json:"write"`
	State    string `json:"state"`
	Key      string `json:"key"`
	Attempts int    `json:"attempts"`
	// Origin says where a recorded result is from: "tool", "read-back" or "guard".
	Origin string `json:"origin"`
	// Hold is the id to [Guard.Confirm].
	Hold string `json:"hold"`
	// Ask is the question for a person. On a yes, [Guard.Approve] the write and make the call again.
	Ask string `json:"ask"`
	// RetryAt is the instant from which the same call may learn more.
	RetryAt int64 `json:"retry_at"`
	// SettlesAt is the instant from which the write is not expected to land any more.
	SettlesAt int64 `json:"settles_at"`
}

// marks are the details that are for the host. A 0.1.0 guard gives none of them.
type marks struct {
	IsError *bool `json:"is_error"`
	InDoubt *bool `json:"in_doubt"`
	AsIs    bool  `json:"as_is"`
	Learn   bool  `json:"learn"`
	SweepAt int64 `json:"sweep_at"`
}

// Any other code, and any that a later guard adds, goes by whether the write is in doubt.
var kinds = map[string]error{
	"needs-confirmation": ErrHeld, "needs-approval": ErrHeld, "blocked": ErrHeld,
	"pending": ErrOutcomeUnknown, "suspended": ErrOutcomeUnknown,
	"failed": ErrFailed, "not-applied": ErrFailed, "undone": ErrFailed,
	"ledger-error": ErrGuardFailed, "guard-error": ErrGuardFailed,
}

func (a *Answer) takeOwn(end ending) {
	a.outcome, a.isOwn, a.Value, a.Err = &end.outcome, true, end.value, end.err
}

func (a *Answer) takeRecorded(outcome guest.Outcome) {
	if a.outcome = &outcome; !outcome.IsError() {
		a.Value = json.RawMessage(outcome.Value)
		return
	}
	recorded := new(ToolError)
	_ = decode(outcome.Value, recorded)
	a.Err = recorded
}

// readDetails is for the answer to a call. A member of a type that this release does not expect is left out.
func (a *Answer) readDetails() {
	_, _ = decode(a.details, &a.Details), decode(a.details, &a.marks)
	switch {
	case a.outcome != nil:
		a.IsError = a.outcome.IsError()
	case a.marks.IsError != nil:
		a.IsError = *a.marks.IsError
	default:
		a.IsError = !slices.Contains([]string{"replayed", "joined", "recovered"}, a.Code)
	}
}

// Failure is nil if a program may go on with Value. Otherwise it is the tool's own error, where the guard has nothing
// to add or says to leave it as it is, or else a [*CallError].
func (a *Answer) Failure() error {
	isAsIs := a.Notice == "" || a.marks.AsIs
	if a.isOwn && a.Err != nil && isAsIs {
		return a.Err
	}
	// The effect means nothing for the guard's own tool, whose code is `ok`.
	if !a.IsError && (a.outcome == nil || isAsIs || a.Effect == "applied" || a.Code == "ok") {
		return nil
	}
	inDoubt := a.Effect == "unknown"
	if a.marks.InDoubt != nil {
		inDoubt = *a.marks.InDoubt
	}
	switch kind := kinds[a.Code]; {
	case kind != nil:
		return &CallError{a, kind}
	case inDoubt:
		return &CallError{a, ErrOutcomeUnknown}
	}
	return &CallError{a, ErrRefused}
}

// Text is what to show a model: the result or the error, inside its label if it has one, and then the notice.
func (a *Answer) Text() string {
	said := a.said()
	if a.Label != nil {
		said = a.Label.Open + "\n" + a.Label.Escape(said) + "\n" + a.Label.Close
	}
	return paragraphs(said, a.Notice)
}

func (a *Answer) said() string {
	if a.Err != nil {
		return a.Err.Error()
	}
	if a.outcome == nil {
		return ""
	}
	shown := returned(Result{Value: a.Value}).outcome.Value
	// A string is shown without its quotes, and null as nothing.
	var text string
	if decode(shown, &text) != nil {
		return shown
	}
	return text
}

// isFromTool is false for a bare notice, and for the answers of the guard's own tool.
func (a *Answer) isFromTool() bool {
	return a.Details.Origin != "guard" && (a.outcome != nil || a.Err != nil && a.failure == nil)
}

// Label marks a result as outside content. It informs a model, and enforces nothing.
type Label struct {
	// Open goes before the result and Close after it.
	Open, Close string
	escapes     *strings.Replacer
}

// Escape must be applied to each text inside the label, so that none can pass for a label or close it.
func (l *Label) Escape(text string) string { return l.escapes.Replace(text) }
