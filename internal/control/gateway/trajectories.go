package gateway

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

func (g *Gateway) Events(ctx context.Context, id string, req api.EventsRequest) (*api.EventList, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.EventList, error) { return m.Events(ctx, id, req) })
}
