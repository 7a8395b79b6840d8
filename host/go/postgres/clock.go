package postgres

import (
	"sync"
	"time"
)

// clock is the database's time, carried forward on this machine's clocks between transactions.
type clock struct {
	mutex    sync.Mutex
	setAt    time.Time
	database time.Time
}

// between believes whichever clock has run further, since a time that is too late only stops a send. The monotonic one
// stands still while a machine sleeps, and the system's can be set back.
func between(earlier, later time.Time) time.Duration {
	return max(later.Sub(earlier), later.Round(0).Sub(earlier.Round(0)))
}

func (c *clock) now() time.Time {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.setAt.IsZero() {
		return time.Now()
	}
	return c.database.Add(between(c.setAt, time.Now()))
}

// set takes in a time that the database read after asked. The clock moves no more than it must to agree, so a slow
// answer does no harm.
func (c *clock) set(asked, told time.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Now()
	roundTrip := between(asked, now)
	ahead := roundTrip / 2
	if !c.setAt.IsZero() {
		ahead = min(max(c.database.Add(between(c.setAt, now)).Sub(told), 0), roundTrip)
	}
	c.setAt, c.database = now, told.Add(ahead)
}
