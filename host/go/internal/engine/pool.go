package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"onceguard.invalid/onceguard/internal/guest"
)

const (
	// A WebAssembly memory never shrinks, so an instance that grew by more than this is dropped.
	maxGrowthBytes = 16 << 20
	// A hook gets its time once more for each so many bytes of its largest input.
	bytesPerTimeout = 1 << 20
)

// Settings is what `configure` answers.
type Settings struct {
	Tools         json.RawMessage `json:"tools"`
	Fallback      string          `json:"fallback"`
	MaxValueBytes int             `json:"max-value-bytes"`
	LabelSources  bool            `json:"label-sources"`
}

// Refusal is the JSON with which `configure` failed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// ErrClosed is what every hook gives after Close.
var ErrClosed = errors.New("the guard is closed")

type instance struct {
	*guest.Instance
	configuredBytes int64
}

// pool holds configured instances. Any of them can take any hook.
type pool struct {
	Setup
	// places has an element for each instance that is in use.
	places   chan struct{}
	mutex    sync.Mutex
	idle     []instance
	isClosed bool
}

func (p *pool) instantiate() (instance, Settings, error) {
	var settings Settings
	watch := startWatch(p.HookTimeout)
	defer watch.stop()
	for _, policy := range p.Policies {
		watch.allowFor(len(policy.Text))
	}
	made, err := p.Component.Instantiate(watch)
	if err != nil {
		return instance{}, settings, watch.explain(err)
	}
	noLedger := &access{watch: watch, maxBytes: p.Component.MemoryBytes, fault: ErrClosed}
	answer, refused, err := made.Configure(watch, noLedger, p.Policies, p.Options)
	switch {
	case err != nil:
		err = watch.explain(err)
	case refused:
		err = Refusal(answer)
	case json.Unmarshal([]byte(answer), &settings) != nil || settings.Fallback == "" || settings.MaxValueBytes <= 0:
		err = watch.explain(errors.New("`configure` gave a malformed answer"))
	default:
		return instance{made, made.MemoryBytes()}, settings, nil
	}
	made.Close()
	return instance{}, settings, err
}

// use lends an instance, and keeps it only if work succeeds.
func (p *pool) use(work func(*guest.Instance) error) error {
	p.places <- struct{}{}
	defer func() { <-p.places }()
	lent, err := p.take()
	if err != nil {
		return err
	}
	err = work(lent.Instance)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if err != nil || p.isClosed || lent.MemoryBytes()-lent.configuredBytes > maxGrowthBytes {
		lent.Close()
	} else {
		p.idle = append(p.idle, lent)
	}
	return err
}

func (p *pool) take() (lent instance, err error) {
	p.mutex.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		lent, p.idle[last] = p.idle[last], instance{}
		p.idle = p.idle[:last]
	} else if p.isClosed {
		err = ErrClosed
	}
	p.mutex.Unlock()
	if lent.Instance == nil && err == nil {
		lent, _, err = p.instantiate()
	}
	return lent, err
}

func (p *pool) close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, each := range p.idle {
		each.Close()
	}
	p.idle, p.isClosed = nil, true
}

// watch is a context that ends when a hook has had its time. wazero has no fuel, so the bound is on the clock.
type watch struct {
	context.Context
	timer        *time.Timer
	began        time.Time
	timeout      time.Duration
	largestBytes int
}

func startWatch(timeout time.Duration) *watch {
	ctx, cancel := context.WithCancel(context.Background())
	return &watch{Context: ctx, timer: time.AfterFunc(timeout, cancel), began: time.Now(), timeout: timeout}
}

func (w *watch) allowFor(inputBytes int) {
	if inputBytes > w.largestBytes {
		w.largestBytes = inputBytes
		w.timer.Reset(w.allowed() - time.Since(w.began))
	}
}

func (w *watch) allowed() time.Duration {
	return w.timeout + time.Duration(float64(w.timeout)*float64(w.largestBytes)/bytesPerTimeout)
}

func (w *watch) stop() { w.timer.Stop() }

func (w *watch) explain(err error) error {
	if w.Err() != nil {
		err = fmt.Errorf("it ran for more than %v", w.allowed().Round(time.Millisecond))
	}
	return fmt.Errorf("the guard failed: %w", err)
}
