package engine

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"onceguard.invalid/onceguard/internal/guest"
	"onceguard.invalid/onceguard/internal/ledger"
)

// access is one try's use of the ledger. After a fault the guest is answered "nothing" until it returns.
type access struct {
	begin        func() (ledger.Transaction, error)
	watch        *watch
	maxBytes     int64
	transaction  ledger.Transaction
	fault        error
	flush        bool
	writtenBytes int64
}

func (a *access) isReady() bool {
	if a.fault == nil && a.transaction == nil {
		a.transaction, a.fault = a.begin()
	}
	return a.fault == nil
}

func (a *access) Get(key string) (value *string) {
	if isKey(key) && a.isReady() {
		if value, a.fault = a.transaction.Get(key); value != nil {
			a.watch.allowFor(len(*value))
		}
	}
	return value
}

func (a *access) Scan(prefix string, after *string, limit uint32) (rows []ledger.Row) {
	start := prefix
	if after != nil && *after >= prefix {
		// PostgreSQL's text holds no NUL. The next character sorts in the same place among printable keys.
		start = ledger.Successor(strings.ReplaceAll(*after, "\x00", "\x01"))
	}
	if isKey(prefix) && limit > 0 && start < ledger.End(prefix) && a.isReady() {
		rows, a.fault = a.transaction.Scan(prefix, start, int(min(limit, math.MaxInt32/2)))
	}
	size := 0
	for _, row := range rows {
		size += len(row.Value)
	}
	a.watch.allowFor(size)
	return rows
}

func (a *access) Put(key string, value *string) {
	if !isKey(key) {
		guest.Trap(errors.New("it stored a key that is not printable ASCII"))
	}
	if a.admit(key); value != nil {
		a.admit(*value)
	}
	if a.isReady() {
		a.fault = a.transaction.Put(key, value)
	}
}

func (a *access) Log(event string) {
	if a.admit(event); a.isReady() {
		a.fault = a.transaction.Log(event)
	}
}

func (a *access) RequireFlush() { a.flush = a.isReady() }

// admit traps the guest on what some ledger or host could not hold.
func (a *access) admit(text string) {
	if strings.Contains(text, "\x00") {
		guest.Trap(errors.New("it stored a value that holds NUL"))
	}
	// Even an empty text takes room until the commit.
	const overheadBytes = 64
	if a.writtenBytes += int64(len(text)) + overheadBytes; a.writtenBytes > a.maxBytes {
		guest.Trap(fmt.Errorf("it stored more than %d bytes in one hook", a.maxBytes))
	}
}

func isKey(text string) bool {
	return !strings.ContainsFunc(text, func(letter rune) bool { return letter < ' ' || letter > '~' })
}
