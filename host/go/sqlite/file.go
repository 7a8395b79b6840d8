package sqlite

// The file's format, as docs/internals/formats.md gives it, and the checks that come before any write to it.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"onceguard.invalid/onceguard/internal/files"
	"onceguard.invalid/onceguard/internal/ledger"
)

const (
	applicationID = 0x6F6E6365 // "once"
	version       = 1
	// A ledger of up to this size is checked whole when it is opened. A larger one would slow every start.
	maxCheckedBytes = 1 << 20
)

// A URL, a login, or the keywords of a connection string. As a path it would be a private ledger, named after a password.
var databaseAddress = regexp.MustCompile(`(?i)^[\s"']*(postgres[\w+]*:|jdbc:|[\w+]{2,}://|[^@/\\]*:[^@/\\]*@)` +
	`|(^|[\s;&?"'])(host|hostaddr|server|service|port|dbname|database|user|password|pwd|sslpassword)\s*=`)

// refusal means that the file must never be written to. Its text completes "the ledger ...".
type refusal string

func (r refusal) Error() string { return string(r) }

func damaged(reason any) refusal {
	return refusal(fmt.Sprintf("is damaged or is not a ledger (%v), and was left untouched", reason))
}

func primaryCode(err error) int {
	if failure, ok := errors.AsType[*driver.Error](err); ok {
		return failure.Code() & 0xff
	}
	return 0
}

func isBusy(err error) bool {
	return primaryCode(err) == codes.SQLITE_BUSY || primaryCode(err) == codes.SQLITE_LOCKED
}

// patiently tries again while another process holds a lock. SQLite does not call its busy handler for every step.
func patiently(attempt func() error) error {
	for deadline := time.Now().Add(ledger.Patience); ; time.Sleep(time.Millisecond) {
		if err := attempt(); !isBusy(err) || time.Now().After(deadline) {
			return err
		}
	}
}

// locate reads a ledger's name as the `onceguard` command does, so that one setting names one ledger.
func locate(path string) (string, error) {
	if path == "" {
		path = os.Getenv("ONCEGUARD_LEDGER")
	}
	inHome, isInHome := strings.CutPrefix(path, "~/")
	switch {
	case path == InMemory:
		return path, nil
	case path == "":
		folder, err := files.DataFolder()
		return filepath.Join(folder, "ledger.db"), err
	case databaseAddress.MatchString(path):
		return "", errors.New("the ledger is a database's address, and not a file; open it with the package `postgres`")
	case isInHome:
		home, err := os.UserHomeDir()
		return filepath.Join(home, inHome), err
	}
	return filepath.Abs(path)
}

// connection is the one connection of its pool, held for good so that its settings and its log last.
type connection struct {
	pool       *sql.DB
	held       *sql.Conn
	statements map[string]*sql.Stmt
}

func connect(path, mode string) (*connection, error) {
	if path != InMemory {
		// As a URI, so that a `?` in the name is not taken for options.
		rooted := "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")
		path = (&url.URL{Scheme: "file", Path: rooted, RawQuery: "mode=" + mode}).String()
	}
	pool, err := sql.Open("sqlite", path)
	if err != nil {
		return nil, err
	}
	held, err := pool.Conn(context.Background())
	if err != nil {
		pool.Close()
		return nil, err
	}
	return &connection{pool, held, map[string]*sql.Stmt{}}, nil
}

func (c *connection) close() error {
	for _, statement := range c.statements {
		statement.Close()
	}
	return errors.Join(c.held.Close(), c.pool.Close())
}

// closeUntouched spares a refused ledger the checkpoint of its last connection, by making a reader the last.
func (c *connection) closeUntouched(path string) {
	if reader, err := connect(path, "ro"); err == nil {
		defer reader.close()
		// Even a read that fails has opened the log.
		_ = reader.checkVersion()
	}
	c.close()
}

func (c *connection) prepared(query string) (statement *sql.Stmt, err error) {
	if statement = c.statements[query]; statement == nil {
		if statement, err = c.held.PrepareContext(context.Background(), query); err == nil {
			c.statements[query] = statement
		}
	}
	return statement, err
}

func (c *connection) execute(query string, args ...any) error {
	statement, err := c.prepared(query)
	if err == nil {
		_, err = statement.Exec(args...)
	}
	return err
}

func (c *connection) ask(query string, into ...any) error {
	statement, err := c.prepared(query)
	if err != nil {
		return err
	}
	return statement.QueryRow().Scan(into...)
}

func (c *connection) checkVersion() error {
	var found int
	switch err := c.ask("PRAGMA user_version", &found); {
	case err != nil || found == version:
		return err
	case found < version:
		return damaged(fmt.Sprint("there is no format ", found))
	}
	return refusal(fmt.Sprintf("has format %d, newer than this onceguard's %d, and was left untouched; upgrade onceguard", found, version))
}

// exists is true for a ledger of our version, and false for an empty database. It only reads.
func (c *connection) exists() (bool, error) {
	var id, found, objects int
	err := c.ask(`SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`, &id, &found, &objects)
	if err != nil || id == 0 && found == 0 && objects == 0 {
		return false, err
	}
	if id != applicationID {
		return false, refusal("is another program's database, and was left untouched")
	}
	return true, c.checkVersion()
}

// checkHealth looks for damage in a bounded time. It only reads.
func (c *connection) checkHealth() error {
	var size int64
	err := c.ask(`SELECT page_count * page_size FROM pragma_page_count, pragma_page_size
		WHERE NOT EXISTS (SELECT key, value FROM kv LIMIT 0) AND NOT EXISTS (SELECT seq, event FROM log LIMIT 0)`, &size)
	if primaryCode(err) == codes.SQLITE_ERROR {
		return damaged(err)
	}
	if err != nil || size > maxCheckedBytes {
		return err
	}
	var verdict string
	if err = c.ask("PRAGMA quick_check(1)", &verdict); err == nil && verdict != "ok" {
		return damaged(verdict[strings.LastIndex(verdict, "\n")+1:])
	}
	return err
}

func (c *connection) prepare(isFile bool) error {
	exists, err := c.exists()
	if err == nil && exists {
		err = c.checkHealth()
	}
	if err != nil {
		return err
	}
	// A hook changes many pages, and each checkpoint costs flushes of its own, so checkpoints are made rare.
	if err := c.execute(`PRAGMA wal_autocheckpoint = 4000; PRAGMA synchronous = NORMAL;
		PRAGMA checkpoint_fullfsync = ON; PRAGMA journal_size_limit = 33554432`); err != nil {
		return err
	}
	var mode string
	if err := c.ask("PRAGMA journal_mode = WAL", &mode); err != nil {
		return err
	}
	if isFile && mode != "wal" {
		return errors.New("its file system does not support a write-ahead log")
	}
	// This read also opens the log, which then stays the same file for as long as we are connected.
	if exists, err = c.exists(); err != nil || exists {
		return err
	}
	return c.create()
}

// create makes an empty database a ledger, unless another process just did.
func (c *connection) create() error {
	if err := c.execute("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	defer c.execute("ROLLBACK")
	if exists, err := c.exists(); err != nil || exists {
		return err
	}
	return c.execute(fmt.Sprintf(`
		CREATE TABLE kv (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
		CREATE TABLE log (seq INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;
		PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT`, applicationID, version))
}
