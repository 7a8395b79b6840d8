// Package ledger says what the engine needs of a store. docs/internals/formats.md has the formats.
package ledger

import (
	"errors"
	"time"
)

// Patience is how long a hook waits for a ledger that makes no progress.
const Patience = 4 * time.Second

var (
	// ErrConflict means that nothing was committed, and that the hook may be run again.
	ErrConflict = errors.New("kept changing under this call")
	// ErrInDoubt means that the commit may have happened.
	ErrInDoubt = errors.New("did not confirm a commit")
)

// Ledger is safe for concurrent use. Its methods may block, for a bounded time.
type Ledger interface {
	Begin() (Transaction, error)
	// Flush follows each commit that asked for one, once other transactions are free to run.
	Flush() error
	// Now is the time on the ledger's clock, in milliseconds since the Unix epoch.
	Now() int64
	// Concurrency is how many transactions can usefully run at once.
	Concurrency() int
	// Location is what a person types after `--ledger`, with no password. It may be empty.
	Location() string
}

// Transaction is serializable, and ends with exactly one call of Commit or Rollback.
type Transaction interface {
	Get(key string) (*string, error)
	// Scan gives up to limit rows from the key start on, all of which have the prefix.
	Scan(prefix, start string, limit int) ([]Row, error)
	// Put deletes the key if the value is nil.
	Put(key string, value *string) error
	Log(event string) error
	Commit(flush bool) error
	Rollback()
}

type Row struct{ Key, Value string }

// Successor is the least key after this one. Keys are printable ASCII.
func Successor(key string) string { return key + " " }

// End sorts just after every key that has this prefix.
func End(prefix string) string { return prefix + "\x7f" }
