package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// sandbox is a record and what stands behind it.
type sandbox struct {
	id         string
	expiry     *time.Timer
	vigil      *vigil
	loading    loading
	operations atomic.Int32
	lastActive atomic.Int64 // Unix nanoseconds
	hasPending atomic.Bool  // the store may list commands of it
	// away says that another node has it, or may have. It is then not served.
	away    atomic.Bool
	unmoved atomic.Pointer[moveFailure]
	// visitor has room for the one verifier that may be in its network.
	visitor chan struct{}

	// These are replaced whole, under change.
	record  atomic.Pointer[record]
	current atomic.Pointer[generation]
	secrets atomic.Pointer[secrets] // nil if it has none, or if only its dump knows them

	ending   atomic.Pointer[reason] // set once it is being destroyed, and no longer found
	alive    context.Context        // ends then, or when the node stops
	endAlive context.CancelFunc

	change    sync.Mutex
	changing  atomic.Bool // requests wait for change, as they would meet a guest that is going
	destroyed bool
	backedUp  bool
	schedule  *time.Timer // of its next periodic snapshot
	// origin is what it started from, and asleep what it is while hibernated. They are held, or nil.
	origin, asleep *snapshot.Snapshot
	// graded is what its record's Grading names, likewise.
	graded *snapshot.Snapshot
}

// end reports whether this is the first reason.
func (s *sandbox) end(why reason) bool {
	defer s.endAlive()
	return s.ending.CompareAndSwap(nil, &why)
}

func (s *sandbox) state() api.State { return s.record.Load().Sandbox.State }

func (s *sandbox) job() string { return s.record.Load().Sandbox.Job }

func (s *sandbox) runtime() string { return s.record.Load().Sandbox.Runtime }

func (s *sandbox) project() string { return s.record.Load().Sandbox.Labels[api.ProjectLabel] }

// view returns a copy that the caller may keep.
func (s *sandbox) view() *api.Sandbox {
	r := s.record.Load()
	view := r.Sandbox
	view.PausedBy = string(r.PausedBy)
	view.Labels, view.Waivers, view.Volumes = maps.Clone(view.Labels), slices.Clone(view.Waivers), slices.Clone(view.Volumes)
	if view.SecretNames = slices.Clone(view.SecretNames); view.IO != nil {
		view.IO = new(*view.IO)
	}
	if view.Snapshots != nil {
		view.Snapshots = new(*view.Snapshots)
	}
	view.Network, view.DenyPrograms, view.Watch = networkOf(view.Network), slices.Clone(view.DenyPrograms), slices.Clone(view.Watch)
	view.Layers, view.ImageIDs = slices.Clone(view.Layers), maps.Clone(view.ImageIDs)
	return &view
}

// visible is false of a sandbox that is being destroyed or is away, and of the node's own.
func (s *sandbox) visible() bool {
	return s.ending.Load() == nil && !s.away.Load() && !s.record.Load().Probe
}

// note adds to a sandbox's trajectory.
func (n *Node) note(s *sandbox, event api.Event) {
	if s.record.Load().Probe {
		return
	}
	if event.Type == api.EventExecEnded {
		n.commandEnded(s)
	}
	event = s.secrets.Load().redactor().Event(event)
	s.vigil.noteCommand(event)
	n.trajectory.Append(s.id, event)
}

// register makes a stored sandbox known, and sees to its end. It takes over the holdings.
func (n *Node) register(r record, h holdings, secrets *secrets) *sandbox {
	s := &sandbox{id: r.Sandbox.ID, vigil: newVigil(r.Sandbox.Watch), origin: n.snapshots.Hold(r.StartedFrom), graded: n.snapshots.Hold(r.Grading.Snapshot)}
	if r.Sandbox.State == api.StateHibernated {
		s.asleep = n.snapshots.Hold(r.Base)
	}
	s.visitor = make(chan struct{}, 1)
	s.alive, s.endAlive = context.WithCancel(n.closing)
	s.record.Store(&r)
	s.loading.last = r.Fault
	s.secrets.Store(secrets)
	s.touch()
	s.change.Lock()
	defer s.change.Unlock()
	s.expiry = time.AfterFunc(time.Until(s.nextEnd()), func() { n.expire(s) })
	n.install(s, h)
	n.planSnapshot(s)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sandboxes[s.id] = s
	if len(r.Origin) > 0 {
		n.byOrigin[call(r.Origin)] = s
	}
	return s
}

func (n *Node) all() []*sandbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.sandboxes))
}

func (n *Node) lookup(id string) *sandbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sandboxes[id]
}

// madeBy returns the sandbox that the call has made, if that is still there.
func (n *Node) madeBy(c call) *sandbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.byOrigin[c]; s != nil && s.ending.Load() == nil {
		return s
	}
	return nil
}

func (n *Node) find(id string) (*sandbox, error) {
	s := n.lookup(id)
	if err := n.errAway(id, s); err != nil {
		return nil, err
	} else if s != nil && s.ending.Load() == nil {
		return s, nil
	}
	return nil, firstError(n.errKilled(id, s), api.Errorf(api.CodeSandboxNotFound, "there is no sandbox %.64q: it was destroyed, has expired or never existed", id))
}

// findOwned is find for a request that a fenced owner may not make.
func (n *Node) findOwned(ctx context.Context, id string) (*sandbox, error) {
	s, err := n.find(id)
	if err == nil {
		err = n.fence(ctx, s.job())
	}
	return s, err
}

// alter runs work with the sandbox's change held. Its context also ends with the sandbox or the node.
func (n *Node) alter(ctx context.Context, s *sandbox, work func(context.Context) error) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.busy.Done()
	s.change.Lock()
	defer s.change.Unlock()
	defer s.changing.Store(false)
	if err := n.whyGone(s); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	if err := work(ctx); err != nil {
		return firstError(n.whyGone(s), err)
	}
	return nil
}

// alterByID is alter for a request, and returns the sandbox as that leaves it.
func (n *Node) alterByID(ctx context.Context, id string, work func(context.Context, *sandbox) error) (view *api.Sandbox, err error) {
	s, err := n.findOwned(ctx, id)
	if err != nil {
		return nil, err
	}
	err = n.alter(ctx, s, func(ctx context.Context) error {
		// It may have waited long for its turn.
		if err := firstError(n.fence(ctx, s.job()), ctx.Err()); err != nil {
			return err
		}
		err := work(ctx, s)
		s.touch()
		view = s.view()
		return err
	})
	if err != nil {
		return nil, err
	}
	return view, nil
}

// update changes a sandbox's record and stores it. The caller holds s.change.
func (n *Node) update(s *sandbox, change func(*record)) error {
	r := *s.record.Load()
	change(&r)
	if err := n.save(s, r); err != nil {
		return err
	}
	s.record.Store(&r)
	s.expiry.Reset(time.Until(s.nextEnd()))
	return nil
}

// save stores a changed record, unless a bulk delete has just taken it out. The caller holds s.change.
func (n *Node) save(s *sandbox, r record) error {
	err := n.store.put(r)
	if s.ending.Load() != nil {
		return n.store.delete(s.id)
	}
	return err
}

// whyGone returns nil while the sandbox and the node are there.
func (n *Node) whyGone(s *sandbox) error {
	switch why := s.ending.Load(); {
	case why != nil && *why == reasonReplaced: // not that it has moved, as a call may have begun here
		return api.Errorf(api.CodeSandboxLost, "sandbox %s was given up as lost while its node was out of reach", s.id)
	case n.errAway(s.id, s) != nil:
		return n.errMoved(s.id)
	case why != nil:
		return firstError(n.errKilled(s.id, s), api.Errorf(api.CodeSandboxNotFound, "sandbox %s was destroyed meanwhile (%s)", s.id, *why))
	case s.expired():
		return api.Errorf(api.CodeSandboxNotFound, "sandbox %s was destroyed meanwhile (%s)", s.id, reasonTTL)
	case n.closing.Err() != nil:
		return errClosed
	}
	return nil
}

func (s *sandbox) touch() { s.lastActive.Store(time.Now().UnixNano()) }

func (s *sandbox) expired() bool { return !time.Now().Before(s.record.Load().end()) }

// nextEnd returns the soonest that the sandbox's TTL or its idle time can run out.
func (s *sandbox) nextEnd() time.Time {
	view := &s.record.Load().Sandbox
	if view.IdleTimeoutSeconds == 0 || (view.State != api.StateRunning && (view.State != api.StateLost || view.OnIdle != "")) {
		return view.ExpiresAt
	}
	active := time.Now()
	if s.operations.Load() == 0 {
		active = time.Unix(0, s.lastActive.Load())
	}
	if idleAt := active.Add(seconds(view.IdleTimeoutSeconds)); idleAt.Before(view.ExpiresAt) {
		return idleAt
	}
	return view.ExpiresAt
}
