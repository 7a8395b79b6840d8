// Package onceguard stands between an agent and its tools, so that each intended write happens once.
//
// Every decision is made by the guard's WebAssembly component. This package runs it, keeps its ledger, and does what it
// says. [Open] a guard on a ledger from the package sqlite or postgres, and wrap each function with [Tool].
package onceguard

import (
	"cmp"
	"context"
	"crypto/ed25519"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"onceguard.invalid/onceguard/internal/engine"
	"onceguard.invalid/onceguard/internal/files"
	"onceguard.invalid/onceguard/internal/guest"
	"onceguard.invalid/onceguard/internal/ledger"
	"onceguard.invalid/onceguard/internal/signing"
)

//go:embed guard.wasm
var builtIn []byte

const (
	defaultHookTimeout    = 10 * time.Second
	defaultMaxMemoryBytes = 2 << 30
	defaultMaxPolicyBytes = 1 << 20
	maxComponentBytes     = 64 << 20
	maxKeyBytes           = 64 << 10
	// How long Close waits for the requests that are still out.
	closingGrace = 2 * time.Second
)

// Ledger is what sqlite.Open, postgres.Open and postgres.New give.
type Ledger interface{ ledger.Ledger }

// Options says what a guard runs. Only Ledger is required.
type Options struct {
	Ledger Ledger
	// Policies come most authoritative first.
	Policies []Source
	// Component is an organisation's sealed component, to run instead of the built-in one.
	Component Source
	// Trust lists public keys. Unless it is nil, Component runs only if one of them signed it.
	Trust []Source
	// Server is part of the identity of each write of a [Tool], for tools of one name on several services.
	Server string
	// Shadow sends every call as it came, and logs what would have been done.
	Shadow bool
	// Repeat, if it is "auto", holds the repeat of a delivered write when doing it twice makes two of something.
	Repeat string
	// Learn tries reads in the background after a write has succeeded, to learn how to find one whose answer is lost.
	Learn bool
	// Logger hears of failures and notices that no caller can. The default is slog's.
	Logger *slog.Logger
	// Cache is the folder for compiled code, or "off". The default is that of the `onceguard` command.
	Cache string
	// HookTimeout bounds one hook, which gets as much again for each MiB of its input. The default is ten seconds.
	HookTimeout time.Duration
	// MaxMemoryBytes bounds one instance of the component. The default is 2 GiB.
	MaxMemoryBytes int64
	// These are the options of `configure` in wit/guard.wit. Zero leaves the default.
	MaxMessageBytes, MaxDepth, MaxPolicyBytes, MaxResultBytes int
}

// Guard is safe for concurrent use. Its own [Toolbox] holds the functions that are given to [Tool].
type Guard struct {
	*Toolbox
	setup   engine.Setup
	options configuration
	learns  bool
	logger  *slog.Logger

	// closing ends whatever runs in the background.
	closing context.Context
	close   context.CancelFunc
	// pending counts the requests and commands that the ledger has yet to hear the end of.
	pending sync.WaitGroup

	mutex     sync.Mutex
	engines   map[string]*engine.Engine
	functions map[string]function
}

type configuration struct {
	Ledger          string `json:"ledger,omitempty"`
	ToolSuffix      string `json:"tool-suffix,omitempty"`
	Shadow          bool   `json:"shadow,omitempty"`
	Repeat          string `json:"repeat,omitempty"`
	MaxMessageBytes int    `json:"max-message-bytes,omitempty"`
	MaxDepth        int    `json:"max-depth,omitempty"`
	MaxPolicyBytes  int    `json:"max-policy-bytes,omitempty"`
	MaxResultBytes  int    `json:"max-result-bytes,omitempty"`
}

// Open compiles and configures a guard. A policy or an option that the guard refuses gives a [*PolicyError].
func Open(options Options) (*Guard, error) {
	if options.Ledger == nil {
		return nil, errors.New("a guard needs a ledger; open one with the package `sqlite` or `postgres`")
	}
	if options.HookTimeout < 0 || options.MaxMemoryBytes < 0 || options.MaxPolicyBytes < 0 {
		return nil, errors.New("a limit cannot be negative")
	}
	options.Logger = cmp.Or(options.Logger, slog.Default())
	g := &Guard{
		setup: engine.Setup{Ledger: options.Ledger, HookTimeout: cmp.Or(options.HookTimeout, defaultHookTimeout)},
		options: configuration{
			Ledger: options.Ledger.Location(), Shadow: options.Shadow, Repeat: options.Repeat,
			MaxMessageBytes: options.MaxMessageBytes, MaxDepth: options.MaxDepth,
			MaxPolicyBytes: options.MaxPolicyBytes, MaxResultBytes: options.MaxResultBytes,
		},
		// In shadow the guard makes no request of its own.
		learns:    options.Learn && !options.Shadow,
		logger:    options.Logger,
		engines:   map[string]*engine.Engine{},
		functions: map[string]function{},
	}
	g.closing, g.close = context.WithCancel(context.Background())
	for _, source := range options.Policies {
		policy, err := source.document(cmp.Or(options.MaxPolicyBytes, defaultMaxPolicyBytes))
		if err != nil {
			return nil, err
		}
		g.setup.Policies = append(g.setup.Policies, policy)
	}
	component, revision, err := load(options)
	if err != nil {
		return nil, err
	}
	g.setup.Component = component
	if g.Toolbox, err = g.NewToolbox(Server{Name: options.Server, List: g.listFunctions, Run: g.runFunction}); err != nil {
		return nil, err
	}
	// Only now, or a revision that cannot run would shut out the last one that could.
	if revision != "" {
		if err := files.Create(revision); err != nil {
			g.Close()
			return nil, fmt.Errorf("cannot record the component's revision: %w", err)
		}
	}
	return g, nil
}

// load checks the very bytes that it compiles, and gives the file that will record their revision if they are signed.
func load(options Options) (compiled *guest.Component, revision string, err error) {
	var trusted []ed25519.PublicKey
	for _, source := range options.Trust {
		pem, err := source.document(maxKeyBytes)
		if err != nil {
			return nil, "", err
		}
		key, err := signing.ParseKey(pem.Text)
		if err != nil {
			return nil, "", source.unreadable(err)
		}
		trusted = append(trusted, key)
	}
	component, name := builtIn, "the built-in component"
	if source := options.Component; source.isSet {
		if component, err = source.read(maxComponentBytes); err != nil {
			return nil, "", err
		}
		name = "`" + source.name + "`"
	}
	if options.Trust != nil {
		revision, err = signing.Check(component, trusted)
	}
	if err == nil {
		cache := cmp.Or(options.Cache, files.CacheFolder())
		if cache == "off" {
			cache = ""
		}
		compiled, err = guest.Compile(component, cmp.Or(options.MaxMemoryBytes, defaultMaxMemoryBytes), cache)
		if err == nil && cache != "" && !compiled.IsCached {
			options.Logger.Warn("onceguard: the cache of compiled code could not be used, which slows the start; "+
				"it must be a folder that this user alone can write to", "folder", cache)
		}
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot use %s: %w", name, err)
	}
	return compiled, revision, nil
}

// engineFor gives the engine whose own tool has this suffix.
func (g *Guard) engineFor(suffix string) (*engine.Engine, error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.closing.Err() != nil {
		return nil, engine.ErrClosed
	}
	if known := g.engines[suffix]; known != nil {
		return known, nil
	}
	setup, options := g.setup, g.options
	options.ToolSuffix = suffix
	setup.Options = mustEncode(options)
	made, err := engine.New(setup)
	if refusal, ok := errors.AsType[engine.Refusal](err); ok {
		refused := new(PolicyError)
		if json.Unmarshal([]byte(refusal), refused) == nil {
			return nil, refused
		}
	}
	if err == nil {
		g.engines[suffix] = made
	}
	return made, err
}

// spawn runs work in the background, where Close gives it time to end.
func (g *Guard) spawn(work func()) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.closing.Err() == nil {
		g.pending.Go(work)
	} else {
		go work()
	}
}

// untilClosed gives a context that also ends when the guard is closed.
func (g *Guard) untilClosed(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(g.closing, func() { cancel(engine.ErrClosed) })
	return ctx, func() { stop(); cancel(nil) }
}

func (g *Guard) warn(what string, cause error) { g.logger.Warn("onceguard: "+what, "error", cause) }

// Close stops the work in the background, and waits up to two seconds to record the results that are still out.
// Later calls fail. It leaves the ledger open.
func (g *Guard) Close() {
	g.mutex.Lock()
	g.close()
	g.mutex.Unlock()
	ended := make(chan struct{})
	go func() { g.pending.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(closingGrace):
	}
	// No engine is added once the guard is closing.
	for _, each := range g.engines {
		each.Close()
	}
}
