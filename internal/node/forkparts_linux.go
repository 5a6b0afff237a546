package node

import (
	"context"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// This is Fork with the children on several nodes. Each asks the source's node for the one snapshot.

const forkSourceRoute link.Route[link.Fork, forkSource] = "fork-source"

type forkSource struct {
	Parcel  *snapshot.Parcel  `json:"parcel"`
	Job     string            `json:"job,omitempty"`
	Secrets map[string]string `json:"secrets,omitempty"`
}

func (n *Node) shareForks(s *link.Server) {
	link.ForkRoute.Handle(s, n.forkPart)
	forkSourceRoute.Handle(s, func(ctx context.Context, f link.Fork) (*forkSource, error) {
		snap, from, err := n.lendForFork(ctx, f)
		if err != nil {
			return nil, err
		}
		defer snap.Release()
		from.Parcel, err = n.parcelOf(snap)
		return from, err
	})
	link.ForkedRoute.Handle(s, acting(n, func(_ context.Context, f link.Fork) error {
		if s := n.lookup(f.SandboxID); n.endLoan("fork/"+f.Token) && s != nil && f.Request.Count > 0 {
			n.note(s, api.Event{Type: api.EventForked, Detail: strconv.Itoa(f.Request.Count)})
		}
		return nil
	}))
}

func (n *Node) lendForFork(ctx context.Context, f link.Fork) (*snapshot.Snapshot, *forkSource, error) {
	s, err := n.findOwned(ctx, f.SandboxID)
	if err != nil {
		return nil, nil, err
	}
	s.touch()
	snap, err := n.lend("fork/"+f.Token, func() (*snapshot.Snapshot, error) {
		return n.captureByID(ctx, s.id, f.Request.Memory, func(*sandbox) {})
	})
	return snap, &forkSource{Job: s.job(), Secrets: s.secrets.Load().all()}, err
}

func (n *Node) borrowForFork(ctx context.Context, f link.Fork) (snap *snapshot.Snapshot, from *forkSource, err error) {
	if f.Source.ID == n.data.nodeID {
		return n.lendForFork(ctx, f)
	}
	peer, err := n.peerAt(f.Source.Address)
	if err != nil {
		return nil, nil, err
	}
	err = n.within(ctx, func(ctx context.Context) (err error) {
		ctx, stop := n.whileListed(ctx, f.Source.ID)
		defer stop()
		if from, err = forkSourceRoute.Call(ctx, peer, f); err == nil {
			snap, err = n.receiveFrom(ctx, f.Source, from.Parcel)
		}
		return relayed(ctx, err)
	})
	return snap, from, err
}

func (n *Node) forkPart(ctx context.Context, f link.Fork) (*api.Batch, error) {
	req := f.Request
	if err := validateFork(req); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "fork "+f.SandboxID, req, func(c call) (_ *api.Batch, err error) {
		ctx, op := n.begin(ctx, "fork", n.lookup(f.SandboxID))
		defer op.end(&err)
		snap, from, err := n.borrowForFork(ctx, f)
		if err != nil {
			return nil, err
		}
		defer snap.Release()
		if earlier := n.sourceOfChildren(c, req.Count); earlier != nil {
			defer earlier.Release()
			snap = earlier
		}
		setDefault(&req.Job, from.Job)
		req.Secrets = merged(from.Secrets, req.Secrets)
		return n.fork(ctx, c, source{snapshot: snap, forkOf: f.SandboxID}, req)
	})
}
