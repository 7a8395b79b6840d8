package onceguard

// Reads with no agent asking. The guard says which and when; this gives it tools and time.

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// The guard wants no read sooner than this after a call.
	firstPause = 2 * time.Second
	idlePause  = 30 * time.Second
)

// ReadInBackground reads back writes that are in doubt, whichever process left them, and never sends a write. Run it on
// a goroutine of its own. It returns when the context ends or the guard is closed, or if the component is too old.
//
// The tools run with this context. Only the writes of its tenant are read, and of its scope if it has one.
func (t *Toolbox) ReadInBackground(ctx context.Context) error {
	ctx, stop := t.guard.untilClosed(ctx)
	defer stop()
	var place sweep
	for retry := firstPause; ; {
		ended := make(chan error, 1)
		t.guard.spawn(func() { ended <- t.sweep(ctx, &place) })
		err := <-ended
		pause := min(t.engine.Until(place.NextAt), idlePause)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case hasCode(err, "invalid"):
			return err
		case hasCode(err, "late"):
			pause = firstPause
		case err != nil:
			if retry == firstPause {
				t.guard.warn("reading back in the background failed, and will be tried again", err)
			}
			pause, retry = retry, min(2*retry, idlePause)
		default:
			retry = firstPause
		}
		due := time.Now().Add(pause)
		select {
		case <-t.sweepSoon:
			// An agent that keeps retrying must not keep putting the read off.
			sleep(ctx, min(time.Until(due), firstPause))
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// sweep is when to sweep next, and how far the sweeps have come through an index that is too long for one.
type sweep struct {
	NextAt int64   `json:"next_at"`
	After  *string `json:"after"`
}

func (t *Toolbox) sweep(ctx context.Context, place *sweep) error {
	catalog, err := t.tools(ctx)
	if err != nil {
		return err
	}
	tools := slices.AppendSeq([]string{}, maps.Keys(catalog.tools))
	asked := object{"server": t.server.Name, "tenant": factsOf(ctx)["tenant"], "scope": givenScope(ctx), "tools": tools, "after": place.After}
	return t.reviewWith(ctx, t.runOnlyReads, named("sweep", asked), place)
}

func (t *Toolbox) runOnlyReads(ctx context.Context, request *Request) (Result, error) {
	if request.ForAgent || request.envelope.Purpose != "read-back" {
		return Result{}, fmt.Errorf("%w: only reads run in the background", ErrNotSent)
	}
	return t.run(ctx, request)
}

func (t *Toolbox) wakeReader() {
	select {
	case t.sweepSoon <- struct{}{}:
	default:
	}
}

// learn starts the reads that a delivered write asks for. They have the values of its context, and outlast it.
func (t *Toolbox) learn(ctx context.Context, write string, offer json.RawMessage) {
	t.guard.spawn(func() {
		ctx, stop := t.guard.untilClosed(context.WithoutCancel(ctx))
		defer stop()
		err := t.reviewWith(ctx, t.runOnlyReads, named("learn", object{"id": write, "offer": offer}), nil)
		if hasCode(err, "ledger-error", "guard-error") {
			t.guard.warn("nothing was learned from write "+write, err)
		}
	})
}

// sleep is false if the context ends first.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
