package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

const ledgerInterface = "onceguard:guard/ledger@0.1.0"

// Instance runs one hook at a time, and must be closed after an error. The end of a context stops the guest.
type Instance struct {
	module      api.Module
	functions   map[string]api.Function
	limitBytes  int64
	imports     Imports
	guestMemory memory
}

type instanceKey struct{}

func (c *Component) Instantiate(ctx context.Context) (*Instance, error) {
	module, err := c.runtime.InstantiateModule(ctx, c.compiled, wazero.NewModuleConfig().WithName("").WithStartFunctions())
	if err != nil {
		return nil, firstLine(err)
	}
	instance := &Instance{module: module, functions: map[string]api.Function{}, limitBytes: c.MemoryBytes}
	instance.guestMemory = memory{linear: module.ExportedMemory("memory"), realloc: module.ExportedFunction(realloc)}
	if instance.guestMemory.linear == nil {
		instance.Close()
		return nil, errors.New("it exports no memory")
	}
	return instance, nil
}

func (i *Instance) Close() { _ = i.module.Close(context.Background()) }

func (i *Instance) MemoryBytes() int64 {
	pages, _ := i.guestMemory.linear.Grow(0)
	return int64(pages) * pageBytes
}

// Configure gives the guard's settings, or if it refuses, its diagnostics.
func (i *Instance) Configure(ctx context.Context, imports Imports, policies []Document, options string) (answer string, refused bool, err error) {
	err = i.enter(ctx, imports, func(m memory) {
		list := m.lowerPairs(len(policies), func(at int) (string, string) { return policies[at].Name, policies[at].Text })
		i.call(configure, []any{list, uint32(len(policies)), options}, func(at uint32) {
			refused, answer = m.flag(at), m.stringAt(at+4)
		})
	})
	return answer, refused, err
}

// Run gives the hook's step. `finish` has none.
func (i *Instance) Run(ctx context.Context, imports Imports, hook Hook, now int64) (step Step, err error) {
	err = i.enter(ctx, imports, func(m memory) {
		i.call(hook.export, append(slices.Clip(hook.args), now), func(at uint32) {
			if step = m.step(at); step.Kind == Pass && hook.export != beforeCall {
				Trap(errors.New("only `before-call` may answer `pass`"))
			}
		})
	})
	return step, err
}

func (i *Instance) enter(ctx context.Context, imports Imports, work func(memory)) (err error) {
	i.imports, i.guestMemory.ctx = imports, context.WithValue(ctx, instanceKey{}, i)
	defer func() {
		i.imports, i.guestMemory.ctx = nil, nil
		switch thrown := recover().(type) {
		case nil:
		case trap:
			// A guest that is refused more memory can only trap, so the sizes are the one sign of that.
			err = fmt.Errorf("%w (with %d MiB of memory, of at most %d)", firstLine(thrown), i.MemoryBytes()>>20, i.limitBytes>>20)
		default:
			panic(thrown)
		}
	}()
	work(i.guestMemory)
	return nil
}

// call has lift read the result, if there is one, before the guest frees it.
func (i *Instance) call(export string, args []any, lift func(at uint32)) {
	var flat []uint64
	for _, arg := range args {
		switch arg := arg.(type) {
		case string:
			start, length := i.guestMemory.lower(arg)
			flat = append(flat, uint64(start), uint64(length))
		case uint32:
			flat = append(flat, uint64(arg))
		case int64:
			flat = append(flat, uint64(arg))
		case bool:
			if flat = append(flat, 0); arg {
				flat[len(flat)-1] = 1
			}
		}
	}
	results := i.callIfExported(export, flat)
	if export == finish {
		return
	}
	if len(results) != 1 {
		Trap(fmt.Errorf("`%s` gave no result", export))
	}
	lift(uint32(results[0]))
	i.callIfExported("cabi_post_"+export, results)
}

func (i *Instance) callIfExported(name string, flat []uint64) []uint64 {
	function, known := i.functions[name]
	if !known {
		function = i.module.ExportedFunction(name)
		i.functions[name] = function
	}
	if function == nil {
		return nil
	}
	results, err := function.Call(i.guestMemory.ctx, flat...)
	if err != nil {
		Trap(err)
	}
	return results
}

// firstLine leaves out wazero's stack trace.
func firstLine(err error) error {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return errors.New(strings.TrimSuffix(line, " (recovered by wazero)"))
}

func defineLedger(runtime wazero.Runtime) error {
	builder := runtime.NewHostModuleBuilder(ledgerInterface)
	define := func(name string, arity int, body func(imports Imports, m memory, args []uint32)) {
		call := func(ctx context.Context, stack []uint64) {
			instance, ok := ctx.Value(instanceKey{}).(*Instance)
			if !ok {
				Trap(errors.New("it used the ledger outside a hook"))
			}
			args := make([]uint32, arity)
			for at := range args {
				args[at] = uint32(stack[at])
			}
			body(instance.imports, instance.guestMemory, args)
		}
		types := slices.Repeat([]api.ValueType{api.ValueTypeI32}, arity)
		builder.NewFunctionBuilder().WithGoFunction(api.GoFunc(call), types, nil).Export(name)
	}
	optional := func(m memory, args []uint32) *string {
		if args[0] == 0 {
			return nil
		}
		return new(m.text(args[1], args[2]))
	}
	define("get", 3, func(imports Imports, m memory, args []uint32) {
		value, answer := imports.Get(m.text(args[0], args[1])), args[2]
		m.view(answer, 1)[0] = 0
		if value != nil {
			m.view(answer, 1)[0] = 1
			m.storeString(answer+4, *value)
		}
	})
	define("scan", 7, func(imports Imports, m memory, args []uint32) {
		rows := imports.Scan(m.text(args[0], args[1]), optional(m, args[2:]), args[5])
		list := m.lowerPairs(len(rows), func(at int) (string, string) { return rows[at].Key, rows[at].Value })
		m.storeSpan(args[6], list, uint32(len(rows)))
	})
	define("put", 5, func(imports Imports, m memory, args []uint32) {
		imports.Put(m.text(args[0], args[1]), optional(m, args[2:]))
	})
	define("log", 2, func(imports Imports, m memory, args []uint32) { imports.Log(m.text(args[0], args[1])) })
	define("require-flush", 0, func(imports Imports, _ memory, _ []uint32) { imports.RequireFlush() })
	_, err := builder.Instantiate(context.Background())
	return err
}
