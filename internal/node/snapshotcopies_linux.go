package node

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// Only nodes call these. The first takes a listed snapshot's ID.
const (
	offerSnapshotRoute link.Route[string, snapshot.Parcel] = "offer-snapshot"
	snapshotTreeStream link.Stream[snapshotTree]           = "snapshot-tree"
)

type snapshotTree struct {
	SnapshotID string `json:"snapshot_id"`
	Tree       string `json:"tree"`
}

// copyLife is how long a copy of another node's snapshot stays after its last use.
const copyLife = time.Hour

func (n *Node) shareSnapshots(s *link.Server) {
	link.FindSnapshotRoute.Handle(s, n.describeSnapshot)
	link.CopySnapshotRoute.Handle(s, acting(n, n.copySnapshot))
	link.DropCopyRoute.Handle(s, acting(n, func(_ context.Context, id string) error {
		return n.snapshots.Delete(func(r *snapshot.Record) bool { return r.ID == id && r.Keeper != "" })
	}))
	offerSnapshotRoute.Handle(s, func(_ context.Context, id string) (*snapshot.Parcel, error) {
		snap, err := n.snapshots.Find(id)
		if err != nil {
			return nil, err
		}
		defer snap.Release()
		return n.parcelOf(snap)
	})
	snapshotTreeStream.Handle(s, func(ctx context.Context, req snapshotTree, _ io.Reader, out io.Writer) error {
		return n.within(ctx, func(ctx context.Context) error {
			snap := n.snapshots.Hold(req.SnapshotID)
			if snap == nil {
				return api.Errorf(api.CodeSnapshotNotFound, "snapshot %.64q was deleted meanwhile", req.SnapshotID)
			}
			defer snap.Release()
			return snap.Send(ctx, req.Tree, out)
		})
	})
}

// acting makes a route's handler of work that has no result, and that a stopping node interrupts and waits for.
func acting[T any](n *Node, work func(context.Context, T) error) func(context.Context, T) (*struct{}, error) {
	return func(ctx context.Context, req T) (*struct{}, error) {
		return nil, n.within(ctx, func(ctx context.Context) error { return work(ctx, req) })
	}
}

func isOfHost(v api.Volume) bool { return v.HostPath != "" }

func shapeOf(req api.CreateRequest, encrypted bool) link.Shape {
	return link.Shape{Bound: slices.ContainsFunc(req.Volumes, isOfHost), Encrypted: encrypted, Sandbox: api.CreateRequest{
		CPUs: req.CPUs, MemoryMB: req.MemoryMB, DiskMB: req.DiskMB, Runtime: req.Runtime, Class: req.Class, AllowBestEffort: req.AllowBestEffort,
		Job: req.Job, Priority: req.Priority, Labels: req.Labels, NodeLabels: req.NodeLabels,
	}}
}

func (n *Node) describeSnapshot(_ context.Context, ref string) (*link.Held, error) {
	snap, missing := n.snapshots.Find(ref)
	if missing != nil {
		return nil, nil //nolint:nilerr // that is the answer
	}
	defer snap.Release()
	r := snap.Record()
	st, _ := n.store.unpackSettings(r.Settings) // a use of it meets any error, and it can still be deleted
	return &link.Held{Snapshot: r.View(), Keeper: cmp.Or(r.Keeper, n.data.nodeID), ChosenTTL: r.ChosenTTL, Shape: shapeOf(st.Request, r.Encrypted)}, nil
}

func (n *Node) copySnapshot(ctx context.Context, req link.SnapshotCopy) error {
	like := &snapshot.Record{Snapshot: *req.Snapshot, ChosenTTL: req.ChosenTTL}
	if req.Keeper != n.data.nodeID {
		like.Keeper = req.Keeper
	}
	snap, err := n.snapshots.Find(like.ID)
	switch {
	case err == nil && snap.Record().Keeper == "" && !req.GiveUp:
		snap.Release()
		return nil
	case err != nil && req.From.ID == "":
		return nil
	case err != nil:
		if snap, err = n.fetchSnapshot(ctx, req.From, like.ID); err != nil {
			return err
		}
	}
	defer snap.Release()
	if err = n.snapshots.List(snap, like); api.CodeOf(err) == api.CodeSnapshotExists {
		return api.Errorf(api.CodeUnavailable, "node %s keeps another snapshot with the name %q: delete one of the two", n.data.nodeID, like.Name)
	}
	return err
}

func (n *Node) fetchSnapshot(ctx context.Context, from link.Member, id string) (*snapshot.Snapshot, error) {
	peer, err := n.peerAt(from.Address)
	if err != nil {
		return nil, err
	}
	ctx, stop := n.whileListed(ctx, from.ID)
	defer stop()
	parcel, err := offerSnapshotRoute.Call(ctx, peer, id)
	if err != nil {
		return nil, relayed(ctx, err)
	}
	return n.receiveFrom(ctx, from, parcel)
}

// parcelOf has the settings in the clear, as each node may have a key of its own.
func (n *Node) parcelOf(snap *snapshot.Snapshot) (p *snapshot.Parcel, err error) {
	p = snap.Parcel()
	p.Record.Settings, err = n.store.unprotect(p.Record.Settings)
	return p, err
}

// receive returns a parcel's snapshot held.
func (n *Node) receive(ctx context.Context, p snapshot.Parcel, from image.LayerSource) (*snapshot.Snapshot, error) {
	if n.runtime == nil {
		return nil, n.checkCanSave(api.RuntimeDocker, false)
	}
	p.Record.Settings = n.store.protect(p.Record.Settings)
	return n.snapshots.Receive(ctx, &p, from)
}

func (n *Node) receiveFrom(ctx context.Context, from link.Member, p *snapshot.Parcel) (*snapshot.Snapshot, error) {
	peer, err := n.peerAt(from.Address)
	if err != nil {
		return nil, err
	}
	ctx, stop := n.whileListed(ctx, from.ID)
	defer stop()
	snap, err := n.receive(ctx, *p, func(reading context.Context, tree string) (io.ReadCloser, error) {
		reading, cancel := context.WithCancel(reading) // others may share a layer's transfer, which would then outlast ctx
		context.AfterFunc(ctx, cancel)
		return snapshotTreeStream.Open(reading, peer, snapshotTree{p.Record.ID, tree}, nil)
	})
	return snap, relayed(ctx, err)
}

func (n *Node) peerAt(address string) (*link.Peer, error) {
	s := n.link.Load()
	if s == nil {
		return nil, api.Errorf(api.CodeUnavailable, "the node has not joined its cluster")
	}
	return s.Identity.Peer(address)
}

// addressOf returns "" unless the gateways can reach that node.
func (n *Node) addressOf(nodeID string) string {
	if s := n.link.Load(); s != nil {
		for _, m := range s.Roster.Nodes() {
			if m.ID == nodeID {
				return m.Address
			}
		}
	}
	return ""
}

// whileListed is for calls to another node, which may fall silent. It ends once the gateways have not reached that for a while.
func (n *Node) whileListed(ctx context.Context, nodeID string) (context.Context, func()) {
	const lookInterval, patience = 250 * time.Millisecond, 8
	ctx, cancel := context.WithCancelCause(link.WithCaller(api.WithIdempotencyKey(ctx, ""), link.Caller{}))
	go func() {
		for missed := 0; missed < patience; missed++ {
			if duration.Sleep(ctx, lookInterval) != nil {
				return
			} else if n.addressOf(nodeID) != "" {
				missed = -1
			}
		}
		cancel(api.Errorf(api.CodeUnavailable, "node %s has stopped answering", nodeID))
	}()
	return ctx, func() { cancel(nil) }
}

// relayed gives the failure of a call under whileListed its cause.
func relayed(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); err != nil && api.CodeOf(cause) != "" {
		return cause
	}
	return err
}
