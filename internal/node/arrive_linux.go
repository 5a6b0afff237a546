package node

import (
	"context"
	"errors"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// A move's source calls these at its target.
const (
	// stageRoute copies snapshots, and binds nobody.
	stageRoute link.Route[staging, struct{}] = "stage"
	// arriveRoute takes the sandbox. After an error that the target has sent, the source still has it.
	arriveRoute link.Route[arrival, struct{}] = "arrive"
	// verdictRoute is for a source that has not heard. An offer that is still on its way is refused from then on.
	verdictRoute link.Route[question, link.Whereabouts] = "verdict"
)

type staging struct {
	SandboxID string             `json:"sandbox_id"`
	From      link.Member        `json:"from"`
	To        string             `json:"to"`
	Settings  []byte             `json:"settings"`
	Parcels   []*snapshot.Parcel `json:"parcels"`
}

type arrival struct {
	Passport *passport `json:"passport"`
	To       string    `json:"to"`
}

type question struct {
	Offered link.Whereabouts `json:"offered"`
	From    string           `json:"from"`
}

func (n *Node) checkIsMeant(nodeID string) error {
	if nodeID != n.data.nodeID {
		return api.Errorf(api.CodeUnavailable, "node %s has the address of node %.64s now", n.data.nodeID, nodeID)
	}
	return nil
}

// checkCanHost refuses a sandbox that the node would not have made, or could not grade.
func (n *Node) checkCanHost(ctx context.Context, p *plan) error {
	if err := firstError(n.checkRuntime(p), n.checkNodeLabels(p.Request.NodeLabels)); err != nil || p.Task == "" {
		return err
	}
	if _, err := n.currentTask(ctx, p.Task, ""); api.CodeOf(err) != api.CodeTaskNotFound {
		return err
	}
	return nil // it was deleted
}

// A move has two loans at its target: for what the sandbox is, and for what it started from.
func moveLoans(sandboxID string) [2]string {
	return [...]string{"move/" + sandboxID, "origin/" + sandboxID}
}

func (n *Node) stage(ctx context.Context, req staging) error {
	st, err := settingsIn(req.Settings)
	if err := firstError(err, n.checkIsMeant(req.To), n.checkCanHost(ctx, &plan{settings: st, memory: true})); err != nil {
		return err
	}
	for i, token := range moveLoans(req.SandboxID) {
		if i == len(req.Parcels) {
			break
		}
		snap, err := n.receiveFrom(ctx, req.From, req.Parcels[i])
		if err != nil {
			return err
		}
		n.endLoan(token) // only now, as the two share layers
		lent, _ := n.lend(token, func() (*snapshot.Snapshot, error) { return snap.Hold(), nil })
		lent.Release()
		err = n.images.Vet(ctx, snap.Image())
		if snap.Release(); err != nil {
			return err
		}
	}
	return nil
}

// takeTurn orders the arrivals of one sandbox, and the questions about them.
func (n *Node) takeTurn(ctx context.Context, id string) (end func(), _ error) {
	return n.flights.begin(ctx, call(digest("arrival", id)+digest()))
}

func (n *Node) giveVerdict(ctx context.Context, q question) (*link.Whereabouts, error) {
	id := q.Offered.SandboxID
	end, err := n.takeTurn(ctx, id)
	if err != nil {
		return nil, err
	}
	defer end()
	if err := firstError(n.checkIsMeant(q.Offered.Node), n.enter()); err != nil {
		return nil, err
	}
	defer n.busy.Done()
	if n.book.get(id).Term < q.Offered.Term {
		err = n.book.put(link.Whereabouts{SandboxID: id, Term: q.Offered.Term, Node: q.From}, "")
	}
	return new(n.book.get(id).Whereabouts), err
}

func (n *Node) arrive(ctx context.Context, a arrival) error {
	p, r := a.Passport, &a.Passport.Record
	if err := firstError(n.checkIsMeant(a.To), p.check()); err != nil {
		return err
	}
	end, err := n.takeTurn(ctx, r.Sandbox.ID)
	if err != nil {
		return err
	}
	defer end()
	for _, token := range moveLoans(r.Sandbox.ID) {
		defer n.endLoan(token)
	}
	asleep, origin := n.snapshots.Hold(r.Base), n.snapshots.Hold(r.StartedFrom)
	defer asleep.Release()
	defer origin.Release()
	if asleep == nil || origin == nil && r.StartedFrom != "" {
		return api.Errorf(api.CodeUnavailable, "node %s no longer has the sandbox's snapshots", n.data.nodeID)
	}
	r.Sandbox.Encrypted = n.key != nil
	s, err := n.takeIn(p, holdings{}, nil, api.Event{Type: api.EventMoved, Detail: p.From + " to " + n.data.nodeID})
	if err != nil {
		return err
	}
	// The source has its copy until this returns, so processes that cannot go on here go on there.
	var refusal error
	_ = n.alter(s.alive, s, func(ctx context.Context) error { // it fails only if the sandbox or the node has ended
		err := n.carryOn(ctx, s)
		if err != nil && ctx.Err() == nil && n.book.put(link.Whereabouts{SandboxID: s.id, Term: r.Term, Node: p.From}, "") == nil {
			refusal = err
			n.giveUp(s, reasonMoved)
		}
		return nil
	})
	if refusal != nil {
		return errors.Join(refusal, n.destroy(s, reasonMoved))
	}
	n.catchUp(s)
	n.backUpSoon(s)
	return nil
}

// takeIn begins the term of a passport's record, and takes over the holdings. After an error the node does not have the sandbox.
// The caller has the turn, and holds the snapshots that the record names.
func (n *Node) takeIn(p *passport, h holdings, secrets *secrets, event api.Event) (*sandbox, error) {
	r, id := p.Record, p.Record.Sandbox.ID
	if n.book.get(id).Term >= r.Term {
		return nil, api.Errorf(api.CodeUnavailable, "node %s has later news of sandbox %s", n.data.nodeID, id)
	}
	if stale := n.lookup(id); stale != nil {
		n.giveUp(stale, reasonReplaced)
		if err := n.destroy(stale, reasonReplaced); err != nil {
			return nil, err
		}
	}
	r.Settings = n.store.protect(r.Settings)
	err := n.admitPassport(p)
	if err == nil {
		n.trajectory.Append(id, event)
		err = n.store.put(r)
	}
	if err == nil {
		err = n.book.put(link.Whereabouts{SandboxID: id, Term: r.Term, Node: n.data.nodeID, Against: r.Against}, "")
	}
	if err != nil {
		n.trajectory.Append(id, api.Event{Type: api.EventDestroyed, Detail: string(reasonMoved)})
		return nil, errors.Join(err, n.store.delete(id))
	}
	s := n.register(r, h, secrets)
	s.hasPending.Store(len(p.Pending) > 0)
	return s, nil
}
