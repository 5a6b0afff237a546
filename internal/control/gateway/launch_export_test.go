package gateway

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

// Refresh has it see the nodes as they are now.
func (g *Gateway) Refresh(ctx context.Context) { g.refresh(ctx) }

// Placement is its picture of the nodes.
func (g *Gateway) Placement() *placement.Cluster { return g.cluster }

// ArbiterOf returns the ID of the node that an idempotency key belongs to.
func (g *Gateway) ArbiterOf(key string) string {
	m, _ := g.nodeFor((&agreement{key: key}).claimKey())
	return m.id
}

// AgreeOnly is a create whose replica dies before it has sent anything.
func (g *Gateway) AgreeOnly(ctx context.Context, req api.CreateRequest, nodeID string) error {
	a, err := g.newAgreement(ctx, &demand{operation: "create", content: req})
	if err != nil {
		return err
	}
	return errorOf(a.propose(ctx, plan{Content: a.content, Parts: []part{{Node: nodeID, Count: 1, Name: "unsent"}}}))
}

// PlacedImage returns the name under which a create of that image is weighed and predicted.
func (g *Gateway) PlacedImage(name string) string {
	l := &launching{g: g, want: demand{sandbox: api.CreateRequest{Image: name}}}
	req, _ := l.request(l.want.sizeOfEach())
	return req.Image
}

// ReserveSnapshot is a snapshot that is under way until end.
func (g *Gateway) ReserveSnapshot(ctx context.Context, sandboxID, project string) (end func(), err error) {
	_, end, err = g.withSnapshotQuota(ctx, sandboxID, project)
	return end, err
}
