// Package mcpguard is middleware for a client of the official MCP Go SDK. It guards each `tools/call`, and adds the
// guard's own tool to `tools/list`.
package mcpguard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"onceguard.invalid/onceguard"
)

const (
	callTool     = "tools/call"
	listTools    = "tools/list"
	toolsChanged = "notifications/tools/list_changed"
	maxSuspended = 1024
)

// Where a harness puts the id of the model's decision. A JSON-RPC id names only a message.
var callIDs = []string{"claudecode/toolUseId", "callId"}

// Options may be left at zero.
type Options struct {
	// Server is part of each write's identity. By default it is the name that the server gives, so name two servers of
	// one kind apart, each with a client of its own.
	Server string
}

// Middleware is what [Install] added to a client.
type Middleware struct {
	guard   *onceguard.Guard
	options Options

	mutex    sync.Mutex
	sessions map[*mcp.ClientSession]*server
	// The ticket of each call that stopped for input, by what its continuation will look like.
	suspended map[[sha256.Size]byte]string
}

// Install guards every session of a client. Middleware that retries must be added after it, which puts it above the guard.
func Install(client *mcp.Client, guard *onceguard.Guard, options Options) *Middleware {
	m := &Middleware{
		guard: guard, options: options,
		sessions: map[*mcp.ClientSession]*server{}, suspended: map[[sha256.Size]byte]string{},
	}
	client.AddSendingMiddleware(m.sending)
	client.AddReceivingMiddleware(m.receiving)
	return m
}

// Toolbox gives a session's tools, to reconcile, undo or read in the background with.
func (m *Middleware) Toolbox(session *mcp.ClientSession) (*onceguard.Toolbox, error) {
	server, err := m.serverOf(session)
	if err != nil {
		return nil, err
	}
	return server.toolbox, nil
}

func (m *Middleware) serverOf(session *mcp.ClientSession) (*server, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if known := m.sessions[session]; known != nil {
		return known, nil
	}
	name := m.options.Server
	if said := session.InitializeResult(); said != nil && said.ServerInfo != nil {
		name = cmp.Or(name, said.ServerInfo.Name)
	}
	if name == "" {
		return nil, errors.New("the server has given no name; give it one in `mcpguard.Options`")
	}
	server := &server{session: session}
	toolbox, err := m.guard.NewToolbox(onceguard.Server{Name: name, List: server.list, Run: server.run, MCP: true})
	if err != nil {
		return nil, err
	}
	server.toolbox, m.sessions[session] = toolbox, server
	go func() {
		_ = session.Wait()
		server.isClosed.Store(true)
		// A list that fails keeps the reads in the background from putting off those of a host that can send them.
		toolbox.Refresh()
		m.mutex.Lock()
		defer m.mutex.Unlock()
		delete(m.sessions, session)
	}()
	return server, nil
}

func (m *Middleware) receiving(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		if session, ok := request.GetSession().(*mcp.ClientSession); ok && method == toolsChanged {
			m.mutex.Lock()
			server := m.sessions[session]
			m.mutex.Unlock()
			if server != nil {
				// Afterwards, since until then the SDK would answer from its own cache.
				defer server.toolbox.Refresh()
			}
		}
		return next(ctx, method, request)
	}
}

func (m *Middleware) sending(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		session, ok := request.GetSession().(*mcp.ClientSession)
		if !ok || method != callTool && method != listTools {
			return next(ctx, method, request)
		}
		if ours, ok := ctx.Value(madeUpKey{}).(*madeUp); ok && method == callTool {
			return ours.sendOnce(ctx, next, request)
		}
		server, err := m.serverOf(session)
		if err != nil {
			return nil, err
		}
		if method == listTools {
			return list(ctx, server.toolbox, next, request)
		}
		params, ok := request.GetParams().(*mcp.CallToolParams)
		if !ok {
			return nil, errors.New("onceguard cannot guard a `tools/call` whose parameters are not `*mcp.CallToolParams`")
		}
		return m.call(context.WithValue(ctx, callerKey{}, &caller{next, *params}), server, params)
	}
}

func list(ctx context.Context, toolbox *onceguard.Toolbox, next mcp.MethodHandler, request mcp.Request) (mcp.Result, error) {
	result, err := next(ctx, listTools, request)
	page, ok := result.(*mcp.ListToolsResult)
	if err != nil || !ok || page.NextCursor != "" {
		return result, err
	}
	if ctx.Value(listingKey{}) == nil {
		// The caller may know of a change that we have not been told of.
		toolbox.Refresh()
	}
	var own []*mcp.Tool
	text, err := json.Marshal(toolbox.OwnTools())
	if err == nil {
		err = json.Unmarshal(text, &own)
	}
	page.Tools = append(page.Tools, own...)
	return page, err
}

func (m *Middleware) call(ctx context.Context, server *server, params *mcp.CallToolParams) (mcp.Result, error) {
	call := onceguard.Call{Tool: params.Name, Args: params.Arguments, Meta: params.Meta}
	for _, name := range callIDs {
		if id, _ := params.Meta[name].(string); call.ID == "" {
			call.ID = id
		}
	}
	leg := func(state string) [sha256.Size]byte {
		text, _ := json.Marshal([]any{params.Name, params.Arguments, state})
		return sha256.Sum256(text)
	}
	if params.RequestState != "" || params.InputResponses != nil {
		m.mutex.Lock()
		call.Continues = m.suspended[leg(params.RequestState)]
		m.mutex.Unlock()
	}
	answer, err := server.toolbox.Call(ctx, call)
	if err != nil {
		return nil, err
	}
	outputSchema, _ := server.outputSchemas.Load(params.Name)
	result, err := present(answer, outputSchema)
	if err != nil {
		return nil, err
	}
	if result.NeedsInput() {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		// A continuation that is not known any more is guarded as a call of its own.
		if len(m.suspended) == maxSuspended {
			clear(m.suspended)
		}
		m.suspended[leg(result.RequestState)] = answer.Ticket
	}
	return result, nil
}
