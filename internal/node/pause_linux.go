package node

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// Why a sandbox is resumed, beside reasonRequested.
const (
	resumedByUse reason = "used"
	resumedByJob reason = "job_reopened"
)

// Pause freezes a sandbox, or hibernates it. If that fails, it is as it was.
func (n *Node) Pause(ctx context.Context, id string, req api.PauseRequest) (*api.Sandbox, error) {
	return repeatableIn(ctx, n, id, "pause "+id, req, func(call) (*api.Sandbox, error) { return n.pauseByID(ctx, id, req) })
}

func (n *Node) pauseByID(ctx context.Context, id string, req api.PauseRequest) (*api.Sandbox, error) {
	return n.alterByID(ctx, id, func(ctx context.Context, s *sandbox) error {
		stop := n.pause
		if req.Hibernate {
			stop = n.hibernate
		}
		if err := stop(ctx, s, reasonRequested); err != nil || !req.StopTTL {
			return err
		}
		return n.stopTTL(s, s.record.Load().ttl())
	})
}

// Resume lets a paused or hibernated sandbox run.
func (n *Node) Resume(ctx context.Context, id string) (*api.Sandbox, error) {
	return repeatableIn(ctx, n, id, "resume "+id, nil, func(call) (*api.Sandbox, error) { return n.resumeByID(ctx, id) })
}

func (n *Node) resumeByID(ctx context.Context, id string) (*api.Sandbox, error) {
	return n.alterByID(ctx, id, func(ctx context.Context, s *sandbox) error {
		return firstError(s.checkNotLost(), n.resume(ctx, s, reasonRequested))
	})
}

// The functions below need the caller to hold s.change.

func (s *sandbox) checkNotLost() error {
	if s.state() == api.StateLost {
		return s.errLost("reset or destroy it")
	}
	return nil
}

// freeze stops the workload, and the guest's part in it. After an error both run.
func (n *Node) freeze(ctx context.Context, g *generation) error {
	deadline := g.record.Load().end()
	if g.box.GuestSharesLimits() {
		deadline = time.Time{} // it could not be told of a later one
	}
	err := n.suspend(g, true, deadline)
	if err == nil {
		err = g.box.Freeze(ctx)
	}
	if err != nil {
		_ = n.thaw(g) // it fails only for the same cause
	}
	return err
}

func (n *Node) thaw(g *generation) error {
	err := g.box.Thaw()
	if g.guestFrozen() {
		return n.explain(g, firstError(g.guest.Err(), err))
	}
	return firstError(err, n.suspend(g, false, g.record.Load().end()))
}

func (n *Node) suspend(g *generation, on bool, deadline time.Time) error {
	req := &wire.Suspend{On: on}
	if !deadline.IsZero() {
		req.Deadline = deadline.UnixNano()
	}
	return n.ask(g, req, nil)
}

func (n *Node) pause(ctx context.Context, s *sandbox, why reason) (err error) {
	if s.state() != api.StateRunning {
		return s.checkNotLost()
	}
	ctx, op := n.begin(ctx, "pause", s)
	defer op.end(&err)
	s.changing.Store(true)
	g := s.current.Load()
	if err := n.freeze(ctx, g); err != nil {
		return err
	}
	if err := n.update(s, func(r *record) { r.Sandbox.State, r.Box.Frozen, r.PausedBy = api.StatePaused, true, why }); err != nil {
		return errors.Join(err, n.thaw(g))
	}
	n.note(s, api.Event{Type: api.EventPaused, Detail: string(why)})
	if b, isNative := g.box.(*native.Box); isNative && native.HostHasSwap() {
		time.AfterFunc(pushOutDelay, func() { n.pushOut(g, b) })
	}
	return nil
}

// pushOutDelay spares a short pause the trip to swap and back.
const pushOutDelay = time.Second

func (n *Node) pushOut(g *generation, b *native.Box) {
	n.pushes <- struct{}{}
	defer func() { <-n.pushes }()
	if g.state() != api.StatePaused || g.current.Load() != g || g.alive.Err() != nil {
		return
	}
	if err := b.PushOut(g.alive); err != nil && g.alive.Err() == nil {
		n.logFor(g.sandbox, slog.LevelWarn, "could not push a paused sandbox to swap", "error", err)
	}
}

func (n *Node) hibernate(ctx context.Context, s *sandbox, why reason) (err error) {
	was := s.state()
	if was == api.StateHibernated {
		return nil
	}
	ctx, op := n.begin(ctx, "hibernate", s)
	defer op.end(&err)
	if err := firstError(s.checkNotLost(), n.checkCanSave(s.runtime(), true)); err != nil {
		return err
	}
	// Frozen throughout, so that it does nothing between the dump and its end.
	s.changing.Store(true)
	g := s.current.Load()
	if was == api.StateRunning {
		if err := n.freeze(ctx, g); err != nil {
			return err
		}
	}
	snap, err := n.capture(ctx, s, snapshot.Record{Snapshot: api.Snapshot{Memory: true}}, toHibernate)
	if err == nil {
		err = n.update(s, func(r *record) {
			r.Sandbox.State, r.Base, r.Box, r.PausedBy = api.StateHibernated, snap.ID(), native.State{}, why
		})
	}
	if err != nil {
		if snap.Release(); was == api.StateRunning {
			_ = n.thaw(g) // a guest that has died is noticed elsewhere
		}
		return err
	}
	s.asleep = snap
	n.install(s, holdings{})
	n.retire(g, errHibernated)()
	n.note(s, api.Event{Type: api.EventHibernated, Detail: string(why)})
	return nil
}

var errHibernated = api.Errorf(api.CodeUnavailable, "the sandbox was hibernated meanwhile; a repeat of the request resumes it")

// rest is hibernate for the node's own reasons. A sandbox that cannot be dumped is paused.
func (n *Node) rest(ctx context.Context, s *sandbox, action api.Action, why reason) error {
	if action == api.ActionHibernate {
		err := n.hibernate(ctx, s, why)
		if err == nil || ctx.Err() != nil {
			return err
		}
		n.note(s, api.Event{Type: api.EventHibernated, Detail: string(why), Error: service.AsError(err)})
	}
	return n.pause(ctx, s, why)
}

// resume does nothing to a sandbox that is running or lost.
func (n *Node) resume(ctx context.Context, s *sandbox, why reason) (err error) {
	event := api.Event{Type: api.EventResumed, Detail: string(why)}
	switch s.state() {
	case api.StatePaused:
		_, op := n.begin(ctx, "resume", s)
		defer op.end(&err)
		s.changing.Store(true)
		s.touch()
		if err := n.update(s, (*record).run); err != nil {
			return err
		}
		n.note(s, event)
		return n.thaw(s.current.Load())
	case api.StateHibernated:
		ctx, op := n.begin(ctx, "wake", s)
		defer op.end(&err)
		return n.awaken(ctx, s, event)
	}
	return nil
}

func (n *Node) awaken(ctx context.Context, s *sandbox, event api.Event) (err error) {
	p := &plan{base: s.asleep.Hold(), memory: true, waking: true}
	if p.base == nil {
		return api.Errorf(api.CodeSandboxLost, "sandbox %s was lost: what it was hibernated to has left the node's disk", s.id)
	}
	defer p.base.Release()
	if p.settings, err = n.store.unpackSettings(s.record.Load().Settings); err != nil {
		return err
	}
	if err := n.regenerate(ctx, s, p, event); err != nil {
		return err
	}
	_ = n.logFailure(s, p.base.DropDumps()) // else they go with the generation
	return nil
}

func (r *record) run() {
	r.Sandbox.State, r.Box.Frozen, r.PausedBy, r.Wreck = api.StateRunning, false, "", ""
	if r.TTLOnResume > 0 {
		r.setTTL(r.TTLOnResume)
		r.TTLOnResume = 0
	}
}

func (r *record) unpark() {
	if r.Sandbox.Parked {
		r.Sandbox.Parked, r.Sandbox.ExpiresAt, r.TTLLeft = false, time.Now().UTC().Add(r.TTLLeft), 0
	}
}
