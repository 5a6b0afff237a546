package link

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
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
	// Quota is too. A node holds its own part of the project to it, which covers the sandboxes that it makes for itself.
	Quota api.Quota `json:"quota,omitzero"`

	// Claim is the plan that the call is part of. The node refuses it with CodeSuperseded if it knows of a later one.
	Claim Claim `json:"claim,omitzero"`
	// Placed says that the call has waited its turn in the cluster's queue, for Waited. A node with no room refuses it at once.
	Placed bool          `json:"placed,omitempty"`
	Waited time.Duration `json:"waited,omitempty"`
	// Reserved says that a Reservation counts the call's sandboxes until it ends, so the node's Status must not.
	Reserved bool `json:"reserved,omitempty"`
	// Refusal, unless nil, is the answer to a call that would add to its project's use. A repeat gets its result all the same.
	Refusal *api.Error `json:"refusal,omitempty"`

	// Open is set at the node's end, and closed when the call is over.
	Open <-chan struct{} `json:"-"`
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
	c.Quota = service.Quota(ctx)
	return c
}
