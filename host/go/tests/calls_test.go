package tests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"onceguard.invalid/onceguard"
	"onceguard.invalid/onceguard/internal/ledger"
	"onceguard.invalid/onceguard/sqlite"
)

type object = map[string]any

func TestALostAnswerIsHeldWithNoPolicyAndOnlyInItsScope(t *testing.T) {
	bank, ctx := newBank(open(t, onceguard.Options{}), losesAnswers), onceguard.WithScope(t.Context(), "one")
	first := fails(t, bank.pay(ctx, 500), onceguard.ErrOutcomeUnknown)
	equal(t, errors.Is(first, errTimeout), true)
	equal(t, first.Error(), "the bank timed out\n\n"+first.Notice)
	equal(t, fails(t, bank.pay(ctx, 500), onceguard.ErrOutcomeUnknown).Details.Write, first.Details.Write)
	equal(t, bank.charges.count(), 1)
	fails(t, bank.pay(onceguard.WithScope(ctx, "two"), 500), onceguard.ErrOutcomeUnknown)
	fails(t, bank.pay(onceguard.WithTenant(ctx, "other"), 500), onceguard.ErrOutcomeUnknown)
	equal(t, bank.charges.count(), 3)
}

func TestALostAnswerIsReadBackIntoTheToolsType(t *testing.T) {
	bank := newBank(open(t, onceguard.Options{Policies: policy(readBack)}), losesAnswers)
	var code string
	made, err := bank.charge(t.Context(), charge{Amount: math.MaxInt64, Note: "tea"}, onceguard.OnNotice(func(answer *onceguard.Answer) { code = answer.Code }))
	equal(t, err, nil)
	equal(t, bank.charges.all(), []charge{made})
	equal(t, made.Amount, math.MaxInt64)
	equal(t, code, "recovered")
}

func TestNoDigitIsLostOnTheWayInOrOnAReplay(t *testing.T) {
	guard, sent := open(t, onceguard.Options{}), 0
	send := onceguard.Tool(guard, onceguard.Definition{Name: "send"}, func(_ context.Context, args object) (object, error) { sent++; return args, nil })
	args := object{"id": json.Number("123456789012345678901234567890"), "rate": json.Number("0.10000000000000000001"), "text": "<é\uFFFD>"}
	for range 2 {
		equal(t, must(send(t.Context(), args, onceguard.CallID("c1"))), args)
	}
	equal(t, sent, 1)
}

func TestARecordedResultOfAnotherTypeIsAnErrorThatSaysApplied(t *testing.T) {
	guard := open(t, onceguard.Options{})
	bank := newBank(guard, nil)
	check(bank.pay(t.Context(), 5, onceguard.CallID("c1")))
	changed := onceguard.Tool(guard, onceguard.Definition{Name: "charge"}, func(context.Context, charge) (int, error) { panic("sent again") })
	failed := fails(t, second(changed(t.Context(), charge{Amount: 5, Note: "tea"}, onceguard.CallID("c1"))), onceguard.ErrResultType)
	equal(t, failed.Effect, "applied")
	holds(t, string(failed.Value.(json.RawMessage)), `"amount":5`)
}

func TestArgumentsWithNoFaithfulJSONAreNotSent(t *testing.T) {
	guard := open(t, onceguard.Options{})
	send := onceguard.Tool(guard, onceguard.Definition{Name: "send"}, func(context.Context, object) (int, error) { panic("sent") })
	for _, value := range []any{math.NaN(), make(chan int), "caf\xe9", []charge{{Note: "\xff"}}, object{"\xff": 1}, json.RawMessage("\"\xff\"")} {
		holds(t, second(send(t.Context(), object{"value": value})), "the arguments of `send` have no JSON form")
	}
	holds(t, second(send(onceguard.WithScope(t.Context(), "\xff"), nil)), "must be UTF-8")
}

func TestAResultThatCannotBeKeptStillReachesItsCaller(t *testing.T) {
	guard, sent := open(t, onceguard.Options{MaxResultBytes: 1024, MaxMessageBytes: 4096}), 0
	for id, value := range map[string]any{"channel": make(chan int), "long": strings.Repeat("é", 10_000)} {
		send := onceguard.Tool(guard, onceguard.Definition{Name: "send"}, func(context.Context, object) (any, error) { sent++; return value, nil })
		equal(t, must(send(t.Context(), object{"id": id}, onceguard.CallID(id))), value)
		equal(t, must(send(t.Context(), object{"id": id}, onceguard.CallID(id))), nil)
	}
	equal(t, sent, 2)
}

func TestAMarkerIsNeverDroppedForWantOfAField(t *testing.T) {
	guard := open(t, onceguard.Options{Policies: policy(noReadBack + "key = { arg = 'request_key', ttl = '1h' }")})
	type bare struct {
		Amount int `json:"amount"`
	}
	schema := json.RawMessage(`{"properties":{"amount":{},"request_key":{}}}`)
	pay := onceguard.Tool(guard, onceguard.Definition{Name: "charge", InputSchema: schema}, func(context.Context, bare) (int, error) { panic("sent") })
	holds(t, second(pay(t.Context(), bare{5})), `unknown field "request_key"`)
}

func TestAStructsSchemaLetsAKeyInAnArgumentLicenseAResend(t *testing.T) {
	guard := open(t, onceguard.Options{Policies: policy("[[tool]]\nname = 'charge'\nkey = { arg = 'request_key', ttl = '1h' }\nmax_wait = '5m'")})
	type keyed struct {
		Key string `json:"request_key,omitempty"`
	}
	var keys list[string]
	pay := onceguard.Tool(guard, onceguard.Definition{Name: "charge"}, func(_ context.Context, args keyed) (int, error) {
		if keys.add(args.Key) == 1 {
			return 0, errTimeout
		}
		return 7, nil
	})
	equal(t, must(pay(t.Context(), keyed{})), 7)
	equal(t, len(keys.all()[0]), 36)
	equal(t, keys.all(), []string{keys.all()[0], keys.all()[0]})
}

func TestAHeaderKeyLicensesAResendOnlyIfTheToolTookIt(t *testing.T) {
	for _, takesKey := range []bool{true, false} {
		var keys list[string]
		service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			if keys.add(request.Header.Get("Idempotency-Key")) == 1 {
				panic(http.ErrAbortHandler)
			}
		}))
		defer service.Close()
		wait := map[bool]string{true: "5m", false: "10ms"}[takesKey]
		guard := open(t, onceguard.Options{Policies: policy("[[tool]]\nname = 'charge'\nkey = { header = 'Idempotency-Key', ttl = '1h' }\nmax_wait = '" + wait + "'")})
		pay := onceguard.Tool(guard, onceguard.Definition{Name: "charge"}, func(ctx context.Context, _ object) (int, error) {
			request := must(http.NewRequestWithContext(ctx, "POST", service.URL, nil))
			if takesKey {
				for name, value := range onceguard.Headers(ctx) {
					request.Header.Set(name, value)
				}
			}
			response, err := service.Client().Do(request)
			if err != nil {
				return 0, err
			}
			return response.StatusCode, response.Body.Close()
		})
		if takesKey {
			equal(t, must(pay(t.Context(), nil)), 200)
			equal(t, len(keys.all()[0]), 36)
			equal(t, keys.all(), []string{keys.all()[0], keys.all()[0]})
		} else {
			for range 2 {
				fails(t, second(pay(t.Context(), nil)), onceguard.ErrOutcomeUnknown)
			}
			equal(t, keys.all(), []string{""})
		}
	}
}

func TestAReadInsideAWriteDoesNotSeeItsKey(t *testing.T) {
	guard := open(t, onceguard.Options{})
	look := onceguard.Tool(guard, onceguard.Definition{Name: "get_key"}, func(ctx context.Context, _ object) (string, error) { return onceguard.Key(ctx), nil })
	send := onceguard.Tool(guard, onceguard.Definition{Name: "send"}, func(ctx context.Context, _ object) ([]int, error) {
		return []int{len(onceguard.Key(ctx)), len(must(look(ctx, nil)))}, nil
	})
	equal(t, must(send(t.Context(), nil)), []int{36, 0})
}

type opaque struct{ cause error }

func (o opaque) Error() string { return "invalid request" }

func (o opaque) Unwrap() error { return o.cause }

func TestAToolsErrorIsItsOwnUnlessItHidesADoubt(t *testing.T) {
	refused := &onceguard.ToolError{Message: "no", Status: 422}
	bank := newBank(open(t, onceguard.Options{}), func(context.Context) error { return refused })
	equal(t, bank.pay(t.Context(), 1), error(refused))
	bank.after = func(context.Context) error { return opaque{context.DeadlineExceeded} }
	fails(t, bank.pay(t.Context(), 2), onceguard.ErrOutcomeUnknown)
}

func TestAPanicLeavesItsWriteInDoubtAndTheProgramRunning(t *testing.T) {
	var logged logs
	guard := open(t, onceguard.Options{Policies: policy(noReadBack), Logger: logged.logger()})
	for amount, leave := range []func(){func() { panic("invalid argument") }, runtime.Goexit} {
		bank := newBank(guard, func(context.Context) error { leave(); return nil })
		panicked, ok := errors.AsType[*onceguard.PanicError](fails(t, bank.pay(t.Context(), int64(amount)), onceguard.ErrOutcomeUnknown))
		equal(t, ok, true)
		holds(t, string(panicked.Stack), "calls_test.go")
		fails(t, bank.pay(t.Context(), int64(amount)), onceguard.ErrOutcomeUnknown)
		equal(t, bank.charges.count(), 1)
	}
	holds(t, logged.all(), "a tool panicked")
	look := onceguard.Tool(guard, onceguard.Definition{Name: "get_it"}, func(context.Context, object) (int, error) { panic("oops") })
	equal(t, second(look(t.Context(), nil)).(*onceguard.PanicError).Value, "oops")
}

func TestTheRetryOfACancelledCallGetsItsLateResult(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	lands, guard := make(chan struct{}), open(t, onceguard.Options{})
	bank := newBank(guard, func(context.Context) error { cancel(); <-lands; return nil })
	equal(t, bank.pay(ctx, 5), context.Canceled)
	close(lands)
	until(t, func() bool { return must(guard.List(t.Context(), onceguard.Filter{}))[0].State == "applied" })
	equal(t, must(bank.charge(t.Context(), charge{Amount: 5, Note: "tea"})).ID, 1)
	equal(t, bank.pay(ctx, 6), context.Canceled)
	equal(t, bank.charges.count(), 1)
}

// raceToWrite has two guards make each of a dozen writes in one scope, from many goroutines at once.
func raceToWrite(t *testing.T, one, other ledger.Ledger) {
	options := onceguard.Options{Policies: policy("[[tool]]\nname = 'charge'\neffect = 'write'\nmax_wait = '2m'")}
	var banks []*bank
	for _, options.Ledger = range []ledger.Ledger{one, other} {
		banks = append(banks, newBank(open(t, options), nil))
	}
	var group sync.WaitGroup
	for number := range 48 {
		group.Go(func() {
			amount := int64(number / 4)
			if err := banks[number%2].pay(t.Context(), amount, onceguard.CallID(fmt.Sprint(amount))); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	equal(t, banks[0].charges.count()+banks[1].charges.count(), 12)
}

func TestAReadTouchesNoLedgerAndWaitsForNoWrite(t *testing.T) {
	var begun atomic.Int32
	free := make(chan struct{})
	stuck := watched{Ledger: openFile(t, sqlite.InMemory), onBegin: func() error { begun.Add(1); <-free; return errors.New("it is down") }}
	bank := newBank(open(t, onceguard.Options{Ledger: stuck}), nil)
	var group sync.WaitGroup
	for amount := range int64(4 + 2*runtime.GOMAXPROCS(0)) {
		group.Go(func() {
			if err := bank.pay(t.Context(), amount); !errors.Is(err, onceguard.ErrGuardFailed) {
				t.Error(err)
			}
		})
	}
	until(t, func() bool { return begun.Load() == 1 })
	for range 20 {
		must(bank.list(t.Context(), struct{}{}))
	}
	equal(t, begun.Load(), 1)
	close(free)
	group.Wait()
	equal(t, bank.charges.count(), 0)
}

func TestAWriteIsFlushedOnceBeforeItIsSentAndIsNotSentIfThatFails(t *testing.T) {
	var flushes int
	var fault error
	var bank *bank
	store := watched{Ledger: openFile(t, sqlite.InMemory), onFlush: func() error { flushes++; return fault }}
	bank = newBank(open(t, onceguard.Options{Ledger: store}), func(context.Context) error {
		if flushes == 0 {
			t.Error("it was sent before a flush")
		}
		return nil
	})
	check(bank.pay(t.Context(), 1))
	equal(t, flushes, 1)
	fault = errors.New("the disk is full")
	holds(t, fails(t, bank.pay(t.Context(), 2), onceguard.ErrGuardFailed), "the disk is full")
	equal(t, bank.charges.count(), 1)
	// The guard has been told that the request never left.
	fault = nil
	check(bank.pay(t.Context(), 2))
	equal(t, bank.charges.count(), 2)
}

func TestAHookWhoseCommitIsInDoubtIsRunAgainWithItsFlush(t *testing.T) {
	var flushes []bool
	store := watched{Ledger: openFile(t, sqlite.InMemory), onCommit: func(_ []string, flush bool) error {
		if flushes = append(flushes, flush); len(flushes)%2 == 1 {
			return ledger.ErrInDoubt
		}
		return nil
	}}
	bank := newBank(open(t, onceguard.Options{Ledger: store}), nil)
	check(bank.pay(t.Context(), 1))
	equal(t, flushes, []bool{true, true, false, false, false, false})
	equal(t, bank.charges.count(), 1)
}

func TestAnAgentsLoopCallsByNameAndIsOfferedTheGuardsTool(t *testing.T) {
	guard := open(t, onceguard.Options{Policies: policy(noReadBack)})
	newBank(guard, losesAnswers)
	lost := must(guard.Call(t.Context(), onceguard.Call{Tool: "charge", ID: "c1", Args: json.RawMessage(`{"amount": 5, "note": "tea"}`)}))
	equal(t, lost.IsError, true)
	equal(t, lost.Text(), "the bank timed out\n\n"+lost.Notice)
	status := must(guard.Call(t.Context(), onceguard.Call{Tool: guard.OwnTools()[0].Name, Args: object{"action": "certify"}}))
	equal(t, status.Failure(), nil)
	holds(t, status.Text(), lost.Details.Write)
	onceguard.Tool(guard, onceguard.Definition{Name: "get_file"}, func(context.Context, object) (string, error) { return "caf\xe9", nil })
	equal(t, must(guard.Call(t.Context(), onceguard.Call{Tool: "get_file"})).Text(), "caf\uFFFD")
	holds(t, must(guard.Call(t.Context(), onceguard.Call{Tool: "get_nothing"})).Text(), "there is no tool `get_nothing`")
}

func TestBadOptionsAreNamed(t *testing.T) {
	refused, ok := errors.AsType[*onceguard.PolicyError](second(tryOpen(t, onceguard.Options{Policies: policy("[[tool]]\nnmae = 'x'")})))
	equal(t, ok, true)
	holds(t, refused, "policy.toml:3:1: ")
	for wanted, options := range map[string]onceguard.Options{
		"cannot read `missing.toml`: no such file": {Policies: []onceguard.Source{onceguard.File("missing.toml")}},
		"larger than the limit of 16 bytes":        {Policies: policy(noReadBack), MaxPolicyBytes: 16},
		"save the file as UTF-8":                   {Policies: policy("# caf\xe9")},
		"a source is made by":                      {Policies: make([]onceguard.Source, 1)},
		"sometimes":                                {Repeat: "sometimes"},
		"cannot be negative":                       {HookTimeout: -1},
	} {
		holds(t, second(tryOpen(t, options)), wanted)
	}
	holds(t, second(onceguard.Open(onceguard.Options{})), "a guard needs a ledger")
}

func TestAPolicyReadsTheSameAsWindowsSavesIt(t *testing.T) {
	text := "version = 1\r\n[[rule]]\r\nname = 'no'\r\nwhen = 'true'\r\nthen = 'deny'\r\n"
	for _, saved := range []string{"\xef\xbb\xbf" + text, "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"} {
		guard := open(t, onceguard.Options{Policies: []onceguard.Source{onceguard.Embedded("policy.toml", saved)}})
		fails(t, newBank(guard, nil).pay(t.Context(), 1), onceguard.ErrRefused)
	}
}

func TestAClosedGuardSendsNothing(t *testing.T) {
	guard := open(t, onceguard.Options{})
	bank := newBank(guard, nil)
	guard.Close()
	holds(t, fails(t, bank.pay(t.Context(), 1), onceguard.ErrGuardFailed), "the guard is closed")
	equal(t, bank.charges.count(), 0)
}

func BenchmarkCalls(b *testing.B) {
	store := must(sqlite.Open(b.TempDir() + "/ledger.db"))
	defer store.Close()
	guard := must(onceguard.Open(onceguard.Options{Ledger: store}))
	defer guard.Close()
	for _, name := range []string{"get_charge", "create_charge"} {
		call := onceguard.Tool(guard, onceguard.Definition{Name: name}, func(_ context.Context, made charge) (charge, error) { return made, nil })
		b.Run(name, func(b *testing.B) {
			for amount := int64(0); b.Loop(); amount++ {
				must(call(b.Context(), charge{Amount: amount}))
			}
		})
	}
}
