// Package postgres keeps a guard's ledger in a database, which hosts on any number of machines may share.
//
// It sets nothing that outlasts a transaction, holds no session lock and prepares no named statement. So it can use a
// program's own pool, and works behind a pooler in transaction mode.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"onceguard.invalid/onceguard/internal/ledger"
)

const (
	defaultConnections = 8
	defaultTimeout     = 3 * time.Second
)

// Ledger is for onceguard.Options. Several guards may share one. Only Close is for a program to call.
type Ledger struct {
	ledger.Ledger
	owned *sql.DB
}

// Open opens the ledger at a `postgres://` URL, and creates its tables if need be.
//
// A server that is out of reach is no error here: writes are refused until it is back. One that turns us down is.
func Open(ctx context.Context, address string) (*Ledger, error) {
	config, connections, err := parse(address)
	if err != nil {
		return nil, fmt.Errorf("the ledger's URL is not valid: %w", err)
	}
	pool := stdlib.OpenDB(*config)
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	pool.SetConnMaxIdleTime(2 * time.Minute)
	opened := &store{pool: pool, connections: connections, timeout: config.ConnectTimeout, location: locationOf(config)}
	if err := opened.start(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return &Ledger{opened, pool}, nil
}

// New does the same on a pool of the program's own, of which it uses up to eight connections at once. The pool's driver
// must be pgx's, since no other shows that a commit's wait for its standby was cancelled.
func New(ctx context.Context, pool *sql.DB) (*Ledger, error) {
	if _, ok := pool.Driver().(*stdlib.Driver); !ok {
		return nil, fmt.Errorf("the ledger needs a pool of github.com/jackc/pgx/v5/stdlib, and not of %T", pool.Driver())
	}
	connections := min(cmp.Or(pool.Stats().MaxOpenConnections, defaultConnections), defaultConnections)
	opened := &store{pool: pool, connections: connections, timeout: defaultTimeout}
	if err := opened.start(ctx); err != nil {
		return nil, err
	}
	return &Ledger{Ledger: opened}, nil
}

// Close closes the pool that Open made. One that was given to New is left open.
func (l *Ledger) Close() error {
	if l.owned == nil {
		return nil
	}
	return l.owned.Close()
}

func parse(address string) (config *pgx.ConnConfig, connections int, err error) {
	if !strings.HasPrefix(address, "postgres://") && !strings.HasPrefix(address, "postgresql://") {
		return nil, 0, errors.New("it must start with `postgres://`")
	}
	if config, err = pgx.ParseConfig(address); err != nil {
		// pgx quotes the URL, and a part of one that it cannot split may be the password.
		reason := err.Error()[strings.LastIndex(err.Error(), "`: ")+len("`: "):]
		if strings.Contains(reason, "as URL") {
			reason = "it cannot be split into its parts; percent-encode the password"
		}
		return nil, 0, errors.New(reason)
	}
	size := cmp.Or(config.RuntimeParams["pool_size"], strconv.Itoa(defaultConnections))
	delete(config.RuntimeParams, "pool_size")
	if connections, err = strconv.Atoi(size); err != nil || connections < 1 {
		return nil, 0, errors.New("`pool_size` must be a whole number above 0")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, defaultTimeout)
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	return config, connections, nil
}

func locationOf(config *pgx.ConnConfig) string {
	host := url.QueryEscape(config.Host)
	if net.ParseIP(config.Host) != nil {
		host = config.Host
	}
	place := net.JoinHostPort(host, strconv.Itoa(int(config.Port)))
	return fmt.Sprintf("postgres://%s@%s/%s", url.User(config.User), place, url.PathEscape(config.Database))
}

type store struct {
	pool        *sql.DB
	connections int
	// How long the server may be silent.
	timeout  time.Duration
	location string
	clock    clock
	// The ledger's id, from the first time that it was reached.
	id atomic.Pointer[string]
}

func (s *store) start(ctx context.Context) error {
	lease, err := s.lend(ctx)
	if err == nil {
		if s.location == "" {
			_ = lease.withDriver(func(conn *pgx.Conn) error { s.location = locationOf(conn.Config()); return nil })
		}
		lease.release()
	}
	if ctx.Err() == nil && isPassing(err) {
		return nil
	}
	return s.describe(err)
}

func (s *store) Begin() (ledger.Transaction, error) {
	lease, err := s.lend(context.Background())
	if err != nil {
		return nil, s.describe(err)
	}
	return &transaction{lease: lease, seen: map[string]*string{}, writes: map[string]*string{}}, nil
}

// Flush has nothing left to do, since a commit that asks for a flush waits for it.
func (s *store) Flush() error { return nil }

func (s *store) Now() int64 { return s.clock.now().UnixMilli() }

func (s *store) Concurrency() int { return s.connections }

func (s *store) Location() string { return s.location }

// verdict is an error whose text completes "the ledger ...".
type verdict struct{ error }

func (v verdict) Unwrap() error { return v.error }

var errStandby = errors.New("the server is a standby, or read-only")

// isPassing says that the server is down, starting, full, silent or a standby: time may mend it.
func isPassing(err error) bool {
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		return hasClass(refused, "08", "53", "57")
	}
	// The alert with which a server refuses our certificate comes as a network error too.
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Op != "remote error"
	}
	return err != nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, errStandby) || errors.Is(err, pgconn.ErrReadOnlyConnection) || errors.As(err, new(*net.DNSError)))
}

func hasClass(refused *pgconn.PgError, classes ...string) bool {
	for _, class := range classes {
		if strings.HasPrefix(refused.Code, class) {
			return true
		}
	}
	return false
}

func (s *store) describe(err error) error {
	refused, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(verdict)):
	case refused != nil && hasClass(refused, "40001", "40P01"):
		err = ledger.ErrConflict
	case refused != nil && hasClass(refused, "42P01", "42703", "42883"):
		err = fmt.Errorf("is damaged (%s), and was left untouched", refused.Message)
	case isPassing(err):
		err = fmt.Errorf("is out of reach: %w", err)
	default:
		err = fmt.Errorf("cannot be used: %w", err)
	}
	return fmt.Errorf("the ledger `%s` %w", cmp.Or(s.location, "in PostgreSQL"), err)
}
