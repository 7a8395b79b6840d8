package postgres

// A connection that is lent to one hook, and what is checked before it is used.

import (
	"context"
	"database/sql"
	"database/sql/driver"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

const version = 1

// schema is a copy of the Rust host's, since a module cannot embed a file outside itself.
//
//go:embed schema.sql
var schema string

// The server keeps the plans of `commit_hook`, so one that is made for an empty table must suit a large one. The last
// setting but one ends the transaction of a host that has vanished.
const settings = `SELECT pg_catalog.set_config(name, value, true) FROM (VALUES
	('search_path', 'pg_catalog'), ('client_min_messages', 'warning'), ('plan_cache_mode', 'force_generic_plan'),
	('jit', 'off'), ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('max_parallel_workers_per_gather', '0'),
	('idle_in_transaction_session_timeout', '60s'), ('lock_timeout', '%d')) AS local (name, value)`

const survey = `SELECT pg_is_in_recovery(), current_setting('server_encoding'),
	EXISTS (SELECT FROM pg_namespace WHERE nspname = 'onceguard'),
	EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'onceguard'),
	(SELECT count(*) = 2 FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
	 WHERE nspname = 'onceguard' AND relname = 'format'
		AND (attname, atttypid) IN (('application', 'text'::regtype), ('version', 'integer'::regtype)))`

const greeting = `SELECT version, id::text, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint, pg_is_in_recovery()
	FROM onceguard.format WHERE application = 'onceguard'`

const (
	reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
	writing = "BEGIN ISOLATION LEVEL READ COMMITTED"
)

var errForeign = verdict{errors.New("has a schema `onceguard` that is not a ledger, and was left untouched")}

type lease struct {
	*store
	ctx  context.Context
	conn *sql.Conn
}

// lend gives a connection on which a snapshot has begun.
func (s *store) lend(ctx context.Context) (*lease, error) {
	isFirst, begin := s.id.Load() == nil, reading
	if isFirst {
		begin = writing
	}
	l, err := s.connect(ctx, begin)
	if err != nil {
		return nil, err
	}
	// A ledger that was dropped under a running host is not made again.
	if isFirst {
		if err = l.createIfMissing(); err == nil {
			err = l.execute("COMMIT; " + reading + "; " + s.settings())
		}
	}
	if err == nil {
		err = l.greet()
	}
	if err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

// settings last for one transaction. The server gives up on a lock before we give up on the server.
func (s *store) settings() string { return fmt.Sprintf(settings, s.timeout.Milliseconds()*2/3) }

// connect finds out a connection that died while idle before a commit is at stake, and takes another.
func (s *store) connect(ctx context.Context, begin string) (*lease, error) {
	for triesLeft := s.connections; ; triesLeft-- {
		// A later host of the URL gets its turn only after an earlier one has been silent for the whole timeout.
		connecting, cancel := context.WithTimeout(ctx, 2*s.timeout)
		conn, err := s.pool.Conn(connecting)
		cancel()
		if err != nil {
			return nil, err
		}
		l := &lease{s, ctx, conn}
		if err = l.execute(begin + "; " + s.settings()); err == nil {
			return l, nil
		}
		l.discard()
		if triesLeft == 0 || errors.Is(err, context.DeadlineExceeded) {
			return nil, err
		}
	}
}

// execute takes no arguments, so pgx sends it as a simple query.
func (l *lease) execute(script string) error {
	ctx, cancel := context.WithTimeout(l.ctx, l.timeout)
	defer cancel()
	_, err := l.conn.ExecContext(ctx, script)
	return err
}

// query fills the same variables from each row in turn, and calls each after that.
func (l *lease) query(text string, args []any, into []any, each func()) error {
	ctx, cancel := context.WithTimeout(l.ctx, l.timeout)
	defer cancel()
	// This mode uses the unnamed statement, whatever the pool's own default is.
	rows, err := l.conn.QueryContext(ctx, text, append([]any{pgx.QueryExecModeExec}, args...)...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		each()
	}
	return rows.Err()
}

func (l *lease) withDriver(work func(*pgx.Conn) error) error {
	return l.conn.Raw(func(conn any) error { return work(conn.(*stdlib.Conn).Conn()) })
}

// release ends the transaction, and gives the connection back as it was found.
func (l *lease) release() {
	if l.execute("ROLLBACK") != nil {
		l.discard()
	}
	l.conn.Close()
}

// discard keeps the pool from using the connection again.
func (l *lease) discard() {
	_ = l.withDriver(func(conn *pgx.Conn) error {
		// A connection that is lent from a pgxpool would otherwise go back there.
		_ = conn.PgConn().Conn().Close()
		_ = conn.Close(context.Background())
		return driver.ErrBadConn
	})
}

// missing gives what must be run to make a ledger here, which is nothing if there is one.
func (l *lease) missing() (string, error) {
	var isStandby, hasSchema, hasTables, hasFormat bool
	var encoding string
	switch err := l.query(survey, nil, []any{&isStandby, &encoding, &hasSchema, &hasTables, &hasFormat}, func() {}); {
	case err != nil:
		return "", err
	case isStandby:
		return "", errStandby
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return "", verdict{fmt.Errorf("needs a database whose encoding is UTF8, not %s", encoding)}
	case hasTables && !hasFormat:
		return "", errForeign
	case hasTables:
		return "", nil
	case hasSchema:
		// Even `IF NOT EXISTS` needs the right to create a schema, which the owner of a ready one may lack.
		return schema, nil
	}
	return "CREATE SCHEMA onceguard;" + schema, nil
}

func (l *lease) createIfMissing() error {
	if script, err := l.missing(); err != nil || script == "" {
		return err
	}
	if err := l.execute("SELECT pg_advisory_xact_lock(hashtextextended('onceguard create', 0))"); err != nil {
		return err
	}
	// Another host may just have made it.
	script, err := l.missing()
	if err != nil || script == "" {
		return err
	}
	return l.execute(script)
}

// greet checks the format's version and the ledger's id, either of which may change at any time, and sets the clock.
func (l *lease) greet() error {
	var found *int
	var id string
	var micros int64
	var isStandby bool
	asked := time.Now()
	switch err := l.query(greeting, nil, []any{&found, &id, &micros, &isStandby}, func() {}); {
	case err != nil:
		return err
	case isStandby:
		l.discard()
		return errStandby
	case found == nil || *found < version:
		return errForeign
	case *found > version:
		return verdict{fmt.Errorf("has format %d, newer than this onceguard's %d, and was left untouched; upgrade onceguard", *found, version)}
	}
	if l.id.CompareAndSwap(nil, &id); *l.id.Load() != id {
		return verdict{errors.New("was replaced by another, which does not know of this host's writes; restore it, or restart the host")}
	}
	l.clock.set(asked, time.UnixMicro(micros))
	return nil
}
