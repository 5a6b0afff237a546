package node

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/node/admission"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
)

// Create makes a sandbox. A failure leaves nothing behind.
func (n *Node) Create(ctx context.Context, req api.CreateRequest) (*api.Sandbox, error) {
	return repeatable(ctx, n, "create", req, func(c call) (*api.Sandbox, error) {
		s, err := n.create(ctx, c, req, source{}, record{})
		if err != nil {
			return nil, err
		}
		made := []api.Sandbox{*s.view()}
		if err := n.readyAll(ctx, made); err != nil {
			return nil, errors.Join(err, n.destroy(s, reasonRequested))
		}
		return &made[0], nil
	})
}

// CreateBatch makes all of the sandboxes or none. Each has the whole create deadline to itself.
func (n *Node) CreateBatch(ctx context.Context, req api.BatchRequest) (*api.Batch, error) {
	if err := firstError(checkCount("count", req.Count, api.MaxBatch), validateCreate(req.Sandbox)); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "create batch", req, func(c call) (_ *api.Batch, err error) {
		var from source
		if req.Sandbox.Snapshot != "" { // once, so that all have the same
			if from.snapshot, err = n.snapshots.Find(req.Sandbox.Snapshot); err != nil {
				return nil, err
			}
			defer from.snapshot.Release()
		}
		return n.createAll(ctx, c, req, from)
	})
}

func (n *Node) createAll(ctx context.Context, c call, req api.BatchRequest, from source) (*api.Batch, error) {
	if err := n.holdKey(ctx, c.part("content")); err != nil {
		return nil, err
	}
	batch := &api.Batch{Sandboxes: make([]api.Sandbox, req.Count)}
	creates, creating := errgroup.WithContext(ctx)
	creates.SetLimit(2 * native.HostCPUs())
	for i := range req.Count {
		creates.Go(func() error {
			s, err := n.create(creating, c.part(strconv.Itoa(i)), req.Sandbox, from, record{})
			if err == nil {
				batch.Sandboxes[i] = *s.view()
			}
			return err
		})
	}
	err := creates.Wait()
	if err == nil {
		err = n.readyAll(ctx, batch.Sandboxes)
	}
	if err == nil {
		return batch, nil
	}
	for _, made := range batch.Sandboxes {
		_ = n.Destroy(context.Background(), made.ID) // it is tried again; a stopping node leaves them for the repeat
	}
	return nil, err
}

// create returns the sandbox that origin has made, as after a crash, or else makes it, with r's marks.
func (n *Node) create(ctx context.Context, origin call, req api.CreateRequest, from source, r record) (s *sandbox, err error) {
	if s := n.madeBy(origin); s != nil {
		return s, nil
	}
	ctx, op := n.begin(ctx, "create", nil)
	op.request, op.image = &req, req.Image
	defer op.end(&err)
	if !r.checksHealth {
		n.created.Add(1)
	}
	if err := firstError(ctx.Err(), validateCreate(req), n.fence(ctx, req.Job)); err != nil {
		return nil, err
	}
	if err := n.enter(); err != nil {
		return nil, err
	}
	defer n.busy.Done()
	if req.Snapshot != "" && from.snapshot == nil {
		if from.snapshot, err = n.snapshots.Find(req.Snapshot); err != nil {
			return nil, err
		}
		defer from.snapshot.Release()
	}
	p, err := n.planCreate(req, from)
	if err != nil {
		return nil, err
	}
	if err := firstError(n.checkRuntime(p), n.checkNodeLabels(req.NodeLabels)); err != nil {
		return nil, err
	}
	priority, err := n.jobPriority(req.Job)
	if err != nil {
		return nil, err
	}
	setDefault(&p.Request.Priority, priority)

	unclaim, err := n.claim(ctx, p.Request.Labels[api.ProjectLabel], sizeOf(p.Request.CPUs, p.Request.MemoryMB, p.Request.DiskMB))
	if err != nil {
		return nil, err
	}
	defer unclaim(nil)

	var h holdings
	r.Origin, r.Priority = []byte(origin), p.Request.Priority
	if caller := link.CallerOf(ctx); caller.Reserved {
		r.reserved = caller.Open
	}
	r.Transient = r.Transient || p.Task != "" && !p.memory // until it is ready
	secrets, err := n.build(ctx, p, &h, &r)
	if err != nil {
		return nil, errors.Join(err, n.release(h))
	}
	if !r.Probe {
		n.trajectory.Append(r.Sandbox.ID, secrets.redactor().Event(api.Event{Type: api.EventCreated, Create: &p.Request}))
	}
	unclaim(func() { s = n.register(r, h, secrets) })
	if p.memory {
		n.resumeCommands(s.current.Load())
	}
	op.sandbox, op.image = s, r.Sandbox.Image
	if _, err := n.jobPriority(req.Job); err != nil {
		return nil, errors.Join(err, n.destroy(s, reasonJobDeleted))
	}
	return s, nil
}

// build gathers a sandbox's holdings, and completes and stores its record.
func (n *Node) build(ctx context.Context, p *plan, h *holdings, r *record) (_ *secrets, err error) {
	last, span := time.Now(), trace.From(ctx)
	stage := func(name string) {
		now := time.Now()
		n.metrics.Stage("create", name, now.Sub(last))
		span.Stage(name, last)
		last = now
	}
	req := &p.Request
	volumes, err := n.volumeRoots.Open(req.Volumes) // first, so that a refusal waits for no pull
	if err != nil {
		return nil, err
	}
	defer volumes.Close()
	if h.lease, err = n.leaseRoot(ctx, p); err != nil {
		return nil, err
	}
	if !r.Probe && p.step == nil { // a build has checked its bases
		if err := n.prepareStart(ctx, h.lease, p.base); err != nil {
			return nil, err
		}
	}
	if req.Runtime == api.RuntimeDocker { // like a pull, outside the deadline
		if _, err := n.prepareForDocker(ctx, h.lease); err != nil {
			return nil, err
		}
	}
	if r.Settings, err = n.store.packSettings(p.settings); err != nil {
		return nil, err
	}
	stage("image")
	defer func(began time.Time) { err = h.lease.Explain(err, began) }(last)

	ctx, finish := withDeadline(ctx, cmp.Or(seconds(req.DeadlineSeconds), p.startLimit(n.cfg.CreateDeadline)))
	defer finish(&err)
	caller := link.CallerOf(ctx)
	request := admission.Request{
		Job: req.Job, Priority: req.Priority, MemoryBytes: req.MemoryMB << 20,
		BestEffort: req.Class == api.ClassBestEffort, AllowBestEffort: req.AllowBestEffort, Impatient: caller.Placed,
	}
	if r.Probe {
		h.ticket = n.creates.Adopt(request)
	} else if h.ticket, err = n.creates.Admit(ctx, request); err != nil {
		return nil, err
	}
	defer h.ticket.Started()
	h.ticket.Waited += caller.Waited
	if stage("queue"); h.ticket.BestEffort {
		req.Class = api.ClassBestEffort
	}

	if err := n.makeBox(ctx, p, h, volumes); err != nil {
		return nil, err
	}
	stage("box")
	n.describe(r, p, *h, volumes)
	secrets, err := startGuest(ctx, p, h.box.Guest(), r.end())
	if err != nil {
		return nil, err
	}
	r.Sandbox.SecretNames = secrets.names()
	stage("start")
	defer stage("record")
	return secrets, n.store.put(*r)
}

func (n *Node) leaseImage(ctx context.Context, p *plan) (*image.Lease, error) {
	if p.base != nil {
		r := p.base.Record()
		return n.holdImage(r.Image, r.ImageID, r.ImageLayers)
	}
	if p.step != nil {
		return n.leaseStep(p)
	}
	acquire := n.images.Acquire
	if p.Request.Runtime == api.RuntimeDocker {
		acquire = n.leaseForDocker
	}
	lease, err := acquire(asPuller(ctx), p.Request.Image)
	if err != nil {
		n.countPullFailure(err)
		return nil, err
	}
	p.Image = lease.Config
	return lease, nil
}

// withDeadline bounds the start of a sandbox. Defer finish, with the address of the error.
func withDeadline(ctx context.Context, deadline time.Duration) (_ context.Context, finish func(*error)) {
	limited, cancel := context.WithTimeout(ctx, deadline)
	return limited, func(err *error) {
		if cancel(); errors.Is(*err, context.DeadlineExceeded) && ctx.Err() == nil && api.CodeOf(*err) == "" {
			*err = api.Errorf(api.CodeDeadlineExceeded, "the sandbox's start passed its deadline of %v: %v", deadline, *err)
		}
	}
}

// A sandbox's ID starts with its node's, so that it can be routed with no lookup.
const sandboxIDRandomLength = 16

func (n *Node) describe(r *record, p *plan, h holdings, volumes native.Volumes) {
	now, req := time.Now().UTC(), &p.Request
	r.Sandbox = api.Sandbox{
		ID: n.data.nodeID + randomName(sandboxIDRandomLength), State: api.StateRunning,
		Image: h.lease.Name, ImageID: h.lease.ID, Runtime: req.Runtime,
		CPUs: req.CPUs, MemoryMB: req.MemoryMB, DiskMB: req.DiskMB, ShmMB: req.ShmMB, PIDs: req.PIDs,
		Labels: maps.Clone(req.Labels), Waivers: n.waiversOf(req.Runtime), Encrypted: n.key != nil,
		Job: req.Job, IdleTimeoutSeconds: req.IdleTimeoutSeconds, Class: req.Class, CPUSet: req.CPUSet, IO: req.IO, WithCLI: req.WithCLI,
		OnIdle: unlessDestroy(req.OnIdle), OnTTL: unlessDestroy(req.OnTTL), Snapshots: scheduleOf(req.Snapshots), ForkedFrom: p.forkedFrom, Task: p.Task,
		Network: networkOf(req.Network), DenyPrograms: slices.Clone(req.DenyPrograms), Watch: slices.Clone(req.Watch), Monitored: h.guard.watch != nil,
		QueueMS: milliseconds(h.ticket.Waited), CreatedAt: now, ExpiresAt: now.Add(seconds(req.TTLSeconds)),
	}
	if req.Profile != api.ProfileDefault {
		r.Sandbox.Profile = req.Profile
	}
	if p.forkedFrom == "" {
		r.Sandbox.Snapshot = p.baseID()
	}
	for _, volume := range volumes {
		r.Sandbox.Volumes = append(r.Sandbox.Volumes, volume.Volume)
	}
	r.Layers, r.Lifetime = h.lease.LayerIDs(), seconds(req.TTLSeconds)
	r.setParts(h.lease.Parts())
	r.Box, r.Base, r.StartedFrom, r.StartedWithMemory = stateOf(h.box), p.baseID(), p.baseID(), p.memory
}

// unlessDestroy gives the default action one spelling.
func unlessDestroy(action api.Action) api.Action {
	if action == api.ActionDestroy {
		return ""
	}
	return action
}

func withDefaults(req api.CreateRequest) api.CreateRequest {
	setDefault(&req.Image, api.HostImage)
	setDefault(&req.Class, api.ClassLatencySensitive)
	setDefault(&req.CPUs, api.DefaultCPUs)
	setDefault(&req.MemoryMB, api.DefaultMemoryMB)
	setDefault(&req.DiskMB, api.DefaultDiskMB)
	setDefault(&req.ShmMB, req.MemoryMB/2)
	setDefault(&req.PIDs, api.DefaultPIDs)
	setDefault(&req.TTLSeconds, api.DefaultTTLSeconds)
	return req
}

func setDefault[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}

var seconds = duration.FromSeconds
