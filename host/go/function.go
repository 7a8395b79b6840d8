package onceguard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// Func is a guarded function. A result that was recorded or read back is decoded from JSON, and is the zero value if
// none could be kept.
type Func[Args, Value any] func(ctx context.Context, args Args, options ...CallOption) (Value, error)

// CallOption says more about one call of a [Func].
type CallOption func(*callOptions)

type callOptions struct {
	id       string
	onNotice func(*Answer)
}

// CallID names one decision of the model: the same on a replay, and never reused. When in doubt, give none.
func CallID(id string) CallOption { return func(options *callOptions) { options.id = id } }

// OnNotice gets an answer whose notice comes with a result, or with the tool's own error. By default that is logged.
func OnNotice(hear func(*Answer)) CallOption {
	return func(options *callOptions) { options.onNotice = hear }
}

type function struct {
	definition Definition
	run        func(context.Context, json.RawMessage) (any, error)
}

// Tool guards a function, which the guard may also run as a read-back or an undo. It replaces one of the same name.
//
// Args is a struct or a map, and reaches the function by way of JSON. It needs a field for each argument in which a
// contract puts a key or a marker. A struct gives the definition its InputSchema, if that has none.
func Tool[Args, Value any](g *Guard, definition Definition, run func(context.Context, Args) (Value, error)) Func[Args, Value] {
	if definition.Name == "" || g.isOwn(definition.Name) {
		panic(fmt.Sprintf("onceguard: a tool cannot be named %q", definition.Name))
	}
	if definition.InputSchema == nil {
		definition.InputSchema = schemaOf(reflect.TypeFor[Args]())
	}
	g.mutex.Lock()
	g.functions[definition.Name] = function{definition, func(ctx context.Context, text json.RawMessage) (any, error) {
		var args Args
		reader := decoder(text)
		// A marker that was dropped in silence would make the write look absent, and it would be sent again.
		reader.DisallowUnknownFields()
		if err := reader.Decode(&args); err != nil {
			return nil, fmt.Errorf("%w: its arguments do not fit `%s`: %w", ErrNotSent, definition.Name, err)
		}
		return run(ctx, args)
	}}
	g.mutex.Unlock()
	g.Refresh()

	return func(ctx context.Context, args Args, given ...CallOption) (value Value, err error) {
		options := callOptions{onNotice: func(answer *Answer) { g.logger.WarnContext(ctx, answer.Notice) }}
		for _, option := range given {
			option(&options)
		}
		answer, err := g.call(ctx, Call{Tool: definition.Name, Args: args, ID: options.id})
		if err != nil {
			return value, err
		}
		if err = answer.Failure(); err == nil {
			value, err = valueOf[Value](answer)
		}
		// A tool's own error may wrap that of a guarded call inside it, which does not hold this notice.
		if failed, ok := errors.AsType[*CallError](err); answer.Notice != "" && (!ok || failed.Answer != answer) {
			options.onNotice(answer)
		}
		return value, err
	}
}

func schemaOf(args reflect.Type) any {
	if args.Kind() == reflect.Pointer {
		args = args.Elem()
	}
	if args.Kind() == reflect.Struct {
		if schema, err := jsonschema.ForType(args, nil); err == nil {
			return json.RawMessage(mustEncode(schema))
		}
	}
	return nil
}

func valueOf[Value any](answer *Answer) (value Value, err error) {
	if own, ok := answer.Value.(Value); ok && answer.isOwn || answer.outcome == nil {
		return own, nil
	}
	if answer.Err = decode(answer.outcome.Value, &value); answer.Err != nil {
		return *new(Value), &CallError{answer, ErrResultType}
	}
	return value, nil
}

func (g *Guard) listFunctions(context.Context) (definitions []Definition, _ error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for _, name := range slices.Sorted(maps.Keys(g.functions)) {
		definitions = append(definitions, g.functions[name].definition)
	}
	return definitions, nil
}

func (g *Guard) runFunction(ctx context.Context, request *Request) (Result, error) {
	g.mutex.Lock()
	function, ok := g.functions[request.Tool]
	g.mutex.Unlock()
	if !ok {
		return Result{}, fmt.Errorf("%w: there is no tool `%s`", ErrNotSent, request.Tool)
	}
	value, err := function.run(ctx, request.Args)
	return Result{Value: value}, err
}
