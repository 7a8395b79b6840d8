package postgres

import (
	"maps"
	"slices"
	"strings"

	"onceguard.invalid/onceguard/internal/ledger"
)

// transaction reads from a snapshot, keeps its writes back, and commits them if nothing that it read has changed.
type transaction struct {
	*lease
	seen, writes map[string]*string
	events       []string
	reads        reads
}

// reads is what was read, as `commit_hook` takes it.
type reads struct{ gets, scans, lows, highs, versions []string }

func (t *transaction) read(low, high string, limit int) ([]ledger.Row, error) {
	const query = "SELECT key, value, xmin::text FROM onceguard.kv WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3"
	var rows []ledger.Row
	var versions []string
	var row ledger.Row
	var version string
	err := t.query(query, []any{low, high, limit}, []any{&row.Key, &row.Value, &version}, func() {
		rows, versions = append(rows, row), append(versions, version)
		t.seen[row.Key] = new(row.Value)
	})
	if len(rows) == limit {
		high = ledger.Successor(row.Key)
	}
	t.reads.lows, t.reads.highs = append(t.reads.lows, low), append(t.reads.highs, high)
	t.reads.versions = append(t.reads.versions, strings.Join(versions, " "))
	return rows, t.describe(err)
}

func (t *transaction) Get(key string) (*string, error) {
	if value, ok := t.writes[key]; ok {
		return value, nil
	}
	if _, ok := t.seen[key]; !ok {
		t.seen[key], t.reads.gets = nil, append(t.reads.gets, key)
		if _, err := t.read(key, ledger.Successor(key), 1); err != nil {
			return nil, err
		}
	}
	return t.seen[key], nil
}

func (t *transaction) Scan(prefix, start string, limit int) ([]ledger.Row, error) {
	merged, deleted := map[string]*string{}, 0
	for key, value := range t.writes {
		if key >= start && strings.HasPrefix(key, prefix) {
			if merged[key] = value; value == nil {
				deleted++
			}
		}
	}
	stored, err := t.read(start, ledger.End(prefix), limit+deleted)
	if err != nil {
		return nil, err
	}
	t.reads.scans = append(t.reads.scans, prefix)
	for _, row := range stored {
		if _, isWritten := merged[row.Key]; !isWritten {
			merged[row.Key] = &row.Value
		}
	}
	var rows []ledger.Row
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		if value := merged[key]; value != nil && len(rows) < limit {
			rows = append(rows, ledger.Row{Key: key, Value: *value})
		}
	}
	return rows, nil
}

func (t *transaction) Put(key string, value *string) error {
	t.writes[key] = value
	return nil
}

func (t *transaction) Log(event string) error {
	t.events = append(t.events, event)
	return nil
}

func (t *transaction) Rollback() { t.release() }

func (t *transaction) Commit(flush bool) error {
	if len(t.writes)+len(t.events) == 0 {
		// Commits take effect in a serial order, and a snapshot is a prefix of it: there is nothing to check.
		if t.reads = (reads{}); !flush {
			t.release()
			return nil
		}
	}
	// A snapshot that cannot be ended is a connection lost while no commit is at stake.
	if err := t.execute("ROLLBACK"); err != nil {
		t.discard()
		return t.describe(err)
	}
	defer t.conn.Close()
	return t.describe(t.commit(flush))
}
