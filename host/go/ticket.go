package onceguard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"onceguard.invalid/onceguard/internal/engine"
	"onceguard.invalid/onceguard/internal/guest"
)

// ticket runs one call's hooks, one at a time, and its ending.
type ticket struct {
	id     string
	engine *engine.Engine
	warn   func(what string, cause error)

	mutex sync.Mutex
	// The ledger may know this ticket.
	isStored   bool
	nextNumber uint32
	// A request that the ledger may hold as sent, and that no tool was given.
	unsent *uint32
	// The requests of which the guard has been told a result or a silence.
	reported map[uint32]bool
	// Results that the ledger failed to take. They are offered once more at the end.
	unrecorded []guest.Hook
	// `witness` commands that the guard has not taken yet.
	witnessed []guest.Hook
}

func newTicket(engine *engine.Engine, warn func(string, error)) *ticket {
	return &ticket{id: rand.Text(), engine: engine, warn: warn, reported: map[uint32]bool{}}
}

func (t *ticket) step(hook guest.Hook) (guest.Step, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.stepLocked(hook)
}

func (t *ticket) stepLocked(hook guest.Hook) (guest.Step, error) {
	t.tellWitnessed()
	result, err := t.engine.Run(hook)
	t.isStored = t.isStored || result.Stored
	switch {
	case err == nil && result.Kind == guest.Send:
		t.unsent, t.nextNumber = new(result.Request.Number), result.Request.Number+1
	case err != nil && result.Stored && t.unsent == nil:
		// The lost step may have been a send.
		t.unsent = new(t.nextNumber)
	}
	return result.Step, err
}

// takeRequest says that the pending request is about to be run, or reported as too late.
func (t *ticket) takeRequest() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.unsent = nil
}

// witnessKey says at once that a tool has taken its key, since the process may die before the tool ends.
func (t *ticket) witnessKey(number uint32) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.witnessed = append(t.witnessed, guest.Run(t.id, mustEncode(object{"command": "witness", "number": number, "key_sent": true})))
	t.tellWitnessed()
}

// tellWitnessed leaves what fails for the next hook. A guard that never hears it does not resend, which is the safe side.
func (t *ticket) tellWitnessed() {
	for ; len(t.witnessed) > 0; t.witnessed = t.witnessed[1:] {
		if _, err := t.engine.Run(t.witnessed[0]); err != nil {
			return
		}
	}
}

// report tells the guard how a request ended. It gives no step for a silence that is no news.
func (t *ticket) report(end ending) (*guest.Step, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	number := end.request.Number
	hook := guest.OnTimeout(t.id, number, end.silence)
	if end.silence == "" {
		hook = guest.AfterResult(t.id, number, cutToFit(end.outcome, t.engine.Settings.MaxValueBytes))
	} else if t.reported[number] {
		return nil, nil
	}
	t.reported[number] = true
	step, err := t.stepLocked(hook)
	if err != nil && end.silence == "" {
		t.unrecorded = append(t.unrecorded, hook)
	}
	return &step, err
}

// finish never fails: the write then stays open, which is the safe side.
func (t *ticket) finish(delivered bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if !t.isStored {
		return
	}
	// Finishing comes first, so that the guard asks for nothing more on hearing the rest, which is told regardless.
	owed := append([]guest.Hook{guest.Finish(t.id, delivered)}, t.unrecorded...)
	if t.unsent != nil {
		owed = append(owed, guest.AfterResult(t.id, *t.unsent, notSent(errEnded).outcome))
	}
	var failures error
	for _, hook := range owed {
		_, err := t.stepLocked(hook)
		failures = errors.Join(failures, err)
	}
	if t.unrecorded, t.unsent = nil, nil; failures != nil {
		t.warn("the end of a call was not recorded", failures)
	}
}

var (
	errEnded   = fmt.Errorf("%w: its call ended first", ErrNotSent)
	errTooLate = fmt.Errorf("%w: the time to send it had passed", ErrNotSent)
)
