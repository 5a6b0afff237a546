package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// reason says why a sandbox ends.
type reason string

const (
	reasonRequested   reason = "requested"
	reasonTTL         reason = "ttl"
	reasonIdle        reason = "idle"
	reasonJobDeleted  reason = "job_deleted"
	reasonLeaseLapsed reason = "lease_lapsed"
	// reasonInterrupted closes a trajectory whose sandbox went with a crash of the node or its host.
	reasonInterrupted reason = "interrupted"
)

// destroyRetryDelay is the pause before a destroy that failed is tried again.
const destroyRetryDelay = 10 * time.Second

// Destroy returns once everything of the sandbox is gone. It finishes even if the caller gives up.
func (n *Node) Destroy(ctx context.Context, id string) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.busy.Done()
	if s := n.lookup(id); s != nil && !s.away.Load() {
		if err := n.fence(ctx, s.job()); err != nil {
			return err
		}
		defer trace.From(ctx).Stage("destroy", time.Now())
		if err := n.destroy(s, reasonRequested); err != nil {
			return err
		}
	}
	return n.errMoved(id)
}

// destroy may be repeated; the first reason stands.
func (n *Node) destroy(s *sandbox, why reason) (err error) {
	s.end(why)
	s.change.Lock()
	defer s.change.Unlock()
	if s.destroyed {
		return nil
	}
	_, op := n.begin(context.Background(), "destroy", s)
	defer op.end(&err)
	n.ended.sample(s)
	// The record goes first, so that after a crash the rest is reclaimed and not adopted.
	deleteErr := n.store.delete(s.id)
	if err = n.releaseHoldings(s); err == nil && deleteErr != nil {
		err = n.store.delete(s.id) // a full disk has room again now
	}
	if err != nil {
		s.expiry.Reset(destroyRetryDelay)
		return fmt.Errorf("destroy sandbox %s: %w", s.id, err)
	}
	s.destroyed = true
	s.stopTimers()
	s.origin.Release()
	s.asleep.Release()
	s.graded.Release()
	n.forgetPending(s)
	n.dropBackup(s)
	n.settle(s)
	n.judge(s)
	n.note(s, api.Event{Type: api.EventDestroyed, Detail: string(*s.ending.Load())})
	n.logFor(s, slog.LevelDebug, "destroyed", "reason", *s.ending.Load())
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.sandboxes, s.id)
	if origin := call(s.record.Load().Origin); n.byOrigin[origin] == s {
		delete(n.byOrigin, origin)
	}
	return nil
}

// releaseHoldings destroys all but the record. The caller holds s.change.
func (n *Node) releaseHoldings(s *sandbox) (err error) {
	if g := s.current.Load(); !g.released {
		err = n.release(g.holdings)
		g.released = err == nil
	}
	return err
}

// stopTimers needs the caller to hold s.change.
func (s *sandbox) stopTimers() {
	if s.expiry.Stop(); s.schedule != nil {
		s.schedule.Stop()
	}
}

// DestroyMatching hides the sandboxes at once, and reclaims them in the background.
func (n *Node) DestroyMatching(ctx context.Context, which api.Selector) (*api.Deletion, error) {
	if which.Job == "" && len(which.Labels) == 0 {
		return nil, invalid("give a job or a label: an empty selector would destroy every sandbox")
	}
	for _, s := range n.all() {
		if err := n.fence(ctx, s.job()); err != nil && s.matches(which) {
			return nil, err
		}
	}
	return n.destroyMatching(which, reasonRequested)
}

func (n *Node) destroyMatching(which api.Selector, why reason) (*api.Deletion, error) {
	if err := n.enter(); err != nil {
		return nil, err
	}
	doomed := slices.DeleteFunc(n.all(), func(s *sandbox) bool { return !s.matches(which) || !s.end(why) })
	ids := make([]string, len(doomed))
	for i, s := range doomed {
		ids[i] = s.id
	}
	go func() {
		defer n.busy.Done()
		// Few at a time, so that creates go on.
		var reclaim errgroup.Group
		reclaim.SetLimit(4 * native.HostCPUs())
		for _, s := range doomed {
			reclaim.Go(func() error { return n.logFailure(s, n.destroy(s, why)) })
		}
		_ = reclaim.Wait() // each has been logged, and is tried again
	}()
	if err := n.store.delete(ids...); err != nil {
		return nil, err
	}
	return &api.Deletion{Count: len(doomed)}, nil
}

func (n *Node) logFailure(s *sandbox, err error) error {
	if err != nil {
		n.logFor(s, slog.LevelError, "could not clean up", "error", err)
	}
	return err
}

// expire destroys or pauses the sandbox if its time has come, and else waits on.
func (n *Node) expire(s *sandbox) {
	if n.enter() != nil {
		return
	}
	defer n.busy.Done()
	if view := &s.record.Load().Sandbox; (view.OnIdle == api.ActionHibernate || view.OnTTL == api.ActionHibernate) && !s.expired() {
		n.upkeep <- struct{}{}
		defer func() { <-n.upkeep }()
	}
	s.change.Lock()
	s.changing.Store(true) // before looking: see use
	switch view := &s.record.Load().Sandbox; {
	case s.ending.Load() != nil:
	case s.expired() && view.Parked:
		s.end(reasonLeaseLapsed)
	case s.expired():
		s.end(reasonTTL)
	case time.Until(s.nextEnd()) > 0:
	case time.Until(view.ExpiresAt) <= 0 && s.record.Load().end().After(view.ExpiresAt):
		if err := n.restAtTTL(s); s.alive.Err() == nil && n.logFailure(s, err) != nil {
			s.end(reasonTTL) // it must not run on
		}
	case view.OnIdle == "":
		s.end(reasonIdle)
	default:
		if err := n.rest(s.alive, s, view.OnIdle, reasonIdle); s.alive.Err() == nil && n.logFailure(s, err) != nil {
			s.touch() // it is tried again after another wait
		}
	}
	if s.ending.Load() == nil {
		s.expiry.Reset(time.Until(s.nextEnd()))
	}
	s.changing.Store(false)
	s.change.Unlock()
	if why := s.ending.Load(); why != nil {
		_ = n.logFailure(s, n.destroy(s, *why)) // it is tried again
	}
}

// guestEnded frees a sandbox whose channel broke, and keeps its record to say that it was lost.
func (n *Node) guestEnded(g *generation) {
	if g.retired.Load() != nil || n.whyGone(g.sandbox) != nil || n.enter() != nil {
		return
	}
	defer n.busy.Done()
	g.change.Lock()
	defer g.change.Unlock()
	if g.ending.Load() == nil && g.current.Load() == g {
		n.markLost(g.sandbox, service.AsError(n.explain(g, g.guest.Err())))
	}
}

// markLost needs the caller to hold s.change.
func (n *Node) markLost(s *sandbox, cause *api.Error) {
	n.logFor(s, slog.LevelWarn, "lost a sandbox", "error", cause)
	n.note(s, api.Event{Type: api.EventLost, Error: cause})
	lost := *s.record.Load()
	if lost.Sandbox.State = api.StateLost; cause.Blame == api.BlameWorkload {
		lost.Wreck = s.current.Load().wrecked()
	}
	s.record.Store(&lost)
	_ = n.logFailure(s, errors.Join(n.releaseHoldings(s), n.save(s, lost))) // its destroy tries again
}
