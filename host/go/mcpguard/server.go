package mcpguard

// Sends one request, and tells what came of it.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"onceguard.invalid/onceguard"
)

const rejectedByTransport = -32005

type (
	callerKey  struct{}
	madeUpKey  struct{}
	listingKey struct{}
)

// caller is the agent's own call, and the way down for it.
type caller struct {
	next   mcp.MethodHandler
	params mcp.CallToolParams
}

// madeUp is a request of the guard's. It starts at CallTool, which adds what the protocol's version needs, and so it
// passes the middleware above ours. If that retries, it gets the first response again.
type madeUp struct {
	once   sync.Once
	result mcp.Result
	err    error
}

func (m *madeUp) sendOnce(ctx context.Context, next mcp.MethodHandler, request mcp.Request) (mcp.Result, error) {
	// A handler that the server calls back may make calls of its own, which are to be guarded.
	m.once.Do(func() { m.result, m.err = next(context.WithValue(ctx, madeUpKey{}, nil), callTool, request) })
	return m.result, m.err
}

type server struct {
	session  *mcp.ClientSession
	toolbox  *onceguard.Toolbox
	isClosed atomic.Bool
	// By the tool's name, as last listed.
	outputSchemas sync.Map
}

func (s *server) list(ctx context.Context) (definitions []onceguard.Definition, _ error) {
	if s.isClosed.Load() {
		return nil, mcp.ErrConnectionClosed
	}
	for tool, err := range s.session.Tools(context.WithValue(ctx, listingKey{}, true), nil) {
		if err != nil {
			return nil, err
		}
		definition := onceguard.Definition{
			Name: tool.Name, Description: tool.Description, InputSchema: tool.InputSchema, OutputSchema: tool.OutputSchema, Meta: tool.Meta,
		}
		if tool.Annotations != nil {
			definition.Annotations = tool.Annotations
		}
		definitions = append(definitions, definition)
		s.outputSchemas.Store(tool.Name, tool.OutputSchema)
	}
	return definitions, nil
}

func (s *server) run(ctx context.Context, request *onceguard.Request) (onceguard.Result, error) {
	if s.isClosed.Load() {
		return onceguard.Result{}, &clientError{mcp.ErrConnectionClosed, onceguard.ErrNotSent}
	}
	result, err := s.send(ctx, request)
	if err == nil {
		return onceguard.Result{Value: result, Suspended: result.NeedsInput(), Lossy: mayHaveLostDigits(result.StructuredContent)}, nil
	}
	if response := responseIn(err); response != nil {
		return onceguard.Result{}, &clientError{err, &onceguard.ToolError{Type: "jsonrpc", Code: response.Code, Message: response.Message}}
	}
	return onceguard.Result{}, &clientError{err, onceguard.ErrNoAnswer}
}

// The SDK ends every call that is out with this "invalid request" when it is the server's message that it cannot read.
var _, errUnreadable = jsonrpc.DecodeMessage([]byte(`{"jsonrpc":"2.0"}`))

// responseIn gives the server's error response, if that is what an error is. The SDK uses the same type for failures of
// its own, whose codes must not be taken to say that the tool never ran.
func responseIn(err error) *jsonrpc.Error {
	cause := errors.Unwrap(err)
	// A response that came with an HTTP error status stands before the SDK's own note of that.
	if pair, ok := cause.(interface{ Unwrap() []error }); ok && len(pair.Unwrap()) == 2 {
		if note, ok := pair.Unwrap()[1].(*jsonrpc.Error); ok && note.Code == rejectedByTransport {
			cause = pair.Unwrap()[0]
		}
	}
	if response, ok := cause.(*jsonrpc.Error); ok && cause != errUnreadable {
		return response
	}
	return nil
}

func (s *server) send(ctx context.Context, request *onceguard.Request) (*mcp.CallToolResult, error) {
	from, _ := ctx.Value(callerKey{}).(*caller)
	params, meta := mcp.CallToolParams{}, mcp.Meta{}
	if from != nil {
		// A request that is made up keeps whatever in the caller's `_meta` tells the server who is asking.
		maps.Copy(meta, from.params.Meta)
	}
	isCallers := from != nil && request.ForAgent
	if isCallers {
		params = from.params
	} else {
		for _, name := range append([]string{"progressToken", "io.modelcontextprotocol/related-task"}, callIDs...) {
			delete(meta, name)
		}
	}
	maps.Copy(meta, request.Meta)
	params.Name, params.Arguments, params.Meta = request.Tool, request.Args, meta
	if !isCallers {
		return s.session.CallTool(context.WithValue(ctx, madeUpKey{}, new(madeUp)), &params)
	}
	result, err := from.next(ctx, callTool, &mcp.ClientRequest[*mcp.CallToolParams]{Session: s.session, Params: &params})
	if result, ok := result.(*mcp.CallToolResult); ok || err != nil {
		return result, err
	}
	return nil, fmt.Errorf("`tools/call` gave a %T", result)
}

// clientError is the SDK's own error, and what it means to the guard.
type clientError struct{ own, meaning error }

func (e *clientError) Error() string {
	if response, ok := e.meaning.(*onceguard.ToolError); ok {
		return response.Message
	}
	return e.own.Error()
}

func (e *clientError) Unwrap() []error { return []error{e.meaning, e.own} }

// mayHaveLostDigits is needed because the SDK reads each number of structured content as a float64.
func mayHaveLostDigits(value any) bool {
	switch value := value.(type) {
	case float64:
		return math.Abs(value) >= 1<<53
	case []any:
		return slices.ContainsFunc(value, mayHaveLostDigits)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), mayHaveLostDigits)
	}
	return false
}
