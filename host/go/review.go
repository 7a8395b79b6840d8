package onceguard

// People's commands. The actor of the context is who gave them.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"time"

	"onceguard.invalid/onceguard/internal/guest"
)

// The guard of this release has all of these, so the one that refuses them is an earlier one.
var tooNew = regexp.MustCompile("no command `(sweep|peek|hear|survey|drop)`|" +
	"is not valid: unknown field `(flagged|tool|server|states|newer_than|older_than|attempt|state)`")

// Write is a write as the guard lists it. A 0.1.0 guard leaves Owed and the members after it at zero.
type Write struct {
	ID     string `json:"id"`
	Tool   string `json:"tool"`
	Server string `json:"server"`
	Scope  string `json:"scope"`
	// State is one of wit/guard.wit, such as "applied" or "unknown". Later versions may add states.
	State    string `json:"state"`
	Open     bool   `json:"open"`
	Key      string `json:"key"`
	Attempts int    `json:"attempts"`
	// Args and Result come only from Show, which hides the secrets in them.
	Args   json.RawMessage `json:"args"`
	Result json.RawMessage `json:"result"`
	// Owed says that it was in doubt, did not happen, and has been neither made again nor dropped.
	Owed bool `json:"owed"`
	// Presumed says that an attempt was taken for lost without proof, so that it may have happened twice.
	Presumed bool `json:"presumed"`
	Settled  bool `json:"settled"`
	// Headline is one sentence for a person on how it stands.
	Headline string `json:"headline"`
	// Concern says why it may need a person, if it may.
	Concern string `json:"concern"`
}

// Filter narrows [Guard.List]. The zero value lists every write of every scope.
type Filter struct {
	Scope, Server, Tool string
	States              []string
	Open                bool
	// Flagged lists those that are duplicated, contradicted, presumed, owed, applied in part or released by the agent.
	Flagged bool
}

// Decision is a person's word on an unknown write.
type Decision struct {
	// Outcome is "applied", "not-applied", or for a batch "partly".
	Outcome string
	// Items has the positions of the items of a batch that were applied.
	Items []int
	// Attempt is the write's Attempts as the person saw it. Unless it is 0, a newer attempt has the decision refused.
	Attempt int
	// Force says "not-applied" though the write may still land.
	Force bool
	Note  string
}

// Word is what a service has said of a write, which it names by Key or by Marker.
type Word struct {
	Key, Marker string
	// Outcome is "applied" by default. Say "not-applied" only if that is final.
	Outcome string
	// Result is for a retry to get.
	Result any
	// Record is the service's id of what it made, and not of the event. Two for one write show a duplicate.
	Record string
}

// Certificate says how a scope stands.
type Certificate struct {
	Scope string `json:"scope"`
	// Verdict is "complete", "stopped-safely" or "unresolved", and Reasons says why.
	Verdict string   `json:"verdict"`
	Reasons []string `json:"reasons"`
	// Notice is what the agent must own up to before it ends its run, if anything.
	Notice  string  `json:"notice"`
	Unknown []Write `json:"unknown"`
	// Owed has the obligations of the task that are not met.
	Owed []string `json:"owed"`
}

// withoutEmpty drops the members that were not given, which an earlier guard may not know.
func withoutEmpty(members object) object {
	maps.DeleteFunc(members, func(_ string, value any) bool { return value == nil || reflect.ValueOf(value).IsZero() })
	return members
}

func signed(ctx context.Context, members object) object {
	members["by"], _ = factsOf(ctx)["actor"].(string)
	return members
}

func (t *Toolbox) review(ctx context.Context, command any, run runner) (*Answer, error) {
	text, err := encode(command)
	if err != nil {
		return nil, fmt.Errorf("the command has no JSON form: %w", err)
	}
	driver := t.newDriver(ctx, run)
	return driver.drive(guest.Run(driver.id, text))
}

// Review runs any command of wit/guard.wit, such as {"command": "policy"}, and decodes its details unless details is nil.
// A command that is not carried out gives a [*CommandError].
func (t *Toolbox) Review(ctx context.Context, command, details any) error {
	return t.reviewWith(ctx, t.run, command, details)
}

func (t *Toolbox) reviewWith(ctx context.Context, run runner, command, details any) error {
	answer, err := t.review(ctx, command, run)
	switch {
	case err != nil:
		return err
	case answer.failure != nil:
		return &CommandError{answer.Code, answer.failure.Error()}
	case tooNew.MatchString(answer.Notice) && answer.Code == "invalid":
		const advice = "this component is too old for that; seal its policy again with this release"
		return &CommandError{answer.Code, advice + " (" + answer.Notice + ")"}
	case answer.Code != "ok":
		return &CommandError{answer.Code, answer.Notice}
	case details != nil:
		return decode(answer.details, details)
	}
	return nil
}

func named(command string, members object) object {
	members["command"] = command
	return withoutEmpty(members)
}

func (t *Toolbox) command(ctx context.Context, name string, members object, details any) error {
	return t.Review(ctx, named(name, members), details)
}

func (t *Toolbox) write(ctx context.Context, name string, members object) (write Write, err error) {
	err = t.command(ctx, name, members, &write)
	return write, err
}

func hasCode(err error, codes ...string) bool {
	refused, ok := errors.AsType[*CommandError](err)
	return ok && slices.Contains(codes, refused.Code)
}

// List gives writes in no useful order.
func (g *Guard) List(ctx context.Context, filter Filter) (writes []Write, err error) {
	for after := ""; ; {
		var page struct {
			Writes []Write
			Next   string
		}
		if err := g.command(ctx, "list", object{
			"scope": filter.Scope, "server": filter.Server, "tool": filter.Tool, "states": filter.States,
			"open": filter.Open, "flagged": filter.Flagged, "after": after,
		}, &page); err != nil {
			return nil, err
		}
		if writes, after = append(writes, page.Writes...), page.Next; after == "" {
			return writes, nil
		}
	}
}

// Show gives a write with its arguments and its result.
func (g *Guard) Show(ctx context.Context, id string) (Write, error) {
	return g.write(ctx, "show", object{"id": id})
}

// Resolve settles an unknown write on a person's word.
func (g *Guard) Resolve(ctx context.Context, id string, d Decision) (Write, error) {
	members := object{"id": id, "outcome": d.Outcome, "items": d.Items, "attempt": d.Attempt, "force": d.Force, "note": d.Note}
	return g.write(ctx, "resolve", signed(ctx, members))
}

// Drop says that an owed write, which did not happen, is no longer wanted.
func (g *Guard) Drop(ctx context.Context, id string) (Write, error) {
	return g.write(ctx, "drop", signed(ctx, object{"id": id}))
}

// Approve lets a write that waits for a person go. Then make its call again.
func (g *Guard) Approve(ctx context.Context, id string) (Write, error) {
	return g.write(ctx, "approve", signed(ctx, object{"id": id}))
}

// Reject turns down a write that waits for a person.
func (g *Guard) Reject(ctx context.Context, id string) (Write, error) {
	return g.write(ctx, "reject", signed(ctx, object{"id": id}))
}

// Confirm says that a held call is another action than the earlier one. Then make it again.
func (g *Guard) Confirm(ctx context.Context, hold string) error {
	return g.command(ctx, "confirm", signed(ctx, object{"id": hold}), nil)
}

// Halt stops the writes of a scope, or with an empty one those of the whole ledger.
func (g *Guard) Halt(ctx context.Context, scope string) error {
	return g.command(ctx, "halt", signed(ctx, object{"scope": scope}), nil)
}

// Lift takes back that halt.
func (g *Guard) Lift(ctx context.Context, scope string) error {
	return g.command(ctx, "halt", signed(ctx, object{"scope": scope, "lift": true}), nil)
}

// Begin gives the context's scope its task, which is TOML.
func (g *Guard) Begin(ctx context.Context, task Source) error {
	document, err := task.document(defaultMaxPolicyBytes)
	if err != nil {
		return err
	}
	return g.command(ctx, "begin", object{"scope": scopeOf(ctx), "task": object{"name": document.Name, "text": document.Text}}, nil)
}

// Certify says how the context's scope stands. Before a run ends, show the certificate's notice if it has one.
func (g *Guard) Certify(ctx context.Context) (certificate Certificate, err error) {
	err = g.command(ctx, "certify", object{"scope": scopeOf(ctx)}, &certificate)
	return certificate, err
}

// Hear settles a write on the service's own word, which you must verify first. If no write needs the news, the error has
// the code "not-found". The context's tenant and scope, if it has them, narrow the search.
func (g *Guard) Hear(ctx context.Context, word Word) (Write, error) {
	members := object{"key": word.Key, "marker": word.Marker, "outcome": word.Outcome, "record": word.Record}
	members["tenant"], members["scope"] = factsOf(ctx)["tenant"], givenScope(ctx)
	if word.Result != nil {
		// By its address, since a result of 0 or false was given too.
		members["result"] = &word.Result
	}
	return g.write(ctx, "hear", signed(ctx, members))
}

// Settlement waits until a write is settled or known to be applied in part, by whoever and in whichever process.
// Then make its call again. It outlasts a ledger that is down, so give the context a deadline.
func (g *Guard) Settlement(ctx context.Context, id string) (Write, error) {
	ctx, stop := g.untilClosed(ctx)
	defer stop()
	for wasDown := false; ; {
		var seen struct {
			Write
			PeekAt int64 `json:"peek_at"`
		}
		err := g.command(ctx, "peek", object{"id": id}, &seen)
		pause := g.engine.Until(seen.PeekAt)
		switch {
		case hasCode(err, "ledger-error"):
			if pause = time.Second; !wasDown {
				g.warn("still waiting for write "+id, err)
			}
		case err != nil || seen.Settled || seen.State == "partial":
			return seen.Write, err
		}
		if wasDown = err != nil; !sleep(ctx, pause) {
			return seen.Write, context.Cause(ctx)
		}
	}
}

// Reconcile runs a write's read-back with these tools. It sends no write.
func (t *Toolbox) Reconcile(ctx context.Context, id string) (Write, error) {
	return t.write(ctx, "reconcile", signed(ctx, object{"id": id}))
}

// Undo sends the undo of an applied write with these tools. The error is the answer's [Answer.Failure], if there is one.
func (t *Toolbox) Undo(ctx context.Context, id string) (*Answer, error) {
	catalog, err := t.tools(ctx)
	if err != nil {
		return nil, err
	}
	members := object{"id": id, "definitions": slices.Collect(maps.Values(catalog.tools)), "drops": t.drops()}
	answer, err := t.review(ctx, named("undo", signed(ctx, members)), t.run)
	if err != nil {
		return nil, err
	}
	t.conclude(answer)
	return answer, answer.Failure()
}
