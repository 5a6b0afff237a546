package node

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// A move is the source's work. It hibernates the sandbox, has the target copy that, writes down that it is offering it for the next
// term, and offers it. From then on the target's word decides who has it, and until the source has heard that word it serves nothing.

const (
	// moveRetryDelay keeps a sandbox from being stopped again and again for a move that fails.
	moveRetryDelay = 30 * time.Second
	verdictPause   = 100 * time.Millisecond
	verdictLimit   = 10 * time.Second
)

// moveFailure is why a sandbox last failed to move.
type moveFailure struct {
	cause *api.Error
	at    time.Time
}

var errInUse = api.Errorf(api.CodeUnavailable, "it is in use")

// checkMovable says why a sandbox cannot move at this moment.
func (n *Node) checkMovable(s *sandbox, minIdle time.Duration) error {
	r := s.record.Load()
	view := &r.Sandbox
	if view.State != api.StateRunning {
		minIdle = min(minIdle, time.Second) // for a call that is about to resume it
	}
	switch {
	case view.State == api.StateLost:
		return s.checkNotLost()
	case slices.ContainsFunc(view.Volumes, isOfHost) || view.CPUSet != "":
		return api.Errorf(api.CodeHostUnsupported, "it has a volume or a cpuset of its host")
	case view.Runtime != api.RuntimeNative:
		return n.checkCanSave(view.Runtime, true)
	// Nobody waits for the commands of a parked one, and they go on after the move.
	case r.Transient || r.Grading.Snapshot != "" || s.operations.Load() > 0 && (!view.Parked || view.State == api.StateRunning):
		return errInUse
	case time.Since(time.Unix(0, s.lastActive.Load())) < minIdle:
		return errInUse
	}
	return nil
}

func (n *Node) residents() (all []link.Resident) {
	noCRIU := n.checkCanDump(true)
	for _, s := range n.all() {
		if !s.visible() {
			continue
		}
		r := link.Resident{
			ID: s.id, Image: s.record.Load().Sandbox.Image, State: s.state(), Shape: n.shapeOf(s), Idle: time.Since(time.Unix(0, s.lastActive.Load())),
		}
		if last := s.unmoved.Load(); last != nil {
			if r.Failure = last.cause; time.Since(last.at) < moveRetryDelay {
				r.Stays = last.cause
			}
		}
		if err := firstError(n.checkMovable(s, 0), noCRIU); err != nil {
			r.Stays = service.AsError(err)
		} else if box := s.current.Load().box; box != nil {
			usage, _ := box.Usage() // without it, the planner predicts
			r.UsedBytes = usage.MemoryBytes
		}
		all = append(all, r)
	}
	return all
}

// departure is one attempt at a move.
type departure struct {
	link.Move
	n    *Node
	s    *sandbox
	peer *link.Peer
}

func (n *Node) move(ctx context.Context, m link.Move) (err error) {
	ctx, op := n.begin(ctx, "move", n.lookup(m.SandboxID))
	defer op.end(&err)
	d := &departure{Move: m, n: n}
	if d.s, err = n.find(m.SandboxID); err != nil {
		return err
	} else if m.To.ID == n.data.nodeID {
		return invalid("sandbox %s is on node %s already", m.SandboxID, m.To.ID)
	}
	if d.peer, err = n.peerAt(m.To.Address); err != nil {
		return err
	}
	if err = d.sendAhead(ctx); err == nil {
		err = d.depart(ctx)
	}
	if code := api.CodeOf(err); err != nil && ctx.Err() == nil && code != api.CodeUnavailable && code != api.CodeNodeFull {
		d.s.unmoved.Store(&moveFailure{service.AsError(err), time.Now()})
	}
	return err
}

// sendAhead copies the image and the files while the sandbox is still served, and learns early whether the target would have it.
func (d *departure) sendAhead(ctx context.Context) error {
	var files, origin *snapshot.Snapshot
	err := d.n.alter(ctx, d.s, func(ctx context.Context) (err error) {
		if err = firstError(d.n.checkMovable(d.s, d.MinIdle), d.n.checkCanDump(true)); err == nil && d.s.asleep == nil {
			origin = d.s.origin.Hold()
			files, err = d.n.capture(ctx, d.s, snapshot.Record{}, toUseAtOnce)
		}
		return err
	})
	defer origin.Release()
	if files == nil {
		return err
	}
	defer files.Release()
	return d.stage(ctx, files, origin)
}

func (d *departure) stage(ctx context.Context, snaps ...*snapshot.Snapshot) (err error) {
	req := staging{SandboxID: d.s.id, From: d.From, To: d.To.ID}
	if req.Settings, err = d.n.store.unprotect(d.s.record.Load().Settings); err != nil {
		return err
	}
	if req.Parcels, err = d.n.parcelsOf(snaps...); err != nil {
		return err
	}
	ctx, stop := d.n.whileListed(ctx, d.To.ID)
	defer stop()
	_, err = stageRoute.Call(ctx, d.peer, req)
	return relayed(ctx, err)
}

// parcelsOf passes over nil.
func (n *Node) parcelsOf(snaps ...*snapshot.Snapshot) (parcels []*snapshot.Parcel, _ error) {
	for _, snap := range snaps {
		if snap != nil {
			p, err := n.parcelOf(snap)
			if err != nil {
				return nil, err
			}
			parcels = append(parcels, p)
		}
	}
	return parcels, nil
}

func (d *departure) depart(ctx context.Context) error {
	n, s, taken := d.n, d.s, false
	err := n.alter(ctx, s, func(ctx context.Context) (err error) {
		s.changing.Store(true) // before looking: see use
		if err := n.checkMovable(s, d.MinIdle); err != nil {
			return err
		}
		why := s.record.Load().PausedBy
		setDefault(&why, reasonMoved)
		if err := n.hibernate(ctx, s, why); err != nil {
			return err
		}
		if err = d.stage(ctx, s.asleep, s.origin); err == nil {
			err = d.offer()
		}
		if taken = err == nil; taken {
			s.away.Store(true)
		} else if !s.away.Load() && s.alive.Err() == nil {
			_ = n.logFailure(s, n.carryOn(s.alive, s)) // or its next use wakes it
		}
		return err
	})
	if taken {
		n.leave(s, d.peer)
	} else if api.CodeOf(err) == api.CodeSandboxMoved && s.ending.Load() == nil {
		return api.Errorf(api.CodeUnavailable, "node %s has yet to say whether it has taken sandbox %s", d.To.ID, s.id)
	}
	return err
}

// offer is not interrupted by a destroy or by its caller, as only its answer says whose the sandbox is.
func (d *departure) offer() error {
	n, s := d.n, d.s
	n.settle(s)
	p, err := n.passportOf(*s.record.Load())
	if err != nil {
		return err
	}
	p.Record.Term = max(p.Record.Term, n.book.get(s.id).Term) + 1
	offered := link.Whereabouts{SandboxID: s.id, Term: p.Record.Term, Node: d.To.ID}
	if err := n.book.put(offered, d.To.Address); err != nil {
		return err
	}
	ctx, stop := n.whileListed(n.closing, d.To.ID)
	defer stop()
	if _, err = arriveRoute.Call(ctx, d.peer, arrival{p, d.To.ID}); err == nil {
		return nil
	}
	if refused := link.Answered(err) || errors.Is(err, link.ErrNotSent); !refused || n.keepAfterAll(offered) != nil {
		n.awaitVerdict(s, whereabouts{Whereabouts: offered, AskAt: d.To.Address})
	}
	return relayed(ctx, err)
}

func (n *Node) keepAfterAll(offered link.Whereabouts) error {
	offered.Node = n.data.nodeID
	return n.book.put(offered, "")
}

// leave ends the node's copy of a sandbox that the peer has taken, and passes on a destroy that came meanwhile.
func (n *Node) leave(s *sandbox, taker *link.Peer) {
	n.giveUp(s, reasonMoved)
	if why := *s.ending.Load(); why == reasonRequested || why == reasonJobDeleted {
		ctx, cancel := context.WithTimeout(n.closing, verdictLimit)
		defer cancel()
		_ = n.logFailure(s, taker.Destroy(ctx, s.id)) // its TTL ends it
	}
	_ = n.logFailure(s, n.destroy(s, reasonMoved)) // it is tried again
}

// awaitVerdict stops serving a sandbox until the node that it was offered to has said whether it took it.
func (n *Node) awaitVerdict(s *sandbox, offered whereabouts) {
	s.away.Store(true)
	n.logFor(s, slog.LevelWarn, "waiting to hear whether another node has taken a sandbox", "other", offered.Node)
	n.busy.Go(func() {
		// Later news of it comes only from a restore, or with its return.
		for duration.Sleep(n.closing, verdictPause) == nil && n.book.get(s.id).Term == offered.Term {
			peer, taken, err := n.askVerdict(offered)
			if err == nil && taken {
				n.leave(s, peer)
				return
			} else if err == nil && n.keepAfterAll(offered.Whereabouts) == nil {
				n.welcomeBack(s)
				return
			}
		}
	})
}

func (n *Node) askVerdict(offered whereabouts) (peer *link.Peer, taken bool, err error) {
	address := n.addressOf(offered.Node)
	setDefault(&address, offered.AskAt)
	if peer, err = n.peerAt(address); err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(n.closing, verdictLimit)
	defer cancel()
	verdict, err := verdictRoute.Call(ctx, peer, question{offered.Whereabouts, n.data.nodeID})
	return peer, err == nil && (verdict.Term > offered.Term || verdict.Node != n.data.nodeID), err
}

func (n *Node) welcomeBack(s *sandbox) {
	s.away.Store(false)
	_ = n.alter(s.alive, s, func(ctx context.Context) error { return n.carryOn(ctx, s) }) // or its next use wakes it
	n.catchUp(s)
}

// catchUp does to a sandbox what its job did to the others while no node served it.
func (n *Node) catchUp(s *sandbox) {
	if j := n.jobNamed(s.job()); j.EndedBy != "" {
		_ = n.logFailure(s, n.destroy(s, j.EndedBy)) // it is tried again
	} else if j.Name != "" && j.ParkedUntil.IsZero() == s.record.Load().Sandbox.Parked {
		go n.followJob(j.Name)
	}
}
