package tests

import (
	"context"
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"onceguard.invalid/onceguard"
	"onceguard.invalid/onceguard/internal/ledger"
	"onceguard.invalid/onceguard/sqlite"
)

func execute(path, script string) {
	pool := must(sql.Open("sqlite", path))
	defer pool.Close()
	must(pool.Exec(script))
}

func TestGoroutinesOfTwoGuardsShareAFile(t *testing.T) {
	path := newPath(t)
	raceToWrite(t, openFile(t, path), openFile(t, path))
}

func TestTheCommandSharesAFileThatIsOpen(t *testing.T) {
	t.Parallel()
	path, command := filepath.Join(t.TempDir(), "new ? #é 100%", "ledger.db"), variable(t, "ONCEGUARD")
	bank := newBank(open(t, onceguard.Options{Ledger: openFile(t, path)}), losesAnswers)
	equal(t, []fs.FileMode{must(os.Stat(filepath.Dir(path))).Mode().Perm(), must(os.Stat(path)).Mode().Perm()}, []fs.FileMode{0o700, 0o600})
	lost := fails(t, bank.pay(t.Context(), 5), onceguard.ErrOutcomeUnknown)
	run(t, command, "resolve", lost.Details.Write, "applied", "--ledger", path)
	check(bank.pay(t.Context(), 5))
	run(t, command, "erase", lost.Details.Write, "--yes", "--ledger", path)
	run(t, command, "halt", "--ledger", path)
	equal(t, fails(t, bank.pay(t.Context(), 6), onceguard.ErrRefused).Code, "halted")
	equal(t, bank.charges.count(), 1)
}

func TestWritesStopAndReadsGoOnWhenTheFileIsDisturbed(t *testing.T) {
	for _, each := range []struct {
		wanted  string
		disturb func(path string)
	}{
		{"`ledger.db` was deleted", func(path string) { check(os.Remove(path)) }},
		{"`ledger.db-wal` was deleted", func(path string) { check(os.Remove(path + "-wal")) }},
		{"`ledger.db-shm` was deleted", func(path string) { check(os.Remove(path + "-shm")) }},
		{"emptied", func(path string) { check(os.Truncate(path, 0)) }},
		{"replaced", func(path string) {
			execute(path, "VACUUM INTO '"+path+".copy'")
			check(os.Rename(path+".copy", path))
		}},
		{"overwritten", func(path string) {
			execute(path, "VACUUM INTO '"+path+".copy'")
			run(t, "cp", path+".copy", path)
		}},
		{"an older copy", func(path string) { execute(path, "DELETE FROM log; DELETE FROM kv") }},
		{"has format 2", func(path string) { execute(path, "PRAGMA user_version = 2") }},
	} {
		path := newPath(t)
		bank := newBank(open(t, onceguard.Options{Ledger: openFile(t, path)}), nil)
		check(bank.pay(t.Context(), 1))
		each.disturb(path)
		for range 2 {
			holds(t, fails(t, bank.pay(t.Context(), 2), onceguard.ErrGuardFailed), each.wanted)
		}
		equal(t, len(must(bank.list(t.Context(), struct{}{}))), 1)
	}
}

func TestAWriteWaitsForALockAndIsRefusedIfItStays(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	bank := newBank(open(t, onceguard.Options{Ledger: openFile(t, path)}), nil)
	other := must(openFile(t, path).Begin())
	holds(t, fails(t, bank.pay(t.Context(), 1), onceguard.ErrGuardFailed), "stayed locked for 4s")
	go other.Rollback()
	check(bank.pay(t.Context(), 1))
	equal(t, bank.charges.count(), 1)
}

func TestWhatIsNotALedgerIsLeftAsItWas(t *testing.T) {
	ledger := read(fixtures + "/ledger.db")
	for _, each := range [][3]string{
		{"is another program's database", "", "CREATE TABLE orders (id)"},
		{"has format 2, newer than", ledger, "PRAGMA user_version = 2"},
		{"is damaged", ledger, "DROP TABLE log"},
		{"is damaged", "some notes, and not a database", ""},
		{"is damaged", "x", ""},
		{"is damaged", ledger[:8192] + strings.Repeat("\xff", 1024) + ledger[9216:], ""},
	} {
		path := newPath(t)
		if check(os.WriteFile(path, []byte(each[1]), 0o600)); each[2] != "" {
			execute(path, each[2])
		}
		before := read(path)
		holds(t, second(sqlite.Open(path)), each[0])
		equal(t, read(path) == before, true)
		equal(t, must(filepath.Glob(path+"*")), []string{path})
	}
	holds(t, second(sqlite.Open(t.TempDir())), "it is not a file")
}

func TestALedgerIsNamedAsTheCommandNamesIt(t *testing.T) {
	equal(t, openFile(t, "").Location(), os.Getenv("XDG_DATA_HOME")+"/onceguard/ledger.db")
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("ONCEGUARD_LEDGER", "~/mine.db")
	equal(t, openFile(t, "").Location(), home+"/mine.db")
	for _, address := range []string{"postgres://me:hunter2@db/ops", "host=db password=hunter2", "me:hunter2@db/ops"} {
		err := second(sqlite.Open(address))
		holds(t, err, "the package `postgres`")
		equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
}

type steppedLedger struct {
	ledger.Ledger
	aheadMs atomic.Int64
}

func (l *steppedLedger) Now() int64 { return l.Ledger.Now() + l.aheadMs.Load() }

func TestAStepOfTheClockIsNoProofOfAbsence(t *testing.T) {
	store := &steppedLedger{Ledger: openFile(t, newPath(t))}
	provable := strings.Replace(readBack, "marker =", "in_flight = '40s'\nmarker =", 1) + "lag = '0s'\n"
	bank := newBank(open(t, onceguard.Options{Ledger: store, Policies: policy(provable)}), nil)
	var late []charge
	// Each charge is taken out of the bank, as if it were still on its way.
	bank.after = func(context.Context) error {
		late, bank.charges = append(late, bank.charges.all()...), list[charge]{}
		return errTimeout
	}
	fails(t, bank.pay(t.Context(), 5), onceguard.ErrOutcomeUnknown)
	store.aheadMs.Store(60_000)
	fails(t, bank.pay(t.Context(), 5), onceguard.ErrOutcomeUnknown)
	bank.charges.add(late...)
	check(bank.pay(t.Context(), 5))
	equal(t, bank.charges.count(), 1)
}
