package node

import (
	"context"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/build"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// source is what new sandboxes are made from, if not an image.
type source struct {
	snapshot *snapshot.Snapshot // held by the caller
	forkOf   string             // the sandbox, if the snapshot was taken for a fork
	step     *build.Command     // or else a build's step
	task     string             // the ID of the task that an image is of
	// beside, unless nil, has the network that they share.
	beside *native.Box
}

// Fork makes copies of a sandbox as it is now, all or none.
func (n *Node) Fork(ctx context.Context, id string, req api.ForkRequest) (*api.Batch, error) {
	if err := validateFork(req); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "fork "+id, req, func(c call) (batch *api.Batch, err error) {
		ctx, op := n.begin(ctx, "fork", n.lookup(id))
		defer op.end(&err)
		s, err := n.findOwned(ctx, id)
		if err != nil {
			return nil, err
		}
		snap := n.sourceOfChildren(c, req.Count)
		if snap == nil {
			if snap, err = n.captureByID(ctx, id, req.Memory, func(*sandbox) {}); err != nil {
				return nil, err
			}
		}
		defer snap.Release()
		setDefault(&req.Job, s.job())
		req.Secrets = merged(s.secrets.Load().all(), req.Secrets)
		if batch, err = n.fork(ctx, c, source{snapshot: snap, forkOf: id}, req); err == nil {
			n.note(s, api.Event{Type: api.EventForked, Detail: strconv.Itoa(req.Count)})
		}
		return batch, err
	})
}

// sourceOfChildren holds and returns what the children of a fork that a crash cut short started from,
// so that the rest are like them.
func (n *Node) sourceOfChildren(c call, count int) *snapshot.Snapshot {
	for i := 0; c != "" && i < count; i++ {
		if child := n.madeBy(c.part(strconv.Itoa(i))); child != nil {
			return n.snapshots.Hold(child.record.Load().StartedFrom)
		}
	}
	return nil
}

// ForkSnapshot makes sandboxes from a snapshot, all or none.
func (n *Node) ForkSnapshot(ctx context.Context, ref string, req api.ForkRequest) (*api.Batch, error) {
	if err := validateFork(req); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "fork snapshot "+ref, req, func(c call) (_ *api.Batch, err error) {
		ctx, op := n.begin(ctx, "fork", nil)
		defer op.end(&err)
		snap, err := n.snapshots.Find(ref)
		if err != nil {
			return nil, err
		}
		defer snap.Release()
		r := snap.Record()
		if req.Memory && !r.Memory {
			return nil, invalid("snapshot %q has files only: take one with memory for its processes to continue", ref)
		}
		if r.Name == "" {
			setDefault(&req.Job, r.Job)
		}
		return n.fork(ctx, c, source{snapshot: snap}, req)
	})
}

func (n *Node) fork(ctx context.Context, c call, from source, req api.ForkRequest) (*api.Batch, error) {
	st, err := n.store.unpackSettings(from.snapshot.Record().Settings)
	if err != nil {
		return nil, err
	}
	child := st.Request
	child.Image, child.Snapshot, child.FilesOnly, child.Snapshots = "", from.snapshot.ID(), req.FilesOnly, nil
	if child.Job != req.Job {
		child.Job, child.Priority = req.Job, 0
	}
	child.Labels, child.Env, child.Secrets = merged(child.Labels, req.Labels), merged(child.Env, req.Env), req.Secrets
	if req.TTLSeconds > 0 {
		child.TTLSeconds = req.TTLSeconds
	}
	return n.createAll(ctx, c, api.BatchRequest{Count: req.Count, Sandbox: child}, from)
}

func validateFork(req api.ForkRequest) error {
	if req.Memory && req.FilesOnly {
		return invalid("give at most one of memory and files_only")
	}
	return firstError(
		checkCount("count", req.Count, api.MaxBatch),
		validateCreate(api.CreateRequest{Job: req.Job, Labels: req.Labels, Env: req.Env, Secrets: req.Secrets, TTLSeconds: req.TTLSeconds}),
	)
}

// planCreate fills in a request from its snapshot, if it has one, and then from the defaults.
func (n *Node) planCreate(req api.CreateRequest, from source) (*plan, error) {
	p := &plan{base: from.snapshot, forkedFrom: from.forkOf, step: from.step, beside: from.beside}
	if p.base == nil {
		setDefault(&req.Runtime, n.cfg.Runtimes[0])
		p.Request, p.Task = withDefaults(req), from.task
		return p, nil
	}
	r := p.base.Record()
	st, err := n.store.unpackSettings(r.Settings)
	if err != nil {
		return nil, err
	}
	p.Request, p.Image, p.memory = withDefaults(st.under(req)), st.Image, r.Memory && !req.FilesOnly
	p.Request.Image, p.Request.Snapshot, p.Task = "", r.ID, st.Task
	return p, firstError(validateCreate(p.Request), p.matchSource(st))
}
