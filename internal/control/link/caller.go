package link

import (
	"context"

	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	callerHeader = "Sandlot-Link-Caller"
	// nodeHeader names the node that a request is meant for, as another may have taken its address.
	nodeHeader = "Sandlot-Link-Node"
)

// Caller is what travels with each call over the link, beside its idempotency key and its owners.
type Caller struct {
	// Anonymous, Unwaking and Project are filled in from the context: see package service.
	Anonymous bool   `json:"anonymous,omitempty"`
	Unwaking  bool   `json:"unwaking,omitempty"`
	Project   string `json:"project,omitempty"`
}

type callerKey struct{}

// WithCaller sends c with the calls under ctx.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns what WithCaller has set, here or at the other end.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	c.Anonymous, c.Project = service.PullsAnonymously(ctx), service.BuildScopeOf(ctx).Project
	c.Unwaking = !service.MayWake(ctx)
	return c
}

type hangUpKey struct{}

// HangingUp has a Peer's Exec drop its connection when ctx ends, and leave the command for a repeat to collect.
func HangingUp(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), hangUpKey{}, ctx)
}
