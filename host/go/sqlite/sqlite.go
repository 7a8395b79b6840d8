// Package sqlite keeps a guard's ledger in a file, which the processes of one machine may share in any language.
package sqlite

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	codes "modernc.org/sqlite/lib"

	"onceguard.invalid/onceguard/internal/files"
	"onceguard.invalid/onceguard/internal/ledger"
)

// InMemory names a ledger that ends with its process. It is for tests.
const InMemory = ":memory:"

const lastSeq = "SELECT coalesce(max(seq), 0) FROM log"

// Closing any descriptor of a file drops the process's POSIX locks on it, so none is made while another Open locks it.
var creating sync.Mutex

// Ledger is for onceguard.Options. Several guards may share one. Only Close is for a program to call.
type Ledger struct {
	ledger.Ledger
	store *store
}

// Open opens the ledger at a path, and creates it for the owner alone if need be. The empty path means the ledger that
// the `onceguard` command uses by default.
func Open(path string) (*Ledger, error) {
	path, err := locate(path)
	if err != nil {
		return nil, err
	}
	opened := &store{path: path, turn: make(chan struct{}, 1)}
	if path == InMemory {
		if opened.connection, err = connect(path, ""); err == nil {
			err = opened.prepare(false)
		}
	} else {
		err = opened.openFile()
	}
	if err != nil {
		return nil, opened.describe(err)
	}
	return &Ledger{opened, opened}, nil
}

// Close waits for the transaction that is under way. Later writes are refused.
func (l *Ledger) Close() error {
	s := l.store
	s.turn <- struct{}{}
	defer s.endTurn()
	if s.log != nil {
		defer s.log.Close()
	}
	if s.ended != nil {
		return nil
	}
	s.ended = s.describe(refusal("is closed"))
	return s.close()
}

type store struct {
	path string
	// The name with no link in it, and the files that were opened, by name.
	realPath string
	opened   map[string]os.FileInfo
	// The write-ahead log is the one file that SQLite never locks, and so the one that we may open.
	log *os.File

	// Whoever has put an element in turn may use the connection and ended.
	turn chan struct{}
	*connection
	// Once the ledger is closed, or found damaged, newer or gone, nothing more is written to it.
	ended error
	// The highest number that the audit log has had. Its last entry is never deleted.
	lastSeq int64
	// The size and time of the database's file at the last look, and how far checkpoints had come by then.
	stamp, progress string

	// Flushes are numbered from 1, and one runs at a time.
	flushing  sync.Mutex
	begun     atomic.Uint64
	succeeded uint64
}

func (s *store) openFile() (err error) {
	creating.Lock()
	err = files.Create(s.path)
	creating.Unlock()
	if err != nil {
		return err
	}
	// SQLite keeps the log beside the real file, and not beside a link to it.
	if s.realPath, err = filepath.EvalSymlinks(s.path); err != nil {
		return err
	}
	switch file, err := os.Stat(s.realPath); {
	case err != nil:
		return err
	case !file.Mode().IsRegular():
		return errors.New("it is not a file")
	case file.Size() == 1:
		// SQLite would take it for an empty one.
		return damaged("it is one byte long")
	}
	_, noLog := os.Stat(s.realPath + "-wal")
	if s.connection, err = connect(s.realPath, "rw"); err != nil {
		return err
	}
	if err = patiently(func() error { return s.prepare(true) }); err == nil {
		err = s.noteFiles()
	}
	if err != nil && noLog == nil {
		s.closeUntouched(s.realPath)
	} else if err != nil {
		s.close()
	}
	return err
}

func (s *store) noteFiles() (err error) {
	s.opened = map[string]os.FileInfo{}
	for _, path := range []string{s.path, s.realPath + "-wal", s.realPath + "-shm"} {
		if s.opened[path], err = os.Stat(path); err != nil {
			return err
		}
	}
	s.log, err = os.OpenFile(s.realPath+"-wal", os.O_RDWR, 0)
	return err
}

func (s *store) describe(err error) error {
	_, isRefusal := errors.AsType[refusal](err)
	switch code := primaryCode(err); {
	case code == codes.SQLITE_CORRUPT || code == codes.SQLITE_NOTADB:
		err = damaged(err)
	case isBusy(err):
		err = fmt.Errorf("stayed locked for %v", ledger.Patience)
	case !isRefusal:
		err = fmt.Errorf("cannot be used: %w", err)
	}
	return fmt.Errorf("the ledger `%s` %w", s.path, err)
}

// fault names an error of a transaction, and gives up the file for good if the error calls for that.
func (s *store) fault(err error) error {
	if err == nil {
		return nil
	}
	err = s.describe(err)
	if _, isRefusal := errors.AsType[refusal](err); isRefusal && s.ended == nil {
		s.ended = err
		_ = s.execute("ROLLBACK")
		if s.checkPlace() == nil {
			s.closeUntouched(s.realPath)
		} else {
			// SQLite notices that the file has moved, and leaves alone whatever now has its name.
			s.close()
		}
	}
	return err
}

func (s *store) takeTurn() error {
	select {
	case s.turn <- struct{}{}:
	case <-time.After(ledger.Patience):
		return fmt.Errorf("the ledger `%s` stayed in use for %v", s.path, ledger.Patience)
	}
	ended := s.ended
	if ended != nil {
		s.endTurn()
	}
	return ended
}

func (s *store) endTurn() { <-s.turn }

func (s *store) Now() int64 { return time.Now().UnixMilli() }

func (s *store) Concurrency() int { return 1 }

func (s *store) Location() string {
	if s.path == InMemory {
		return ""
	}
	return s.path
}

func (s *store) Begin() (ledger.Transaction, error) {
	if err := s.takeTurn(); err != nil {
		return nil, err
	}
	err := s.checkPlace()
	if err == nil {
		err = patiently(s.checkContent)
	}
	if err == nil {
		err = patiently(func() error { return s.execute("BEGIN IMMEDIATE") })
	}
	if err == nil {
		// A newer onceguard may have upgraded the file since we opened it.
		err = s.checkVersion()
	}
	if err == nil {
		err = s.checkLog()
	}
	if err = s.fault(err); err != nil {
		transaction{s}.Rollback()
		return nil, err
	}
	return transaction{s}, nil
}

// Flush returns once a flush that began after this call has succeeded. Those who wait together share one.
func (s *store) Flush() (err error) {
	if s.log == nil {
		return nil
	}
	needed := s.begun.Load() + 1
	s.flushing.Lock()
	defer s.flushing.Unlock()
	if s.succeeded >= needed {
		return nil
	}
	number := s.begun.Add(1)
	if s.succeeded == number-1 {
		err = s.log.Sync()
	} else {
		// The system may have marked pages clean that it failed to write, so a second flush would prove nothing.
		err = s.checkpoint()
	}
	if err != nil {
		return fmt.Errorf("the ledger `%s` could not be flushed: %w", s.path, err)
	}
	s.succeeded = number
	return nil
}

func (s *store) checkpoint() error {
	if err := s.takeTurn(); err != nil {
		return err
	}
	defer s.endTurn()
	var blocked, frames, copied int
	err := patiently(func() error { return s.ask("PRAGMA wal_checkpoint(TRUNCATE)", &blocked, &frames, &copied) })
	if err == nil && blocked != 0 {
		return errors.New("another process kept it from a checkpoint")
	}
	return err
}

type transaction struct{ *store }

func (t transaction) Get(key string) (value *string, err error) {
	statement, err := t.prepared("SELECT value FROM kv WHERE key = ?")
	if err == nil {
		err = statement.QueryRow(key).Scan(&value)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return value, t.fault(err)
}

func (t transaction) Scan(prefix, start string, limit int) (found []ledger.Row, err error) {
	defer func() { err = t.fault(err) }()
	statement, err := t.prepared("SELECT key, value FROM kv WHERE key >= ? AND key < ? ORDER BY key LIMIT ?")
	if err != nil {
		return nil, err
	}
	rows, err := statement.Query(start, ledger.End(prefix), limit)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var row ledger.Row
		if err := rows.Scan(&row.Key, &row.Value); err != nil {
			return nil, err
		}
		found = append(found, row)
	}
	return found, rows.Err()
}

func (t transaction) Put(key string, value *string) error {
	if value == nil {
		return t.fault(t.execute("DELETE FROM kv WHERE key = ?", key))
	}
	const upsert = "INSERT INTO kv (key, value) VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
	return t.fault(t.execute(upsert, key, *value))
}

func (t transaction) Log(event string) error {
	return t.fault(t.execute("INSERT INTO log (event) VALUES (?)", event))
}

func (t transaction) Commit(bool) error {
	var logged int64
	err := t.ask(lastSeq, &logged)
	if err == nil {
		err = t.execute("COMMIT")
	}
	if err = t.fault(err); err != nil {
		t.Rollback()
		return err
	}
	// A commit may begin a checkpoint. One that a full disk cuts short changes the file, and shows no progress.
	t.lastSeq, t.stamp = logged, stampOf(t.realPath)
	t.endTurn()
	return nil
}

func (t transaction) Rollback() {
	if t.ended == nil {
		// After some errors SQLite has rolled back by itself.
		_ = t.execute("ROLLBACK")
	}
	t.endTurn()
}
