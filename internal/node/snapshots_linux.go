package node

import (
	"context"
	"maps"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// CreateSnapshot saves a sandbox, which runs on, or stays paused.
func (n *Node) CreateSnapshot(ctx context.Context, id string, req api.SnapshotRequest) (*api.Snapshot, error) {
	if err := firstError(checkOptionalName("name", req.Name), checkLabels(req.Labels), checkSeconds("ttl_seconds", req.TTLSeconds)); err != nil {
		return nil, err
	}
	return repeatableIn(ctx, n, id, "snapshot "+id, req, func(c call) (view *api.Snapshot, err error) {
		if view, err := n.snapshots.TakenBy([]byte(c)); view != nil || err != nil {
			return view, err
		}
		if err := n.snapshots.CheckName(req.Name); err != nil {
			return nil, err
		}
		r := snapshot.Record{Snapshot: api.Snapshot{Name: req.Name, Memory: req.Memory, Labels: maps.Clone(req.Labels)}, Origin: []byte(c)}
		_, err = n.alterByID(ctx, id, func(ctx context.Context, s *sandbox) (err error) {
			view, err = n.takeListed(ctx, s, r, req.TTLSeconds)
			return err
		})
		return view, err
	})
}

// takeListed needs the caller to hold s.change.
func (n *Node) takeListed(ctx context.Context, s *sandbox, r snapshot.Record, ttl float64) (_ *api.Snapshot, err error) {
	ctx, op := n.begin(ctx, "snapshot", s)
	defer op.end(&err)
	if r.Job = s.job(); s.project() != "" {
		r.Labels = merged(r.Labels, map[string]string{api.ProjectLabel: s.project()})
	}
	unclaim, err := n.claim(ctx, s.project(), api.Quota{Snapshots: 1})
	if err != nil {
		return nil, err
	}
	defer unclaim(nil)
	setExpiry(&r, ttl, n.jobNamed(r.Job).hasLease())
	snap, err := n.capture(ctx, s, r, toList)
	if err != nil {
		return nil, err
	}
	defer snap.Release()
	// A job ends its sandboxes before its snapshots, so one of the two sees the other.
	if why := s.ending.Load(); why != nil && r.Name == "" && (*why == reasonJobDeleted || *why == reasonLeaseLapsed) {
		return nil, firstError(n.snapshots.Delete(func(r *snapshot.Record) bool { return r.ID == snap.ID() }), n.whyGone(s))
	}
	n.note(s, api.Event{Type: api.EventSnapshot, Snapshot: snap.View()})
	return snap.View(), nil
}

// setExpiry gives a snapshot that TTL from now, or the default.
func setExpiry(r *snapshot.Record, ttl float64, jobHasLease bool) {
	if r.ChosenTTL = ttl > 0; !r.ChosenTTL && r.Name == "" && !jobHasLease {
		ttl = api.DefaultSnapshotTTLSeconds
	}
	if r.ExpiresAt = (time.Time{}); ttl > 0 {
		r.ExpiresAt = time.Now().UTC().Add(seconds(ttl))
	}
}

// captureByID returns, held, an unlisted snapshot. It calls then before the sandbox can change.
func (n *Node) captureByID(ctx context.Context, id string, memory bool, then func(*sandbox)) (snap *snapshot.Snapshot, err error) {
	_, err = n.alterByID(ctx, id, func(ctx context.Context, s *sandbox) (err error) {
		if snap, err = n.capture(ctx, s, snapshot.Record{Snapshot: api.Snapshot{Memory: memory}}, toUseAtOnce); err == nil {
			then(s)
		}
		return err
	})
	return snap, err
}

// snapshotIDPrefix tells a snapshot's ID from a sandbox's. The node's ID follows it.
const snapshotIDPrefix = "snap-"

func (n *Node) newSnapshotID() string {
	return snapshotIDPrefix + n.data.nodeID + randomName(sandboxIDRandomLength)
}

type captureUse int

const (
	toList captureUse = iota
	toUseAtOnce
	toHibernate
)

// capture completes r, and returns the snapshot held. The caller holds s.change.
func (n *Node) capture(ctx context.Context, s *sandbox, r snapshot.Record, use captureUse) (*snapshot.Snapshot, error) {
	listed := use == toList
	err := firstError(s.checkNotLost(), n.checkCanSave(s.runtime(), r.Memory))
	// A fork needs its secrets, which after a restart only its guest has.
	hasFiles := s.asleep != nil && !r.Memory && (listed || s.secrets.Load() != nil || len(s.record.Load().Sandbox.SecretNames) == 0)
	if err == nil && s.state() == api.StateHibernated && !hasFiles {
		err = n.resume(ctx, s, resumedByUse)
	}
	if err != nil {
		return nil, err
	}
	g, source := s.current.Load(), s.record.Load()
	if _, err := n.store.unprotect(source.Settings); err != nil {
		return nil, err
	}
	r.ID, r.CreatedAt = n.newSnapshotID(), time.Now().UTC()
	r.SandboxID, r.Image, r.ImageID, r.Settings, r.Encrypted = s.id, source.Sandbox.Image, source.Sandbox.ImageID, source.Settings, n.key != nil
	if hasFiles {
		return s.asleep.Files(r, listed)
	}
	writable, err := g.box.(*native.Box).OpenWritable()
	if err != nil {
		return nil, n.explain(g, firstError(g.guest.Err(), err))
	}
	defer writable.Close()
	return g.chain.Take(ctx, snapshot.Source{
		Upper: writable.Upper, Index: writable.Index, DiskBytes: source.Sandbox.DiskMB << 20, MemoryBytes: source.Sandbox.MemoryMB << 20,
		Stop: func(ctx context.Context, dumpDir string, parents []snapshot.Place, capture func() error) (bool, error) {
			if dumpDir == "" {
				return false, n.whileFrozen(ctx, g, capture)
			}
			return n.dump(ctx, g, native.Dump{Dir: dumpDir, Parents: savedLayers(parents), MustFit: use == toHibernate, WriteOut: listed, WhileStopped: capture})
		},
	}, r, listed)
}

func (n *Node) whileFrozen(ctx context.Context, g *generation, work func() error) error {
	if g.box.Frozen() {
		return work()
	}
	if err := n.freeze(ctx, g); err != nil {
		return err
	}
	defer func(began time.Time) { n.metrics.Stage("snapshot", "frozen", time.Since(began)) }(time.Now())
	return firstError(work(), n.thaw(g))
}

func (n *Node) dump(ctx context.Context, g *generation, dump native.Dump) (incremental bool, err error) {
	g.changing.Store(true)
	// With no deadline, or a guest that is restored later would end itself at once.
	var watches wire.Descriptors
	if err = n.ask(g, &wire.Suspend{On: true}, &watches); err == nil {
		b := g.box.(*native.Box)
		err = b.HoldingWatches(watches, guestAnswerLimit, func() (err error) {
			began := time.Now()
			incremental, err = b.Checkpoint(ctx, dump)
			n.metrics.Stage("snapshot", "dump", time.Since(began))
			return err
		})
	}
	// First, as a guest's death would be the cause of any other error.
	return incremental, firstError(n.suspend(g, g.box.Frozen(), g.record.Load().end()), err)
}
