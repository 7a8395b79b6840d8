package onceguard

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"onceguard.invalid/onceguard/internal/engine"
	"onceguard.invalid/onceguard/internal/guest"
)

// Definition is a tool as MCP lists it. Only Name is required, and the rest helps the guard to tell what the tool does.
type Definition struct {
	Name         string `json:"name"`
	Description  string `json:"description,omitempty"`
	InputSchema  any    `json:"inputSchema,omitempty"`
	OutputSchema any    `json:"outputSchema,omitempty"`
	// Annotations holds hints such as `readOnlyHint`.
	Annotations any `json:"annotations,omitempty"`
	// Meta is where a server publishes a contract.
	Meta map[string]any `json:"_meta,omitempty"`
}

// Server is what an adapter gives the guard: a set of tools, under one caller's credentials.
type Server struct {
	// Name is part of each write's identity.
	Name string
	// List is called when its answer is first needed, and again after [Toolbox.Refresh].
	List func(context.Context) ([]Definition, error)
	// Run runs a request once. Nothing below it may retry.
	Run func(context.Context, *Request) (Result, error)
	// MCP says that requests go to an MCP server. They then carry `_meta` and no headers, a server that the guard knows
	// gets its pack, and the guard's own tool is named apart from those of other servers.
	MCP bool
}

// Request is the agent's own call, or a read-back, resend or undo that the guard made up.
type Request struct {
	ForAgent bool
	Tool     string
	Args     json.RawMessage
	// Meta is to be merged over the caller's own `_meta`.
	Meta map[string]any

	server     string
	envelope   envelope
	onKeyTaken func()
}

type envelope struct {
	Key     string            `json:"key"`
	Headers map[string]string `json:"headers"`
	Meta    object            `json:"meta"`
	Purpose string            `json:"purpose"`
	Watch   *struct{}         `json:"watch"`
}

// Result is what a request gave.
type Result struct {
	Value any
	// Lossy says that Value has lost something on its way, such as digits. It is then never replayed.
	Lossy bool
	// Suspended says that the tool stopped for input, and that another call will continue this one.
	Suspended bool
}

// Call is one call that a model or a program has made.
type Call struct {
	Tool string
	// Args is anything whose JSON form is an object. Give a model's text as a json.RawMessage.
	Args any
	// ID names one decision of the model: the same on a replay, and never reused. When in doubt, give none.
	ID string
	// Meta is the `_meta` that came with the call. A key in it is kept.
	Meta map[string]any
	// Continues is the Ticket of the suspended call that this one continues.
	Continues string
}

// Toolbox is one server's tools behind a guard. It is safe for concurrent use.
type Toolbox struct {
	guard  *Guard
	engine *engine.Engine
	server Server
	own    []Definition
	// Wakes the reader in the background, if there is one.
	sweepSoon chan struct{}

	catalog   atomic.Pointer[catalog]
	refreshes atomic.Uint64
	surveying sync.Mutex
}

type catalog struct {
	// The number of refreshes before it was listed.
	version uint64
	text    string
	tools   map[string]Definition
	pack    string
	offers  map[string]json.RawMessage
}

// NewToolbox is the base on which an adapter is written.
func (g *Guard) NewToolbox(server Server) (*Toolbox, error) {
	if server.List == nil || server.Run == nil || !utf8.ValidString(server.Name) {
		return nil, errors.New("a server needs List, Run and a name in UTF-8")
	}
	suffix := ""
	if digest := sha256.Sum256([]byte(server.Name)); server.MCP {
		suffix = fmt.Sprintf("%x", digest[:3])
	}
	engine, err := g.engineFor(suffix)
	if err != nil {
		return nil, err
	}
	t := &Toolbox{guard: g, engine: engine, server: server, sweepSoon: make(chan struct{}, 1)}
	t.own = t.OwnTools()
	return t, nil
}

// OwnTools gives the guard's own tools, to offer the model. Their calls go to [Toolbox.Call] like any other.
func (t *Toolbox) OwnTools() (tools []Definition) {
	_ = decode(string(t.engine.Settings.Tools), &tools)
	return tools
}

func (t *Toolbox) isOwn(tool string) bool {
	return slices.ContainsFunc(t.own, func(own Definition) bool { return own.Name == tool })
}

// Refresh says that the server's tools may have changed.
func (t *Toolbox) Refresh() { t.refreshes.Add(1) }

// tools gives the last list that it had, with the error, if the server's tools cannot be listed.
func (t *Toolbox) tools(ctx context.Context) (*catalog, error) {
	known, version := t.catalog.Load(), t.refreshes.Load()
	if known != nil && known.version == version {
		return known, nil
	}
	definitions, err := t.server.List(ctx)
	definitions = slices.DeleteFunc(slices.Clone(definitions), func(each Definition) bool { return t.isOwn(each.Name) })
	t.surveying.Lock()
	defer t.surveying.Unlock()
	listed := catalog{}
	if known = t.catalog.Load(); known != nil {
		listed = *known
	}
	if err == nil {
		err = t.survey(context.WithoutCancel(ctx), &listed, definitions)
	}
	if listed.version = version; err == nil {
		t.catalog.Store(&listed)
	}
	return &listed, err
}

// survey asks for the pack and the published or learnable contracts of a list of tools, unless it is the same as before.
func (t *Toolbox) survey(ctx context.Context, into *catalog, definitions []Definition) error {
	text, err := encode(definitions)
	if err != nil || text == into.text {
		return err
	}
	*into = catalog{text: text, tools: map[string]Definition{}}
	isWanted := t.guard.learns
	for _, each := range definitions {
		into.tools[each.Name] = each
		isWanted = isWanted || each.Meta["onceguard/contract"] != nil
	}
	if t.server.MCP && len(definitions) > 0 {
		var known struct{ Pack, Packs string }
		if err := t.command(ctx, "recognise", object{"tools": slices.Sorted(maps.Keys(into.tools))}, &known); err != nil {
			return err
		}
		if into.pack = known.Pack; known.Packs != "" {
			into.pack = known.Packs
		}
	}
	if !isWanted || len(definitions) == 0 {
		return nil
	}
	var found struct {
		Offers   map[string]json.RawMessage
		Warnings []Diagnostic
	}
	asked := object{"server": t.server.Name, "definitions": definitions, "pack": into.pack, "learn": t.guard.learns}
	if err := t.command(ctx, "survey", asked, &found); err != nil {
		t.guard.warn("going on without published or learned contracts", err)
	}
	for _, warning := range found.Warnings {
		t.guard.logger.Warn("onceguard: " + warning.String())
	}
	into.offers = found.Offers
	return nil
}

// A function is given headers to pass on, which it may ignore. An MCP transport may have no headers at all.
func (t *Toolbox) drops() []string {
	if t.server.MCP {
		return []string{"headers"}
	}
	return []string{"meta", "unread-headers"}
}

// Call guards one call by its tool's name, as an agent's loop makes it. Show the model the answer's Text.
//
// The error is that of the context, or says that the call has no JSON form. After a cancellation, a request that is
// out is still listened to, and the same call again is a retry.
func (t *Toolbox) Call(ctx context.Context, call Call) (*Answer, error) {
	answer, err := t.call(ctx, call)
	if err != nil || !t.engine.Settings.LabelSources || !answer.isFromTool() || t.isOwn(call.Tool) {
		return answer, err
	}
	var label struct {
		Open, Close string
		Escapes     [][2]string
	}
	source := object{"server": t.server.Name, "tool": call.Tool, "call_id": call.ID}
	if err := t.command(context.WithoutCancel(ctx), "label", source, &label); err != nil {
		t.guard.warn("a result was handed over with no label", err)
		return answer, nil
	}
	var pairs []string
	for _, pair := range label.Escapes {
		pairs = append(pairs, pair[:]...)
	}
	answer.Label = &Label{label.Open, label.Close, strings.NewReplacer(pairs...)}
	return answer, nil
}

func (t *Toolbox) call(ctx context.Context, call Call) (*Answer, error) {
	args, err := encode(call.Args)
	if err != nil {
		return nil, fmt.Errorf("the arguments of `%s` have no JSON form: %w", call.Tool, err)
	}
	if args == "null" {
		args = "{}"
	}
	catalog, err := t.tools(ctx)
	if err != nil && ctx.Err() == nil {
		t.guard.warn("the tools could not be listed", err)
	}
	facts, err := encode(t.factsOf(ctx, call, catalog))
	if err != nil {
		return nil, fmt.Errorf("the context of `%s` has no JSON form: %w", call.Tool, err)
	}
	if !utf8.ValidString(scopeOf(ctx)) || !utf8.ValidString(call.ID) || !utf8.ValidString(call.Tool) {
		return nil, errors.New("a scope, a call's id and a tool's name must be UTF-8")
	}
	driver := t.newDriver(ctx, t.run)
	arrival := guest.Call{Scope: scopeOf(ctx), ID: call.ID, Server: t.server.Name, Tool: call.Tool, Args: args, Context: facts}
	if arrival.ID == "" {
		arrival.ID = driver.id
	}
	answer, err := driver.drive(guest.BeforeCall(driver.id, arrival))
	if err != nil {
		t.wakeReader()
		return nil, err
	}
	if answer == nil {
		return t.pass(ctx, &Request{ForAgent: true, Tool: call.Tool, Args: []byte(args)})
	}
	t.conclude(answer)
	if answer.marks.Learn {
		t.learn(ctx, answer.Details.Write, catalog.offers[call.Tool])
	}
	return answer, nil
}

func (t *Toolbox) conclude(answer *Answer) {
	if answer.readDetails(); answer.failure != nil {
		t.guard.warn("a hook failed, so nothing more was sent", answer.failure)
	}
	if answer.marks.SweepAt != 0 || answer.failure != nil {
		t.wakeReader()
	}
}

func (t *Toolbox) factsOf(ctx context.Context, call Call, catalog *catalog) object {
	facts := object{"drops": t.drops()}
	if definition, ok := catalog.tools[call.Tool]; ok {
		facts["definition"] = definition
	}
	if deadline, ok := ctx.Deadline(); ok && t.isOwn(call.Tool) {
		// The agent's `wait` must end while its caller is still there.
		facts["patience_ms"] = max(0, min(time.Until(deadline)*9/10, 50*time.Second).Milliseconds())
	}
	maps.Copy(facts, withoutEmpty(object{
		"meta": call.Meta, "continues": call.Continues, "mcp": t.server.MCP, "pack": catalog.pack, "offer": catalog.offers[call.Tool],
	}))
	maps.Copy(facts, factsOf(ctx))
	return facts
}

// pass runs a read as it is. It does not see the key of a write that it happens to run inside.
func (t *Toolbox) pass(ctx context.Context, request *Request) (*Answer, error) {
	answer := &Answer{Code: "pass"}
	// The guard never sees this result, so it is kept from being encoded.
	var result Result
	run := func(ctx context.Context, request *Request) (_ Result, err error) {
		result, err = t.server.Run(ctx, request)
		return Result{}, err
	}
	if runTool(ctx, run, request, answer.takeOwn); answer.Err == nil {
		answer.Value = result.Value
	}
	t.guard.warnOfPanic(request.Tool, answer.Err)
	if answer.IsError = answer.Err != nil; answer.IsError && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return answer, nil
}

func (t *Toolbox) run(ctx context.Context, request *Request) (Result, error) {
	if request.server != t.server.Name {
		return Result{}, fmt.Errorf("%w: it is for the server `%s`, whose tools are not here", ErrNotSent, request.server)
	}
	return t.server.Run(ctx, request)
}
