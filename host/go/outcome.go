package onceguard

// How a tool ended, as the guard is told it. These are facts; what they prove is for the guard to say.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/token"
	"reflect"
	"runtime/debug"
	"strings"

	"onceguard.invalid/onceguard/internal/guest"
)

const (
	maxCauses = 4
	// A longer type or code is not one.
	maxLabelBytes = 256
)

// ending is what came of one request: a result or an error, or else a silence.
type ending struct {
	request guest.Request
	value   any
	err     error
	outcome guest.Outcome
	silence string
}

// runTool gives its ending to hear, even if the tool panics or ends its goroutine.
func runTool(ctx context.Context, run runner, request *Request, hear func(ending)) {
	end := ending{silence: "panicked"}
	defer func() {
		if end.silence == "panicked" {
			thrown := recover()
			if thrown == nil {
				thrown = "it ended its goroutine"
			}
			end.err = &PanicError{Value: thrown, Stack: debug.Stack()}
		}
		hear(end)
	}()
	result, err := run(context.WithValue(ctx, requestKey{}, request), request)
	switch {
	case err == nil:
		end = returned(result)
	case errors.Is(err, ErrNotSent):
		end = notSent(err)
	case ctx.Err() != nil:
		end = ending{err: err, silence: "cancelled"}
	case errors.Is(err, ErrNoAnswer):
		end = ending{err: err, silence: "disconnected"}
	default:
		end = ending{err: err, outcome: guest.Outcome{Kind: guest.Raised, Value: mustEncode(describe(err))}}
	}
}

func returned(result Result) ending {
	text, err := encode(result.Value)
	if text == "" {
		// The write has happened, so nothing about its result may hide that.
		text = mustEncode(fmt.Sprintf("(%T)", result.Value))
	}
	outcome := guest.Outcome{Value: text, Lossy: result.Lossy || err != nil}
	if result.Suspended {
		outcome.Kind = guest.Suspended
	}
	return ending{value: result.Value, outcome: outcome}
}

func notSent(err error) ending {
	return ending{err: err, outcome: guest.Outcome{Kind: guest.NotSent, Value: mustEncode(ToolError{Message: err.Error()})}}
}

func describe(err error) ToolError {
	facts := ToolError{Type: "Error", Message: err.Error()}
	if kind := reflect.Indirect(reflect.ValueOf(err)); kind.IsValid() && token.IsExported(kind.Type().Name()) {
		facts.Type = kind.Type().Name()
	}
	// An error's text need not repeat its cause, which is often the timeout that matters.
	cause := errors.Unwrap(err)
	for count := 0; cause != nil && count < maxCauses; cause, count = errors.Unwrap(cause), count+1 {
		if !strings.Contains(facts.Message, cause.Error()) {
			facts.Message += ": " + cause.Error()
		}
	}
	if stated, ok := errors.AsType[*ToolError](err); ok {
		facts.Type, facts.Code, facts.Status = cmp.Or(stated.Type, "Error"), stated.Code, stated.Status
	}
	var timer interface{ Timeout() bool }
	if facts.Code == nil && errors.As(err, &timer) && timer.Timeout() {
		facts.Code = "TimeoutError"
	}
	if code, err := encode(facts.Code); err != nil || len(code) > maxLabelBytes {
		facts.Code = nil
	}
	return facts
}

// cutToFit cuts an oversized outcome before the guard sees it. The agent still gets the whole.
func cutToFit(outcome guest.Outcome, maxBytes int) guest.Outcome {
	if len(outcome.Value) <= maxBytes {
		return outcome
	}
	start := func(text string, bytes int) string { return strings.ToValidUTF8(text[:min(len(text), bytes)], "") }
	// Escaping can turn one byte into six.
	textBytes := maxBytes / 8
	var cut any
	if outcome.IsError() {
		var facts ToolError
		_ = decode(outcome.Value, &facts)
		facts.Type, facts.Message = start(facts.Type, maxLabelBytes), start(facts.Message, textBytes)
		cut = facts
	} else {
		var members map[string]json.RawMessage
		_ = decode(outcome.Value, &members)
		block := object{"type": "text", "text": start(outcome.Value, textBytes)}
		cut = object{"isError": string(members["isError"]) == "true", "content": []object{block}}
	}
	return guest.Outcome{Kind: outcome.Kind, Value: mustEncode(cut), Lossy: true}
}
