package gateway

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

func (g *Gateway) Fork(ctx context.Context, id string, req api.ForkRequest) (*api.Batch, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Batch, error) { return m.Fork(ctx, id, req) })
}

func (g *Gateway) ForkSnapshot(ctx context.Context, ref string, req api.ForkRequest) (*api.Batch, error) {
	return onSnapshot(ctx, g, ref, func(m *member) (*api.Batch, error) { return m.ForkSnapshot(ctx, ref, req) })
}
