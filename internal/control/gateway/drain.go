package gateway

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// SetDraining closes a node to new sandboxes and has the leader empty it, or undoes that. The node keeps the setting.
func (g *Gateway) SetDraining(ctx context.Context, nodeID string, on bool) error {
	m := g.member(nodeID)
	if m == nil {
		return api.Errorf(api.CodeInvalidRequest, "the cluster has no node %.64q", nodeID)
	}
	return errorOf(link.DrainingRoute.Call(ctx, m.Peer, on))
}
