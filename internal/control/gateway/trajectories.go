package gateway

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// Events reads what a sandbox's node has shipped, if that node is not there to ask.
func (g *Gateway) Events(ctx context.Context, id string, req api.EventsRequest) (*api.EventList, error) {
	var nodeID string
	page, err := onSandbox(ctx, g, id, func(m *member) (*api.EventList, error) {
		page, err := m.Events(ctx, id, req)
		if err != nil && !link.Answered(err) {
			nodeID = m.id
			g.wentDown(ctx, m, err)
		}
		return page, err
	})
	if err != nil && nodeID == "" && homeOf(id) != "" { // it may have moved to the node that is gone
		found, _ := g.askAll(ctx, id) // that fails for the same cause
		nodeID = found.Node
	}
	if err == nil || nodeID == "" || g.Reaches(nodeID) || ctx.Err() != nil || link.Answered(err) && api.CodeOf(err) == api.CodeInvalidRequest {
		return page, err
	}
	// One node reads all of a log, and so has its index at hand.
	page, errShipped := askKeeper(g, catalog.Key{Name: nodeID}, func(m *member) (*api.EventList, error) {
		return link.ShippedEventsRoute.Call(ctx, m.Peer, link.ShippedEventsRequest{NodeID: nodeID, SandboxID: id, Cursor: req.Cursor, Limit: req.Limit})
	})
	// A follower would ask for more without end.
	if api.CodeOf(errShipped) == api.CodeSandboxNotFound || errShipped == nil && len(page.Events) == 0 && req.WaitSeconds > 0 {
		return nil, err
	}
	return page, errShipped
}
