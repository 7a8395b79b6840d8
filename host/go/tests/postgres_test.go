package tests

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"onceguard.invalid/onceguard"
	"onceguard.invalid/onceguard/internal/ledger"
	"onceguard.invalid/onceguard/postgres"
)

func TestGoroutinesOfTwoGuardsShareADatabase(t *testing.T) {
	database := newDatabase()
	raceToWrite(t, database.open(t), database.open(t))
}

func TestPythonRecoversAWriteThatGoLeftUnknown(t *testing.T) {
	t.Parallel()
	const program = `
import json, sys, onceguard
policy, url, charges = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
guard = onceguard.Guard(policy, url)

@guard.tool
def charge(amount, note):
    charges.append({"amount": amount, "note": note})

@guard.tool
def list_charges():
    return charges

with guard.scope("order-7"):
    print(json.dumps({"result": charge(5, "tea"), "charges": len(charges)}))
`
	database, path := newDatabase(), filepath.Join(t.TempDir(), "policy.toml")
	check(os.WriteFile(path, []byte("version = 1\n"+readBack), 0o600))
	options := onceguard.Options{Ledger: database.open(t), Policies: []onceguard.Source{onceguard.File(path)}}
	id, made := leaveUnknown(onceguard.WithScope(t.Context(), "order-7"), t, options)
	holds(t, run(t, variable(t, "ONCEGUARD"), "list", "--open", "--json", "--ledger", database.url()), id)

	var printed struct {
		Result  charge
		Charges int
	}
	charges := string(must(json.Marshal([]charge{made})))
	check(json.Unmarshal([]byte(run(t, variable(t, "ONCEGUARD_PYTHON"), "-I", "-c", program, path, database.url(), charges)), &printed))
	equal(t, printed.Charges, 1)
	equal(t, printed.Result, made)
	equal(t, must(open(t, options).Show(t.Context(), id)).State, "applied")
}

func TestAProgramsOwnPoolIsLeftAsItWasFound(t *testing.T) {
	t.Parallel()
	pool := must(sql.Open("pgx", newDatabase().url()+"&default_transaction_isolation=serializable&search_path=shop"))
	defer pool.Close()
	pool.SetMaxOpenConns(1)
	session := func() (state string) {
		check(pool.QueryRow(`SELECT concat_ws(' ', pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements),
			(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
			(SELECT md5(string_agg(setting, ' ' ORDER BY name)) FROM pg_settings WHERE name NOT LIKE 'plpgsql%'))`).Scan(&state))
		return state
	}
	before := session()
	store := must(postgres.New(t.Context(), pool))
	bank := newBank(open(t, onceguard.Options{Ledger: store, Policies: policy(readBack)}), losesAnswers)
	check(bank.pay(t.Context(), 5))
	check(store.Close())
	equal(t, session(), before)
	equal(t, strings.Contains(store.Location(), "hunter2"), false)
	holds(t, second(postgres.New(t.Context(), must(sql.Open("sqlite", ":memory:")))), "needs a pool of github.com/jackc/pgx")
}

func TestTransactionsThatReadWhatAnotherWroteConflict(t *testing.T) {
	t.Parallel()
	store := newDatabase().open(t)
	for key, look := range map[string]func(ledger.Transaction){
		"a":   func(reader ledger.Transaction) { must(reader.Get("a")) },
		"b/1": func(reader ledger.Transaction) { must(reader.Scan("b/", "b/", 5)) },
	} {
		reader, bystander, writer := must(store.Begin()), must(store.Begin()), must(store.Begin())
		look(reader)
		must(bystander.Get("c"))
		check(writer.Put(key, new(`"NULL", {\ '`)))
		check(writer.Commit(true))
		check(errors.Join(reader.Put("d", new("")), bystander.Put("e", new("NULL"))))
		equal(t, errors.Is(reader.Commit(false), ledger.ErrConflict), true)
		check(bystander.Commit(false))
	}
	last := must(store.Begin())
	defer last.Rollback()
	check(errors.Join(last.Put("a", nil), last.Put("c", new("own"))))
	equal(t, must(last.Scan("", "", 3)), []ledger.Row{{Key: "b/1", Value: `"NULL", {\ '`}, {Key: "c", Value: "own"}, {Key: "e", Value: "NULL"}})
}

func TestHooksRunOnTheDatabasesClock(t *testing.T) {
	t.Parallel()
	database := newDatabase()
	var log list[string]
	store := watched{Ledger: database.open(t), onCommit: func(events []string, _ bool) error { log.add(events...); return nil }}
	bank := newBank(open(t, onceguard.Options{Ledger: store}), nil)
	database.sql(`ALTER FUNCTION pg_catalog.clock_timestamp() RENAME TO real_clock`)
	database.sql(`CREATE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS $$ SELECT real_clock() + interval '1 day' $$`)
	check(bank.pay(t.Context(), 5))
	var first struct{ At int64 }
	check(json.Unmarshal([]byte(log.all()[0]), &first))
	equal(t, time.Until(time.UnixMilli(first.At)).Round(time.Hour), 24*time.Hour)
}

func TestADatabaseThatTurnsUsDownIsNamedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	foreign, newer := newDatabase(), newDatabase()
	foreign.sql("CREATE SCHEMA onceguard; CREATE TABLE onceguard.orders ()")
	newer.open(t)
	newer.sql("UPDATE onceguard.format SET version = 2")
	for wanted, url := range map[string]string{
		"is not a ledger":                foreign.url(),
		"has format 2, newer than":       newer.url(),
		"password authentication failed": strings.Replace(newer.url(), "hunter2", "hunter2hunter2", 1),
		"does not exist":                 strings.Replace(newer.url(), "/test", "/missing", 1),
		"certificate":                    newer.url() + "&sslmode=verify-full",
		"sslmdoe":                        newer.url() + "&sslmdoe=require",
		"sslmode is invalid":             newer.url() + "&sslmode=sometimes",
		"`pool_size` must be":            newer.url() + "&pool_size=0",
		"percent-encode":                 strings.Replace(newer.url(), "hunter2", "hunter2%zz", 1),
		"must start with":                "host=127.0.0.1 password=hunter2",
	} {
		err := second(postgres.Open(t.Context(), url))
		holds(t, err, wanted)
		equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestALedgerThatIsDroppedOrReplacedTakesNoWrites(t *testing.T) {
	t.Parallel()
	database := newDatabase()
	bank := newBank(open(t, onceguard.Options{Ledger: database.open(t)}), nil)
	database.sql("SET client_min_messages = error; DROP SCHEMA onceguard CASCADE")
	holds(t, fails(t, bank.pay(t.Context(), 1), onceguard.ErrGuardFailed), "is damaged")
	database.open(t)
	holds(t, fails(t, bank.pay(t.Context(), 1), onceguard.ErrGuardFailed), "was replaced by another")
	equal(t, bank.charges.count(), 0)
}

func TestAGuardStartsAndReadsWhileTheServerIsDown(t *testing.T) {
	database := newDatabase()
	running := newBank(open(t, onceguard.Options{Ledger: database.open(t)}), nil)
	database.order("stop fast")
	started, err := postgres.Open(t.Context(), database.url())
	var late *bank
	func() {
		defer database.order("start")
		equal(t, err, nil)
		t.Cleanup(func() { started.Close() })
		late = newBank(open(t, onceguard.Options{Ledger: started}), nil)
		holds(t, fails(t, late.pay(t.Context(), 1), onceguard.ErrGuardFailed), "is out of reach")
		must(late.list(t.Context(), struct{}{}))
	}()
	check(late.pay(t.Context(), 1))
	check(running.pay(t.Context(), 2))
	equal(t, []int{late.charges.count(), running.charges.count()}, []int{1, 1})
}

// cutting passes a server's answers on, but ends the connection in place of the answer to a commit when it is told to.
type cutting struct {
	net.Conn
	cuts *atomic.Int32
}

func (c cutting) Write(answer []byte) (int, error) {
	if bytes.Contains(answer, []byte("COMMIT\x00")) && c.cuts.Add(-1) >= 0 {
		return 0, c.Close()
	}
	return c.Conn.Write(answer)
}

func TestACommitWhoseAnswerIsLostIsFoundOut(t *testing.T) {
	t.Parallel()
	database, relay := newDatabase(), must(net.Listen("tcp", "127.0.0.1:0"))
	defer relay.Close()
	var cuts atomic.Int32
	go func() {
		for near, err := relay.Accept(); err == nil; near, err = relay.Accept() {
			far := must(net.Dial("tcp", "127.0.0.1:"+database.port))
			go func(near net.Conn) { io.Copy(far, near); far.Close() }(near)
			go func(near net.Conn) { io.Copy(cutting{near, &cuts}, far); near.Close() }(near)
		}
	}()
	_, port, _ := net.SplitHostPort(relay.Addr().String())
	bank := newBank(open(t, onceguard.Options{Ledger: openURL(t, database.urlAt(port)+"&sslmode=disable")}), nil)
	cuts.Store(1)
	check(bank.pay(t.Context(), 5))
	equal(t, cuts.Load() < 0, true)
	equal(t, bank.charges.count(), 1)
}

func TestACommitThatNoStandbyConfirmsLicensesNoSend(t *testing.T) {
	database := newDatabase()
	bank := newBank(open(t, onceguard.Options{Ledger: database.open(t)}), nil)
	standbys := func(names string) {
		database.sql("ALTER SYSTEM SET synchronous_standby_names = '" + names + "'")
		database.order("stop fast")
		database.order("start")
	}
	standbys("absent")
	defer standbys("")
	ctx, stop := context.WithCancel(t.Context())
	var err error
	go func() { err = bank.pay(t.Context(), 5); stop() }()
	until(t, func() bool {
		database.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		return ctx.Err() != nil
	})
	holds(t, fails(t, err, onceguard.ErrGuardFailed), "did not confirm a commit")
	equal(t, bank.charges.count(), 0)

	// If nobody cancels the wait, the host gives up, and leaves no session behind that holds locks.
	hasty := openURL(t, strings.Replace(database.url(), "connect_timeout=60", "connect_timeout=3", 1))
	var waiting ledger.Transaction
	until(t, func() bool { waiting, err = hasty.Begin(); return err == nil })
	equal(t, errors.Is(waiting.Commit(true), ledger.ErrInDoubt), true)
	until(t, func() bool {
		return database.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "0"
	})
}

func TestAServerThatNeverAnswersIsOutOfReach(t *testing.T) {
	t.Parallel()
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	store := openURL(t, "postgres://ledger@"+silent.Addr().String()+"/ops?connect_timeout=1")
	bank := newBank(open(t, onceguard.Options{Ledger: store}), nil)
	holds(t, fails(t, bank.pay(t.Context(), 5), onceguard.ErrGuardFailed), "is out of reach")
	equal(t, bank.charges.count(), 0)
}
