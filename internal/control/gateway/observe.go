package gateway

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

func (g *Gateway) Info(ctx context.Context) (*api.NodeInfo, error) {
	return onStore(ctx, g, func(m *member) (*api.NodeInfo, error) { return m.Info(ctx) })
}

func (g *Gateway) Health(ctx context.Context) (*api.Health, error) {
	return onStore(ctx, g, func(m *member) (*api.Health, error) { return m.Health(ctx) })
}

func (g *Gateway) Metrics(ctx context.Context) (io.ReadCloser, error) {
	return onStore(ctx, g, func(m *member) (io.ReadCloser, error) { return m.Metrics(ctx) })
}

func (g *Gateway) Findings(ctx context.Context, req api.FindingsRequest) (*api.FindingList, error) {
	return onStore(ctx, g, func(m *member) (*api.FindingList, error) { return m.Findings(ctx, req) })
}
