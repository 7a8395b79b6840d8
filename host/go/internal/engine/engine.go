// Package engine runs each hook of a configured guard as one transaction.
package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"onceguard.invalid/onceguard/internal/guest"
	"onceguard.invalid/onceguard/internal/ledger"
)

const (
	maxConflicts = 40
	maxDoubts    = 2
	// A hook that has lost so often runs alone in this engine, or a busy scope could starve it.
	conflictsBeforeAlone = 2
	// A hook whose time turns out to be wrong by more than this is run again.
	clockToleranceMs = 100
)

var errNoTurn = errors.New("the ledger is in use")

// LedgerError is a hook's failure that is the ledger's, and not the guest's.
type LedgerError struct{ error }

func (e LedgerError) Unwrap() error { return e.error }

type Setup struct {
	Component   *guest.Component
	Ledger      ledger.Ledger
	Policies    []guest.Document
	Options     string
	HookTimeout time.Duration
}

// Engine is safe for concurrent use.
type Engine struct {
	Settings Settings
	pool     *pool
	ledger   ledger.Ledger
	// A hook takes a turn before it uses the ledger. There are fewer turns than instances, and a hook that must wait
	// for one first gives its instance back, so a read never waits behind writes that wait for the ledger.
	turns *semaphore.Weighted
	// Counts the commits that the ledger has answered.
	answers atomic.Uint64
	steps   clockSteps
}

// Result is what came of a hook.
type Result struct {
	guest.Step
	// Stored says that the ledger may hold what the hook wrote, even if it failed.
	Stored bool
}

func New(setup Setup) (*Engine, error) {
	turns := setup.Ledger.Concurrency()
	pool := &pool{Setup: setup, places: make(chan struct{}, turns+runtime.GOMAXPROCS(0))}
	first, settings, err := pool.instantiate()
	if err != nil {
		return nil, err
	}
	pool.idle = append(pool.idle, first)
	engine := &Engine{Settings: settings, pool: pool, ledger: setup.Ledger, turns: semaphore.NewWeighted(int64(turns))}
	// The first look, with which later ones are compared.
	engine.RecentStep()
	return engine, nil
}

func (e *Engine) Close() { e.pool.close() }

func (e *Engine) Now() int64 { return e.ledger.Now() }

// Until is how long it is to an instant on the ledger's clock.
func (e *Engine) Until(instant int64) time.Duration {
	return time.Duration(instant-e.Now()) * time.Millisecond
}

// Run runs a hook and commits it, and tries again for as long as the ledger's errors call for it.
func (e *Engine) Run(hook guest.Hook) (Result, error) {
	tries := tries{Engine: e, hook: hook}
	var conflicts, doubts int
	var turns int64
	for {
		err := tries.once(turns)
		if err == nil && tries.wantsFlush {
			if err = e.ledger.Flush(); err != nil {
				err = LedgerError{fmt.Errorf("%w, so it %w", err, ledger.ErrInDoubt)}
			}
		}
		switch {
		case errors.Is(err, errNoTurn):
			turns = 1
		case errors.Is(err, ledger.ErrConflict) && conflicts < maxConflicts:
			if conflicts++; conflicts >= conflictsBeforeAlone {
				turns = int64(e.ledger.Concurrency())
			}
			// At random, so that two hosts that keep colliding drift apart.
			time.Sleep(rand.N(100 * time.Microsecond << min(conflicts, 9)))
		case errors.Is(err, ledger.ErrInDoubt) && doubts < maxDoubts:
			doubts++
		default:
			return tries.result, err
		}
	}
}

// tries holds what one hook's tries share.
type tries struct {
	*Engine
	hook   guest.Hook
	result Result
	// A repeat may find its work done and ask for no flush, though the first try's flush never happened.
	wantsFlush bool
}

// once first waits for so many turns. With none, it takes one when it needs the ledger, if one is free.
func (t *tries) once(turns int64) error {
	if err := t.waitFor(turns); err != nil {
		return err
	}
	defer func() {
		if turns > 0 {
			t.turns.Release(turns)
		}
	}()
	access := &access{maxBytes: t.pool.Component.MemoryBytes}
	err := t.pool.use(func(instance *guest.Instance) (err error) {
		now, read := t.Now(), time.Now()
		access.begin = func() (ledger.Transaction, error) {
			if turns == 0 && !t.turns.TryAcquire(1) {
				return nil, errNoTurn
			}
			turns = max(turns, 1)
			transaction, err := t.ledger.Begin()
			if off := t.Now() - now - time.Since(read).Milliseconds(); err == nil && max(off, -off) > clockToleranceMs {
				err = fmt.Errorf("the ledger's clock %w", ledger.ErrConflict)
			}
			return transaction, err
		}
		access.watch = startWatch(t.pool.HookTimeout)
		defer access.watch.stop()
		access.watch.allowFor(t.hook.InputBytes())
		if t.result.Step, err = instance.Run(access.watch, access, t.hook, now); err != nil || access.watch.Err() != nil {
			return access.watch.explain(err)
		}
		return nil
	})
	// A guest that trapped for want of its turn is run again too.
	if access.fault != nil {
		err = LedgerError{access.fault}
	}
	if access.transaction == nil {
		return err
	}
	if err != nil {
		access.transaction.Rollback()
		return err
	}
	t.wantsFlush = t.wantsFlush || access.flush
	err = access.transaction.Commit(t.wantsFlush)
	t.result.Stored = t.result.Stored || access.writtenBytes > 0 && (err == nil || errors.Is(err, ledger.ErrInDoubt))
	if err == nil || errors.Is(err, ledger.ErrConflict) {
		t.answers.Add(1)
	}
	if err != nil {
		return LedgerError{err}
	}
	return nil
}

// waitFor waits as long as the hooks ahead of this one are getting through.
func (e *Engine) waitFor(turns int64) error {
	for turns > 0 {
		before := e.answers.Load()
		ctx, cancel := context.WithTimeout(context.Background(), ledger.Patience)
		err := e.turns.Acquire(ctx, turns)
		cancel()
		if err == nil {
			break
		}
		if e.answers.Load() == before {
			return LedgerError{fmt.Errorf("the ledger has taken no write for %v", ledger.Patience)}
		}
	}
	return nil
}
