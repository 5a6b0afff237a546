package node

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// Why a node's copy of a sandbox ends while another node has the sandbox. The first is also why one is hibernated on its way.
const (
	reasonMoved    reason = "moved"
	reasonReplaced reason = "replaced"
)

func (n *Node) openMoves() error {
	n.loans.byToken = map[string]*loan{}
	return firstError(n.book.open(filepath.Join(n.cfg.DataDir, "whereabouts")), n.openBackups())
}

func (n *Node) handleMoves(s *link.Server) {
	n.shareSnapshots(s)
	n.shareForks(s)
	link.DrainingRoute.Handle(s, n.setDraining)
	link.LocateRoute.Handle(s, n.locate)
	link.ResidentsRoute.Handle(s, func(context.Context, struct{}) (*[]link.Resident, error) { return new(n.residents()), nil })
	link.MoveRoute.Handle(s, acting(n, n.move))
	stageRoute.Handle(s, acting(n, n.stage))
	arriveRoute.Handle(s, acting(n, n.arrive))
	verdictRoute.Handle(s, n.giveVerdict)
	link.BackupRoute.Handle(s, n.describeBackup)
	link.RestoreRoute.Handle(s, n.restore)
	link.LearnRoute.Handle(s, acting(n, n.learn))
	link.FencesRoute.Handle(s, func(_ context.Context, nodeID string) (*[]link.Whereabouts, error) {
		return new(n.book.matching(func(w whereabouts) bool { return slices.Contains(w.Against, nodeID) })), nil
	})
	link.UnfenceRoute.Handle(s, acting(n, func(_ context.Context, req link.Unfence) error { return n.book.unfence(req) }))
}

// errMoved returns nil unless another node has the sandbox, as far as this one knows.
func (n *Node) errMoved(id string) error {
	if w := n.book.get(id); w.Node != "" && w.Node != n.data.nodeID {
		return api.Errorf(api.CodeSandboxMoved, "sandbox %s has moved to node %s: reach it through a gateway", id, w.Node)
	}
	return nil
}

// errAway is errMoved, but nil while the node serves the sandbox, which may be nil.
func (n *Node) errAway(id string, s *sandbox) error {
	if s != nil && !s.away.Load() {
		return nil
	}
	return n.errMoved(id)
}

func (n *Node) shapeOf(s *sandbox) link.Shape {
	r := s.record.Load()
	st, _ := n.store.unpackSettings(r.Settings) // whatever would use the shape meets any error
	st.Request.Class = r.Sandbox.Class
	return shapeOf(st.Request, r.Sandbox.Encrypted)
}

func (n *Node) locate(ctx context.Context, req link.Locate) (*link.Location, error) {
	s := n.lookup(req.SandboxID)
	if s != nil && req.Use {
		if s.touch(); s.changing.Load() {
			_ = n.alter(ctx, s, func(context.Context) error { return nil }) // what has become of it is the answer
		}
	}
	found := new(link.Location)
	if s == nil {
		found.Interrupted = n.trajectory.End(req.SandboxID) == string(reasonInterrupted)
	} else if s.ending.Load() == nil {
		found.Leaving = s.away.Load()
		found.Here, found.Shape = !found.Leaving, n.shapeOf(s)
	}
	found.Whereabouts = n.book.get(req.SandboxID).Whereabouts
	return found, nil
}

// learn returns once no copy of an earlier term is served, nor would be after a restart.
func (n *Node) learn(_ context.Context, all []link.Whereabouts) (errs error) {
	for _, news := range all {
		if news.Term <= n.book.get(news.SandboxID).Term || news.Node == n.data.nodeID { // only an arrival brings one here
			continue
		}
		news.Against = slices.DeleteFunc(news.Against, func(node string) bool { return node == n.data.nodeID })
		errs = errors.Join(errs, n.book.put(news, ""))
		if s := n.lookup(news.SandboxID); s != nil && s.record.Load().Term < news.Term {
			n.giveUp(s, reasonReplaced)
			n.busy.Go(func() { _ = n.logFailure(s, n.destroy(s, reasonReplaced)) }) // it is tried again
		}
	}
	n.backups.stir()
	return errs
}

// giveUp stops serving a sandbox that another node has, and reports whether nothing else had ended it. The caller destroys it.
func (n *Node) giveUp(s *sandbox, why reason) bool {
	s.away.Store(true)
	return s.end(why)
}

// recoverMoves takes up each move where a crash has left it.
func (n *Node) recoverMoves() (errs error) {
	for _, s := range n.all() {
		r, w := s.record.Load(), n.book.get(s.id)
		switch {
		case r.Term > w.Term:
			errs = errors.Join(errs, n.book.put(link.Whereabouts{SandboxID: s.id, Term: r.Term, Node: n.data.nodeID, Against: r.Against}, ""))
		case w.Term == 0 || w.Node == n.data.nodeID:
		case w.AskAt != "":
			n.awaitVerdict(s, w)
			continue
		default:
			n.giveUp(s, reasonReplaced)
			_ = n.logFailure(s, n.destroy(s, reasonReplaced)) // it is tried again
			continue
		}
		if r.PausedBy == reasonMoved {
			n.busy.Go(func() { _ = n.alter(s.alive, s, func(ctx context.Context) error { return n.carryOn(ctx, s) }) }) // or its next use wakes it
		}
	}
	return errs
}

// carryOn wakes a sandbox that was hibernated only to be moved. The caller holds s.change.
func (n *Node) carryOn(ctx context.Context, s *sandbox) error {
	if s.record.Load().PausedBy != reasonMoved {
		return nil
	}
	return n.resume(ctx, s, reasonMoved)
}
