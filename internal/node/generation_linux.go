package node

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/node/admission"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// generation is a sandbox from one start of a guest to the next. A reset or a hibernation ends it.
type generation struct {
	*sandbox
	holdings               // none while hibernated, or if it was lost before this node started
	guest    *wire.Session // likewise
	acks     pendingAcks
	retired  atomic.Pointer[api.Error] // what its calls fail with, once it has been replaced
	silenced atomic.Bool               // its workload kept the guest from answering
	wrecked  func() string             // asks its box once, before that is destroyed
	released bool                      // under change
}

// holdings is what a sandbox takes of the node.
type holdings struct {
	ticket *admission.Ticket
	lease  *image.Lease
	chain  *snapshot.Chain
	box    box
	guard  *guard
}

// release gives back whichever of them there are. After an error it may be repeated.
func (n *Node) release(h holdings) error {
	if h.box != nil {
		// Each teardown blocks threads, and thousands of TTLs can end in one second.
		n.teardowns <- struct{}{}
		err := h.box.Destroy()
		if <-n.teardowns; err != nil {
			return err
		}
	}
	if h.guard.close(); h.chain != nil {
		h.chain.Release()
	}
	if h.lease != nil {
		h.lease.Release()
	}
	if h.ticket != nil {
		h.ticket.Release()
	}
	return nil
}

// install begins a generation. The caller holds s.change.
func (n *Node) install(s *sandbox, h holdings) *generation {
	g := &generation{sandbox: s, holdings: h}
	if h.box != nil {
		g.guest, g.wrecked = h.box.Guest(), sync.OnceValue(g.findWreck)
		h.guard.owner.Store(s)
		n.trackLazyReads(g)
		context.AfterFunc(g.guest.Context(), func() { n.guestEnded(g) })
		if h.box.GuestSharesLimits() {
			go n.watchGuest(g)
		}
	}
	s.current.Store(g)
	return g
}

// retire ends the processes of a generation that has been replaced, and returns the rest of its
// teardown. The caller holds g.change.
func (n *Node) retire(g *generation, cause *api.Error) (finish func()) {
	if g.retired.Store(cause); g.released {
		return func() {}
	}
	if g.released = true; g.box != nil {
		_ = g.box.Kill() // the teardown tries again
	}
	return func() {
		h := g.holdings
		if n.logFailure(g.sandbox, n.release(h)) != nil {
			h.box = nil // the runtime's sweep goes on with it
			_ = n.release(h)
		}
	}
}

// reach finds a sandbox's guest, and resumes the sandbox if need be.
func (n *Node) reach(ctx context.Context, id string) (*generation, error) {
	s, err := n.findOwned(ctx, id)
	if err != nil {
		return nil, err
	}
	s.touch()
	return n.wake(ctx, s)
}

func (n *Node) wake(ctx context.Context, s *sandbox) (*generation, error) {
	changing, state, g := s.changing.Load(), s.state(), s.current.Load()
	if changing || state == api.StatePaused || state == api.StateHibernated || g.guest == nil {
		if err := n.alter(ctx, s, func(ctx context.Context) error {
			if state := s.state(); !service.MayWake(ctx) && (state == api.StatePaused || state == api.StateHibernated) {
				return api.Errorf(api.CodeSandboxNotFound, "sandbox %s is paused", s.id)
			}
			err := firstError(n.fence(ctx, s.job()), ctx.Err())
			if err == nil {
				err = n.resume(ctx, s, resumedByUse)
			}
			g = s.current.Load()
			return err
		}); err != nil {
			return nil, err
		}
	}
	if g.guest == nil {
		return nil, s.errLostEarlier()
	}
	return g, nil
}

// errLostEarlier is for a sandbox that this node has never had a guest of.
func (s *sandbox) errLostEarlier() *api.Error {
	return s.errLost("its guest died while the node was down")
}

func (s *sandbox) errLost(how string) *api.Error {
	if wreck := s.record.Load().Wreck; wreck != "" {
		return errWrecked(s.id, wreck)
	}
	return api.Errorf(api.CodeSandboxLost, "sandbox %s was lost: %s", s.id, how)
}

func errWrecked(id, how string) *api.Error {
	err := api.Errorf(api.CodeSandboxLost, "sandbox %s was lost through its own workload: %s", id, how)
	err.Blame = api.BlameWorkload
	return err
}

// use is reach for one command, transfer or connection. If it succeeds, the caller must call done.
func (n *Node) use(ctx context.Context, id string) (*generation, error) {
	s, err := n.findOwned(ctx, id)
	if err != nil {
		return nil, err
	}
	// Counted first, so that either this sees an idle pause coming or the pause sees this.
	var g *generation
	if s.operations.Add(1) > api.MaxOperations {
		err = api.Errorf(api.CodeTooManyOperations, "sandbox %s already has %d commands, transfers and connections under way", id, api.MaxOperations)
	} else {
		g, err = n.wake(ctx, s)
	}
	if err != nil {
		s.done()
	}
	return g, err
}

func (s *sandbox) done() {
	s.touch()
	s.operations.Add(-1)
}

// ask sends a request that the guest answers at once. It is not the caller's to interrupt.
func (n *Node) ask(g *generation, req wire.Request, result wire.Message) error {
	ctx, cancel := context.WithTimeout(context.Background(), guestAnswerLimit)
	defer cancel()
	return n.explain(g, g.guest.Call(ctx, req, result))
}

// explain types an error from the guest's channel by what has become of the sandbox.
func (n *Node) explain(g *generation, err error) error {
	if _, closed := errors.AsType[*wire.ClosedError](err); err != nil && !closed {
		if fault := g.loading.takeRecentFault(); fault != nil {
			n.saveFault(g.sandbox)
			return fault
		}
	}
	if source, ok := errors.AsType[*wire.SourceError](err); ok && api.CodeOf(err) == "" {
		return api.Errorf(api.CodeInvalidRequest, "%w", source)
	}
	if errors.Is(err, wire.ErrProtocol) {
		g.guest.Close() // nothing more that it says can be believed
	} else if _, closed := errors.AsType[*wire.ClosedError](err); !closed {
		return g.withoutSecrets(err)
	}
	if cause := g.retired.Load(); cause != nil {
		return cause
	}
	if gone := n.whyGone(g.sandbox); gone != nil {
		return gone
	}
	if wreck := g.wrecked(); wreck != "" {
		return errWrecked(g.id, wreck)
	}
	return g.errLost(err.Error()) // not wrapped: an io.EOF would pass for the end of a download
}

// guestFrozen reports whether the guest cannot answer now. It has no deadline meanwhile.
func (g *generation) guestFrozen() bool { return g.box.GuestSharesLimits() && g.box.Frozen() }
