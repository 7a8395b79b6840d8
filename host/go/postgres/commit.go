package postgres

// The commit is spoken to the server directly. It must be one round trip, so that no lock is held while a host hangs,
// and we must see the server's warnings, which database/sql does not pass on.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"onceguard.invalid/onceguard/internal/ledger"
)

const (
	commitHook = "SELECT onceguard.commit_hook($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
	// How long a caller waits for a cancel request to leave, since its process may be about to end.
	cancelWait = 200 * time.Millisecond
)

func (t *transaction) commit(flush bool) error {
	var changed []byte
	var refused *pgconn.PgError
	err := t.withDriver(func(conn *pgx.Conn) error {
		parameters, err := t.parameters(conn.TypeMap(), flush)
		if err != nil {
			return err
		}
		wire := conn.PgConn()
		send := func(query string, parameters ...[]byte) {
			wire.Frontend().SendParse(&pgproto3.Parse{Query: query})
			wire.Frontend().SendBind(&pgproto3.Bind{Parameters: parameters})
			wire.Frontend().SendExecute(&pgproto3.Execute{})
		}
		send(writing)
		send(t.settings())
		send(commitHook, parameters...)
		send("COMMIT")
		wire.Frontend().SendSync(&pgproto3.Sync{})
		if changed, refused, err = exchange(wire, t.timeout); err != nil {
			cancelWork(wire, t.timeout)
		}
		return err
	})
	switch {
	case err != nil:
		t.discard()
		return verdict{fmt.Errorf("%w: %w", ledger.ErrInDoubt, err)}
	case refused != nil:
		t.release()
		return refused
	case changed != nil:
		return verdict{ledger.ErrConflict}
	}
	return nil
}

// cancelWork is for a session that waits for a standby. It does not notice that its client has gone, and keeps its locks.
func cancelWork(wire *pgconn.PgConn, timeout time.Duration) {
	ctx, done := context.WithTimeout(context.Background(), timeout)
	go func() {
		defer done()
		_ = wire.CancelRequest(ctx)
	}()
	select {
	case <-ctx.Done():
	case <-time.After(cancelWait):
	}
}

func (t *transaction) parameters(types *pgtype.Map, flush bool) ([][]byte, error) {
	keys := slices.Sorted(maps.Keys(t.writes))
	values := make([]*string, len(keys))
	for at, key := range keys {
		values[at] = t.writes[key]
	}
	parameters := [][]byte{[]byte(strconv.Itoa(version)), []byte(*t.id.Load())}
	read := t.reads
	for _, list := range []any{read.gets, read.scans, read.lows, read.highs, read.versions, keys, values, t.events} {
		array, err := types.Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, list, nil)
		if err != nil {
			return nil, err
		}
		// pgx makes NULL of a nil list.
		if array == nil {
			array = []byte("{}")
		}
		parameters = append(parameters, array)
	}
	return append(parameters, []byte(strconv.FormatBool(flush))), nil
}

// exchange sends what is waiting, and gives the last value that comes back or the error that rolled it all back.
// After any other error, nobody knows whether it was committed.
func exchange(wire *pgconn.PgConn, timeout time.Duration) (last []byte, refused *pgconn.PgError, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_ = wire.Conn().SetWriteDeadline(time.Now().Add(timeout))
	err = errors.Join(wire.Frontend().Flush(), wire.Conn().SetWriteDeadline(time.Time{}))
	for err == nil {
		var message pgproto3.BackendMessage
		message, err = wire.ReceiveMessage(ctx)
		switch message := message.(type) {
		case *pgproto3.DataRow:
			last = slices.Clone(message.Values[0])
		case *pgproto3.ErrorResponse:
			refused = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.NoticeResponse:
			// A commit whose wait for a standby was cancelled ends with this warning, and then succeeds.
			if message.Routine == "SyncRepWaitForLSN" {
				err = errors.New(message.Message)
			}
		case *pgproto3.ReadyForQuery:
			return last, refused, nil
		}
	}
	return nil, nil, err
}
