package tests

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"onceguard.invalid/onceguard"
	"onceguard.invalid/onceguard/sqlite"
)

func codeOf(err error) string {
	refused, _ := errors.AsType[*onceguard.CommandError](err)
	return refused.Code
}

func TestAPersonSettlesAnUnknownWriteThatSomebodyAwaits(t *testing.T) {
	var log list[string]
	store := watched{Ledger: openFile(t, sqlite.InMemory), onCommit: func(events []string, _ bool) error { log.add(events...); return nil }}
	guard, ctx := open(t, onceguard.Options{Policies: policy(noReadBack), Ledger: store}), t.Context()
	bank := newBank(guard, losesAnswers)
	id := fails(t, bank.pay(ctx, 5), onceguard.ErrOutcomeUnknown).Details.Write
	equal(t, must(guard.List(ctx, onceguard.Filter{Open: true, Tool: "charge"}))[0].ID, id)
	equal(t, len(must(guard.List(ctx, onceguard.Filter{States: []string{"applied"}}))), 0)
	equal(t, string(must(guard.Show(ctx, id)).Args), `{"amount":5,"note":"tea"}`)
	equal(t, codeOf(second(guard.Show(ctx, "nothing"))), "not-found")
	certificate := must(guard.Certify(ctx))
	equal(t, []string{certificate.Verdict, certificate.Unknown[0].ID}, []string{"unresolved", id})

	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	equal(t, second(guard.Settlement(brief, id)), context.DeadlineExceeded)
	settled := make(chan onceguard.Write)
	go func() { settled <- must(guard.Settlement(ctx, id)) }()
	equal(t, codeOf(second(guard.Resolve(ctx, id, onceguard.Decision{Outcome: "applied", Attempt: 2}))), "refused")
	must(guard.Resolve(onceguard.WithActor(ctx, "the night shift"), id, onceguard.Decision{Outcome: "applied", Attempt: 1}))
	equal(t, (<-settled).State, "applied")
	holds(t, log.all(), "the night shift")
	check(bank.pay(ctx, 5))
	equal(t, bank.charges.count(), 1)

	id = fails(t, bank.pay(ctx, 600), onceguard.ErrOutcomeUnknown).Details.Write
	equal(t, must(guard.Resolve(ctx, id, onceguard.Decision{Outcome: "not-applied", Force: true})).Owed, true)
	equal(t, must(guard.Drop(ctx, id)).Owed, false)
}

func TestApprovalsConfirmationsAndHalts(t *testing.T) {
	rules := noReadBack + "repeat = 'confirm'\n[[rule]]\nname = 'large'\nwhen = 'args.amount > context.limit'\nthen = 'ask'"
	guard, ctx := open(t, onceguard.Options{Policies: policy(rules)}), onceguard.WithFact(t.Context(), "limit", 100)
	bank := newBank(guard, nil)
	must(guard.Reject(ctx, fails(t, bank.pay(ctx, 900), onceguard.ErrHeld).Details.Write))
	fails(t, bank.pay(ctx, 900), onceguard.ErrRefused)
	must(guard.Approve(ctx, fails(t, bank.pay(ctx, 200), onceguard.ErrHeld).Details.Write))
	check(bank.pay(ctx, 200))
	check(bank.pay(ctx, 1))
	check(guard.Confirm(ctx, fails(t, bank.pay(ctx, 1), onceguard.ErrHeld).Details.Hold))
	check(bank.pay(ctx, 1))
	check(guard.Halt(ctx, ""))
	equal(t, fails(t, bank.pay(ctx, 2), onceguard.ErrRefused).Code, "halted")
	check(guard.Lift(ctx, ""))
	check(bank.pay(ctx, 2))
	equal(t, bank.charges.count(), 4)
}

func TestATaskIsCertifiedAndAWriteUndone(t *testing.T) {
	guard := open(t, onceguard.Options{Policies: policy(noReadBack + "[tool.undo]\ntool = 'refund'\nargs = \"{'id': result.json.id}\"")})
	bank, ctx := newBank(guard, nil), onceguard.WithScope(t.Context(), "task")
	var refunds []int
	onceguard.Tool(guard, onceguard.Definition{Name: "refund"}, func(_ context.Context, args map[string]int) (bool, error) {
		refunds = append(refunds, args["id"])
		return true, nil
	})
	check(guard.Begin(ctx, onceguard.Embedded("task.toml", "version = 1\n[[obligation]]\nname = 'pay'\ntool = 'charge'")))
	equal(t, must(guard.Certify(ctx)).Owed, []string{"pay"})
	check(bank.pay(ctx, 5))
	equal(t, must(guard.Certify(ctx)).Verdict, "complete")
	must(guard.Undo(ctx, must(guard.List(ctx, onceguard.Filter{Scope: "task"}))[0].ID))
	equal(t, refunds, []int{1})
}

func TestTheServicesWordGivesARetryItsResult(t *testing.T) {
	guard, ctx := open(t, onceguard.Options{Policies: policy(noReadBack)}), t.Context()
	bank := newBank(guard, losesAnswers)
	key := fails(t, bank.pay(ctx, 5), onceguard.ErrOutcomeUnknown).Details.Key
	equal(t, codeOf(second(guard.Hear(ctx, onceguard.Word{Key: "another"}))), "not-found")
	must(guard.Hear(ctx, onceguard.Word{Key: key, Result: charge{ID: 9}}))
	equal(t, must(bank.charge(ctx, charge{Amount: 5, Note: "tea"})).ID, 9)
	equal(t, bank.charges.count(), 1)
}

// leaveUnknown makes a charge with a guard that cannot read it back.
func leaveUnknown(ctx context.Context, t *testing.T, options onceguard.Options) (id string, made charge) {
	guard := open(t, options)
	defer guard.Close()
	pay := onceguard.Tool(guard, onceguard.Definition{Name: "charge"}, func(_ context.Context, args charge) (charge, error) { made = args; return args, errTimeout })
	id = fails(t, second(pay(ctx, charge{Amount: 5, Note: "tea"})), onceguard.ErrOutcomeUnknown).Details.Write
	return id, made
}

func TestAnotherGuardReadsBackOnRequestAndInTheBackgroundForItsTenant(t *testing.T) {
	t.Parallel()
	options := onceguard.Options{Policies: policy(readBack), Ledger: openFile(t, newPath(t))}
	ours, theirs := onceguard.WithTenant(t.Context(), "ours"), onceguard.WithTenant(t.Context(), "theirs")
	theirID, theirCharge := leaveUnknown(theirs, t, options)
	ourID, ourCharge := leaveUnknown(ours, t, options)
	guard := open(t, options)
	bank := newBank(guard, nil)
	bank.charges.add(ourCharge, theirCharge)
	ended := make(chan error)
	go func() { ended <- guard.ReadInBackground(ours) }()
	equal(t, must(guard.Settlement(ours, ourID)).State, "applied")
	equal(t, must(guard.Show(theirs, theirID)).State, "unknown")
	equal(t, must(guard.Reconcile(theirs, theirID)).State, "applied")
	guard.Close()
	holds(t, <-ended, "the guard is closed")
	equal(t, bank.charges.count(), 2)
}

func TestAReadBackIsLearnedOnlyIfAskedFor(t *testing.T) {
	type book struct {
		Book string `json:"book"`
	}
	type note struct {
		Book    string `json:"book"`
		Text    string `json:"text"`
		ID      int    `json:"id,omitempty"`
		Created string `json:"created_at,omitempty"`
	}
	for _, learns := range []bool{true, false} {
		guard := open(t, onceguard.Options{Learn: learns})
		var notes list[note]
		var reads atomic.Int32
		add := onceguard.Tool(guard, onceguard.Definition{Name: "add_note"}, func(_ context.Context, made note) (object, error) {
			made.ID, made.Created = notes.count()+1, time.Now().UTC().Format(time.RFC3339Nano)
			if notes.add(made); strings.HasPrefix(made.Text, "Call") {
				return nil, errTimeout
			}
			return object{"id": made.ID}, nil
		})
		onceguard.Tool(guard, onceguard.Definition{Name: "list_notes"}, func(context.Context, book) ([]note, error) { reads.Add(1); return notes.all(), nil })
		ctx, cancel := context.WithCancel(t.Context())
		must(add(ctx, note{Book: "home", Text: "Buy milk"}))
		cancel()
		until(t, func() bool {
			var known struct{ Lessons []object }
			check(guard.Review(t.Context(), object{"command": "learned"}, &known))
			return !learns || len(known.Lessons) > 0
		})
		_, err := add(t.Context(), note{Book: "home", Text: "Call the plumber"})
		equal(t, []bool{err == nil, reads.Load() > 0}, []bool{learns, learns})
		equal(t, notes.count(), 2)
	}
}
