package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

// drainRetryDelay is the pause after a round that has failed.
const drainRetryDelay = 10 * time.Second

func errNoSuchNode(nodeID string) error {
	return api.Errorf(api.CodeInvalidRequest, "the cluster has no node %.64q", nodeID)
}

// SetDraining closes a node to new sandboxes and has the leader empty it, or undoes that. The node keeps the setting.
func (g *Gateway) SetDraining(ctx context.Context, nodeID string, on bool) error {
	m := g.member(nodeID)
	if m == nil {
		return errNoSuchNode(nodeID)
	}
	return errorOf(link.DrainingRoute.Call(ctx, m.Peer, on))
}

// DrainNode returns once this replica goes by the change. Others follow within a poll.
func (g *Gateway) DrainNode(ctx context.Context, nodeID string, req api.DrainRequest) (*api.Drain, error) {
	m := g.member(nodeID)
	if m == nil {
		return nil, errNoSuchNode(nodeID)
	}
	drain, err := m.DrainNode(ctx, nodeID, req)
	if err == nil && drain.Draining != m.status().Draining {
		g.refresh(ctx)
	}
	return drain, err
}

// emptyDrainingNodes is the leader's. Each node has a loop of its own, so that a long move holds up no other.
func (g *Gateway) emptyDrainingNodes(ctx context.Context) {
	var loops sync.WaitGroup
	var busy sync.Map
	defer loops.Wait()
	for pause(ctx, g.cfg.PollInterval) {
		for _, m := range g.up() {
			if s := m.status(); !s.Draining || s.Sandboxes+s.Snapshots == 0 {
				continue
			} else if _, begun := busy.LoadOrStore(m, true); begun {
				continue
			}
			loops.Go(func() {
				defer busy.Delete(m)
				if progress, err := g.drainSome(ctx, m); err != nil && ctx.Err() == nil {
					g.log.Warn("cannot empty a node", "node", m.id, "error", err)
					pause(ctx, drainRetryDelay)
				} else if !progress {
					pause(ctx, 4*g.cfg.PollInterval)
				}
			})
		}
	}
}

// drainSome moves sandboxes, or if none can move now, snapshots.
func (g *Gateway) drainSome(ctx context.Context, m *member) (progress bool, _ error) {
	sandboxes, err := g.residentsOf(ctx, m, false)
	if err != nil {
		return false, err
	}
	if g.carryOut(ctx, g.cluster.PlanDrain(m.id, sandboxes, g.movePolicy())) > 0 {
		return true, nil
	}
	var errs error
	handed := 0
	for req := (api.SnapshotListRequest{}); handed < maxMoves && ctx.Err() == nil; {
		page, err := m.ListSnapshots(ctx, req)
		if err != nil {
			return false, err
		}
		for _, snap := range page.Snapshots {
			// Its schedule is about to replace it.
			if snap.Periodic && snap.Name == "" && slices.ContainsFunc(sandboxes, func(s placement.Sandbox) bool { return s.ID == snap.SandboxID }) {
				continue
			}
			if err := g.handOver(ctx, m, snap.ID); err == nil {
				handed++
			} else if errs == nil && !errors.Is(err, errNoHeir) {
				errs = err
			}
		}
		if req.Cursor = page.Next; page.Next == "" {
			break
		}
	}
	return handed > 0, errs
}

var errNoHeir = errors.New("no other node could keep it")

// handOver makes another node a snapshot's keeper. For a moment both are.
func (g *Gateway) handOver(ctx context.Context, from *member, id string) error {
	var to *member
	copyTo := func(change func(*link.SnapshotCopy)) (copied link.SnapshotCopy, _ error) {
		held, err := link.FindSnapshotRoute.Call(ctx, from.Peer, id)
		if err != nil || held.Keeper != from.id {
			return copied, err
		}
		if to == nil {
			heirs := view{up: slices.DeleteFunc(slices.Clone(g.up()), func(m *member) bool {
				return m == from || m.status().Draining || !m.canRun(held.Shape, false)
			})}
			if to, err = heirs.nodeFor(id); err != nil {
				return copied, errNoHeir
			}
		}
		copied = link.SnapshotCopy{Held: *held, From: from.asLinked()}
		change(&copied)
		return copied, errorOf(link.CopySnapshotRoute.Call(ctx, to.Peer, copied))
	}
	// The files go first, as nobody can change the snapshot during the rest.
	if _, err := copyTo(func(*link.SnapshotCopy) {}); err != nil {
		return err
	}
	return g.exclusively(ctx, "snapshot/"+id, func() error {
		kept, err := copyTo(func(c *link.SnapshotCopy) { c.Keeper = to.id })
		if err != nil || kept.Snapshot == nil {
			return err
		}
		return errorOf(link.CopySnapshotRoute.Call(ctx, from.Peer, link.SnapshotCopy{Held: kept.Held, GiveUp: true}))
	})
}
