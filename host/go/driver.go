package onceguard

// The loop that every host is: ask the guard, do what it says, tell it what happened.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"onceguard.invalid/onceguard/internal/engine"
	"onceguard.invalid/onceguard/internal/guest"
)

// The guard bounds its own work, so only a broken one takes this many steps for one call.
const maxSteps = 100_000

type runner = func(context.Context, *Request) (Result, error)

// driver takes one call or command from its first hook to its answer, on the caller's goroutine. Each request runs on
// a goroutine of its own, which is listened to after a timeout or a cancellation, so that a late result is recorded.
type driver struct {
	*ticket
	ctx   context.Context
	guard *Guard
	run   runner
	heard chan ending
	// Once this is closed, a request that ends reports that by itself.
	ended chan struct{}
	// Endings that were taken from heard, and that the guard has not been told of.
	untold []ending
	// What the agent's own requests gave, in the order heard, and the number of the latest one to be sent.
	own       []ending
	ownNumber uint32
	hasSent   bool
	// A step of the clock that came before this call did.
	earlierStep time.Time
}

func (t *Toolbox) newDriver(ctx context.Context, run runner) *driver {
	ticket := newTicket(t.engine, t.guard.warn)
	return &driver{ticket: ticket, ctx: ctx, guard: t.guard, run: run, heard: make(chan ending), ended: make(chan struct{})}
}

// drive gives no answer for a call that is passed, and an error only if the context has ended. The ticket is finished
// first, since the caller's next call may follow at once.
func (d *driver) drive(first guest.Hook) (*Answer, error) {
	if err := d.ctx.Err(); err != nil {
		return nil, err
	}
	d.earlierStep = d.engine.RecentStep()
	step, err := d.step(first)
	if err == nil && step.Kind == guest.Pass {
		return nil, nil
	}
	for count := 0; err == nil && step.Kind != guest.Answer; count++ {
		switch err = d.ctx.Err(); {
		case err != nil:
		case count == maxSteps:
			err = errors.New("the guard failed: it never came to a reply")
		case step.Kind == guest.Send:
			step, err = d.send(step.Request)
		default:
			step, err = d.wait(step.Until)
		}
	}
	var answer *Answer
	if err == nil {
		answer = d.answer(step.Reply)
	} else {
		answer = d.fallBack(err)
	}
	delivered := err == nil && d.ctx.Err() == nil
	d.finish(delivered)
	cancelled := d.ctx.Err()
	if delivered && cancelled != nil {
		d.finish(false)
	}
	close(d.ended)
	for _, end := range d.untold {
		d.reportAfterEnd(end)
	}
	if cancelled != nil {
		return nil, cancelled
	}
	return answer, nil
}

func (d *driver) send(sent guest.Request) (guest.Step, error) {
	request := &Request{ForAgent: sent.ForAgent, Tool: sent.Tool, Args: []byte(sent.Args), server: sent.Server}
	if err := decode(sent.Envelope, &request.envelope); err != nil {
		return guest.Step{}, fmt.Errorf("the guard failed: it gave a malformed envelope: %w", err)
	}
	request.Meta = request.envelope.Meta
	if sent.ForAgent {
		d.ownNumber, d.hasSent = sent.Number, true
	}
	d.takeRequest()
	d.start(sent, request)
	var timeout <-chan time.Time
	if sent.TimeoutMs != nil {
		timeout = time.After(time.Duration(*sent.TimeoutMs) * time.Millisecond)
	}
	for {
		end, err := d.next(timeout)
		if err != nil {
			return guest.Step{}, err
		}
		if end == nil {
			end = &ending{request: sent, silence: "timed-out"}
		}
		step, err := d.record(*end)
		if step != nil && (err != nil || end.request.Number == sent.Number || !step.IsLate()) {
			return *step, err
		}
	}
}

func (d *driver) start(sent guest.Request, request *Request) {
	var hasEnded atomic.Bool
	if request.envelope.Watch != nil && len(request.envelope.Headers) > 0 {
		request.onKeyTaken = sync.OnceFunc(func() {
			// Work that the tool left running keeps its context, but is no part of the attempt any more.
			if !hasEnded.Load() {
				d.witnessKey(sent.Number)
			}
		})
	}
	runInTime := func(ctx context.Context, request *Request) (Result, error) {
		if d.engine.Now() > sent.SendBy {
			return Result{}, errTooLate
		}
		if ctx.Err() != nil {
			return Result{}, errEnded
		}
		return d.run(ctx, request)
	}
	isEarly := request.envelope.Purpose == "read-back" && d.mayReadTooEarly()
	d.guard.spawn(func() {
		runTool(d.ctx, runInTime, request, func(end ending) {
			hasEnded.Store(true)
			d.guard.warnOfPanic(request.Tool, end.err)
			end.request, end.outcome.Lossy = sent, end.outcome.Lossy || isEarly
			select {
			case d.heard <- end:
			case <-d.ended:
				d.reportAfterEnd(end)
			}
		})
	})
}

// mayReadTooEarly is false if this call sent the write's last attempt itself, on the clock as it is now.
func (d *driver) mayReadTooEarly() bool {
	step := d.engine.RecentStep()
	return !step.IsZero() && (!d.hasSent || !step.Equal(d.earlierStep))
}

// wait is cut short by a late result, since that may be what the guard is waiting for.
func (d *driver) wait(until int64) (guest.Step, error) {
	end, err := d.next(time.After(d.engine.Until(until)))
	if err != nil {
		return guest.Step{}, err
	}
	if end != nil {
		if step, err := d.record(*end); step != nil && (err != nil || !step.IsLate()) {
			return *step, err
		}
	}
	return d.step(guest.Resume(d.id))
}

// next gives the next request to end, or nothing if the timer comes first.
func (d *driver) next(timer <-chan time.Time) (*ending, error) {
	select {
	case end := <-d.heard:
		if d.ctx.Err() == nil {
			return &end, nil
		}
		d.untold = append(d.untold, end)
	case <-timer:
	case <-d.ctx.Done():
	}
	return nil, d.ctx.Err()
}

func (d *driver) record(end ending) (*guest.Step, error) {
	if end.request.ForAgent {
		d.own = append(d.own, end)
	}
	return d.report(end)
}

func (d *driver) reportAfterEnd(end ending) {
	if _, err := d.report(end); err != nil {
		d.warn("a late result was not recorded", err)
	}
}

func (d *driver) answer(reply guest.Reply) *Answer {
	answer := &Answer{Code: reply.Code, Effect: reply.Effect, Notice: reply.Notice, Ticket: d.id, details: reply.Details}
	if reply.Body == guest.Recorded {
		answer.takeRecorded(reply.Recorded)
		return answer
	}
	for _, end := range d.own {
		switch {
		case end.request.Number != d.ownNumber:
		case end.silence == "" && reply.Body == guest.AsReturned:
			answer.takeOwn(end)
		case end.silence != "" || end.outcome.Kind == guest.NotSent:
			// The guard's notice quotes no tool, and the program must still learn the cause.
			answer.Err = end.err
		}
	}
	return answer
}

// fallBack gives the result of the agent's own request if there is one, and the guard's fallback text unless that is a
// success.
func (d *driver) fallBack(failure error) *Answer {
	for hasMore := true; hasMore; {
		select {
		case end := <-d.heard:
			d.untold = append(d.untold, end)
		default:
			hasMore = false
		}
	}
	answer := &Answer{Code: "guard-error", Effect: "unknown", Ticket: d.id, details: "{}", failure: failure}
	if errors.As(failure, new(engine.LedgerError)) {
		answer.Code = "ledger-error"
	}
	for _, end := range slices.Backward(slices.Concat(d.own, d.untold)) {
		// "Not sent" is true of one attempt only, and the agent would take it for the whole write.
		if end.request.ForAgent && end.silence == "" && end.outcome.Kind != guest.NotSent {
			answer.takeOwn(end)
			var result struct {
				IsError bool `json:"isError"`
			}
			if end.outcome.IsError() || decode(end.outcome.Value, &result) == nil && result.IsError {
				// The tool's own error still reaches a program as it is.
				answer.Notice, answer.details = d.engine.Settings.Fallback, `{"as_is":true}`
			}
			return answer
		}
	}
	answer.Notice, answer.Err = d.engine.Settings.Fallback, failure
	return answer
}

func (g *Guard) warnOfPanic(tool string, err error) {
	if panicked, ok := err.(*PanicError); ok {
		g.logger.Error("onceguard: a tool panicked", "tool", tool, "value", panicked.Value, "stack", string(panicked.Stack))
	}
}
