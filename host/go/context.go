package onceguard

import (
	"cmp"
	"context"
	"maps"
)

type (
	scopeKey   struct{}
	factsKey   struct{}
	requestKey struct{}
)

// WithScope names the task or conversation that calls belong to. It must be the same after a restart.
// With none, the scope is "default".
func WithScope(ctx context.Context, scope string) context.Context {
	return context.WithValue(ctx, scopeKey{}, scope)
}

// WithTenant says whose calls these are. Writes of different tenants never meet.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return WithFact(ctx, "tenant", tenant)
}

// WithActor says who is calling, or who gives a command, for the audit log.
func WithActor(ctx context.Context, actor string) context.Context {
	return WithFact(ctx, "actor", actor)
}

// WithFact sets a member of what policy expressions read as `context`. It may be stored, so it must be no credential.
func WithFact(ctx context.Context, name string, value any) context.Context {
	facts := factsOf(ctx)
	facts[name] = value
	return context.WithValue(ctx, factsKey{}, facts)
}

// Key gives a guarded tool the key of its write, which is the same on every attempt. A read has none.
//
// Where a contract puts the key in a header, the guard resends only for a tool that has called Key or [Headers].
// So call them only to send the key.
func Key(ctx context.Context) string { return takeKey(ctx).Key }

// Headers gives a guarded tool the headers that it must send: the key, if its contract puts that in one.
func Headers(ctx context.Context) map[string]string { return maps.Clone(takeKey(ctx).Headers) }

func takeKey(ctx context.Context) envelope {
	request, ok := ctx.Value(requestKey{}).(*Request)
	if !ok {
		return envelope{}
	}
	if request.onKeyTaken != nil {
		request.onKeyTaken()
	}
	return request.envelope
}

func givenScope(ctx context.Context) string {
	scope, _ := ctx.Value(scopeKey{}).(string)
	return scope
}

func scopeOf(ctx context.Context) string { return cmp.Or(givenScope(ctx), "default") }

// factsOf gives a copy.
func factsOf(ctx context.Context) object {
	facts := object{}
	given, _ := ctx.Value(factsKey{}).(object)
	maps.Copy(facts, given)
	return facts
}
