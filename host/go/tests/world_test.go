// Package tests tests the whole module in one program, since each program must link SQLite and load the component.
// tests/suites/55-go runs it, and sets the variables that name the other hosts.
package tests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"onceguard.invalid/onceguard"
	"onceguard.invalid/onceguard/internal/guest"
	"onceguard.invalid/onceguard/internal/ledger"
	"onceguard.invalid/onceguard/sqlite"
)

const (
	repository = "../../.."
	contract   = repository + "/tests/contract"
	fixtures   = contract + "/fixtures/0.1.0"
	// Only a test that has gone wrong waits this long.
	forever = 2 * time.Minute
)

// builtIn is held for the whole run, so that every guard shares its compiled code.
var builtIn *guest.Component

func TestMain(m *testing.M) {
	home := must(os.MkdirTemp("", "onceguard-go"))
	defer os.RemoveAll(home)
	os.Setenv("XDG_DATA_HOME", home)
	os.Setenv("ONCEGUARD_STATE", home)
	os.Unsetenv("ONCEGUARD_LEDGER")
	if os.Getenv("ONCEGUARD_CACHE") == "" {
		os.Setenv("ONCEGUARD_CACHE", home)
	}
	builtIn = must(guest.Compile(must(os.ReadFile("../guard.wasm")), 2<<30, os.Getenv("ONCEGUARD_CACHE")))
	defer stopServer()
	m.Run()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func second[T any](_ T, err error) error { return err }

func read(path string) string { return string(must(os.ReadFile(path))) }

func equal[T any](t *testing.T, got, wanted T) {
	t.Helper()
	if !reflect.DeepEqual(got, wanted) {
		t.Fatalf("got    %#v\nwanted %#v", got, wanted)
	}
}

func holds(t *testing.T, subject any, wanted string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(subject), wanted) {
		t.Fatalf("%q does not hold %q", fmt.Sprint(subject), wanted)
	}
}

// fails checks the kind of a call's error.
func fails(t *testing.T, err, kind error) *onceguard.CallError {
	t.Helper()
	failed, ok := errors.AsType[*onceguard.CallError](err)
	if !ok || !errors.Is(err, kind) {
		t.Fatalf("got %v, and wanted a CallError: %v", err, kind)
	}
	return failed
}

func until(t *testing.T, isDone func() bool) {
	t.Helper()
	for deadline := time.Now().Add(forever); !isDone(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened")
		}
	}
}

func variable(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set; run `tests/run go`", name)
	}
	return value
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var complaints bytes.Buffer
	command := exec.Command(program, args...)
	command.Stderr = &complaints
	printed, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", program, err, printed, &complaints)
	}
	return string(printed)
}

// list is a slice that goroutines share.
type list[T any] struct {
	mutex    sync.Mutex
	elements []T
}

func (l *list[T]) add(elements ...T) int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.elements = append(l.elements, elements...)
	return len(l.elements)
}

func (l *list[T]) all() []T {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.Clone(l.elements)
}

func (l *list[T]) count() int { return l.add() }

type logs struct{ list[string] }

func (l *logs) Write(line []byte) (int, error) {
	l.add(string(line))
	return len(line), nil
}

func (l *logs) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func openFile(t *testing.T, path string) *sqlite.Ledger {
	opened := must(sqlite.Open(path))
	t.Cleanup(func() { opened.Close() })
	return opened
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "ledger.db") }

func policy(text string) []onceguard.Source {
	return []onceguard.Source{onceguard.Embedded("policy.toml", "version = 1\n"+text)}
}

func tryOpen(t *testing.T, options onceguard.Options) (*onceguard.Guard, error) {
	if options.Ledger == nil {
		options.Ledger = openFile(t, sqlite.InMemory)
	}
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.HookTimeout == 0 {
		options.HookTimeout = forever
	}
	guard, err := onceguard.Open(options)
	if err == nil {
		t.Cleanup(guard.Close)
	}
	return guard, err
}

func open(t *testing.T, options onceguard.Options) *onceguard.Guard {
	t.Helper()
	guard, err := tryOpen(t, options)
	if err != nil {
		t.Fatal(err)
	}
	return guard
}

// watched shows a test what is committed, and lets it interfere.
type watched struct {
	ledger.Ledger
	onBegin func() error
	// onCommit comes after the real commit, and its error stands for that of the commit.
	onCommit func(events []string, flush bool) error
	onFlush  func() error
}

func (w watched) Begin() (ledger.Transaction, error) {
	if w.onBegin != nil {
		if err := w.onBegin(); err != nil {
			return nil, err
		}
	}
	inner, err := w.Ledger.Begin()
	if err != nil {
		return nil, err
	}
	return &watchedTransaction{Transaction: inner, onCommit: w.onCommit}, nil
}

func (w watched) Flush() error {
	if w.onFlush != nil {
		return w.onFlush()
	}
	return w.Ledger.Flush()
}

type watchedTransaction struct {
	ledger.Transaction
	onCommit func([]string, bool) error
	events   []string
}

func (w *watchedTransaction) Log(event string) error {
	w.events = append(w.events, event)
	return w.Transaction.Log(event)
}

func (w *watchedTransaction) Commit(flush bool) error {
	if err := w.Transaction.Commit(flush); err != nil || w.onCommit == nil {
		return err
	}
	return w.onCommit(w.events, flush)
}

type charge struct {
	ID     int    `json:"id,omitempty"`
	Amount int64  `json:"amount"`
	Note   string `json:"note"`
}

const (
	noReadBack = "[[tool]]\nname = 'charge'\neffect = 'write'\nidentity = ['amount']\nmax_wait = '10ms'\n"
	readBack   = noReadBack + `marker = { arg = "note" }
[tool.read_back]
tool = "list_charges"
args = "{}"
matches = "result.json.filter(c, c.note.contains(marker))"
complete = "true"
returns = "match"
`
)

var errTimeout = errors.New("the bank timed out")

// bank is a service, at which effects are counted.
type bank struct {
	charges list[charge]
	// after runs once a charge is made, and its error takes the place of the answer.
	after  func(context.Context) error
	charge onceguard.Func[charge, charge]
	list   onceguard.Func[struct{}, []charge]
}

func newBank(guard *onceguard.Guard, after func(context.Context) error) *bank {
	b := &bank{after: after}
	b.charge = onceguard.Tool(guard, onceguard.Definition{Name: "charge"}, func(ctx context.Context, made charge) (charge, error) {
		if made.ID = b.charges.add(made); b.after != nil {
			return made, b.after(ctx)
		}
		return made, nil
	})
	b.list = onceguard.Tool(guard, onceguard.Definition{Name: "list_charges"}, func(context.Context, struct{}) ([]charge, error) {
		return append([]charge{}, b.charges.all()...), nil
	})
	return b
}

func (b *bank) pay(ctx context.Context, amount int64, options ...onceguard.CallOption) error {
	return second(b.charge(ctx, charge{Amount: amount, Note: "tea"}, options...))
}

func losesAnswers(context.Context) error { return errTimeout }
