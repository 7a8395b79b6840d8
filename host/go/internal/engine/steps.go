package engine

// A step of the clock forward makes every write in flight look older than it is. For a while afterwards the driver
// reports read-backs as lossy, so they can find a write and cannot prove it absent.

import (
	"sync"
	"time"
)

const (
	// Half of the default clock_skew, which covers smaller steps.
	stepTolerance = 500 * time.Millisecond
	// A host does not know a contract's in_flight. This is twice the longest that a service may publish.
	stepDistrust = 10 * time.Minute
)

type clockSteps struct {
	mutex sync.Mutex
	// What the ledger's clock said at the last look, and the steady time just before that.
	lastNow  int64
	lookedAt time.Time
	noticed  time.Time
}

// RecentStep looks at the clock, and says when its latest step was noticed. It gives the zero time if none is recent.
func (e *Engine) RecentStep() time.Time {
	s := &e.steps
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// The goroutine may be paused between two readings, so the ledger's clock is read between two of the steady one.
	before, now, after := time.Now(), e.Now(), time.Now()
	if !s.lookedAt.IsZero() && now-s.lastNow > (after.Sub(s.lookedAt)+stepTolerance).Milliseconds() {
		s.noticed = after
	}
	s.lastNow, s.lookedAt = now, before
	if after.Sub(s.noticed) >= stepDistrust {
		return time.Time{}
	}
	return s.noticed
}
