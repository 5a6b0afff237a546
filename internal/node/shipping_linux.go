package node

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
)

const (
	shipInterval = 3 * time.Second
	// lastShipLimit is how long shipping may hold up a node's stop.
	lastShipLimit = 3 * time.Second
)

// shipTrajectories has them outlive the node, if it has a tier repository and once it is in a cluster.
func (n *Node) shipTrajectories(s *link.Server) {
	if n.cfg.TierRepository == "" {
		link.ShippedEventsRoute.Handle(s, func(context.Context, link.ShippedEventsRequest) (*api.EventList, error) {
			return nil, api.Errorf(api.CodeSandboxNotFound, "no trajectory is shipped without a tier repository")
		})
		return
	}
	journals := tier.NewJournals(n.tierOptions())
	archive := trajectory.NewArchive(n.trajectory, journals)
	link.ShippedEventsRoute.Handle(s, func(ctx context.Context, req link.ShippedEventsRequest) (*api.EventList, error) {
		return archive.Read(ctx, req.NodeID, req.SandboxID, api.EventsRequest{Cursor: req.Cursor, Limit: req.Limit})
	})
	n.inBackground(func() {
		defer journals.Close()
		n.ship(trajectory.NewShipper(n.trajectory, journals, n.data.nodeID))
	})
}

func (n *Node) ship(shipper *trajectory.Shipper) {
	var failing bool
	try := func(ctx context.Context) {
		if !n.cluster.heard.Load() {
			return
		}
		err := shipper.Ship(ctx)
		switch {
		case err != nil && ctx == n.closing && ctx.Err() != nil:
			return // the last try follows
		case err != nil && !failing:
			n.log.Warn("cannot ship trajectories, which would be lost with the node", "error", err)
		case err == nil && failing:
			n.log.Info("shipping trajectories again")
		}
		failing = err != nil
	}
	for duration.Sleep(n.closing, shipInterval) == nil {
		try(n.closing)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastShipLimit)
	defer cancel()
	try(ctx)
}
