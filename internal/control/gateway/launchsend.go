package gateway

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

// sendAll sends the parts that are not done, and takes out those that are to go elsewhere.
func (l *launching) sendAll(ctx context.Context) error {
	todo := slices.DeleteFunc(slices.Clone(l.parts), func(p *piece) bool { return p.done })
	var sending sync.WaitGroup
	for _, p := range todo[1:] {
		sending.Go(func() { l.sendPart(ctx, p) })
	}
	l.sendPart(ctx, todo[0])
	sending.Wait()
	todo = slices.DeleteFunc(todo, func(p *piece) bool { return p.done })
	if len(todo) == 0 {
		return nil
	}
	if ctx.Err() != nil {
		// As on a node: a batch is undone, and what else was made is left for a repeat.
		if l.agreement == nil || l.own && l.count > 1 {
			return l.giveUp(ctx, todo[0].err)
		}
		return todo[0].err
	}
	if slices.ContainsFunc(todo, func(p *piece) bool { return api.CodeOf(p.err) == link.CodeSuperseded }) {
		l.agreement.wary = true
		if err := l.agreement.read(ctx); err != nil {
			return err
		}
		if err := l.follow(ctx); err != nil {
			return l.giveUp(ctx, err)
		}
		return nil
	}
	var fatal, pinned error
	for _, p := range todo {
		switch l.judge(ctx, p) {
		case sendAgain:
			continue
		case stays:
			pinned = p.err
			continue
		case fails:
			fatal = p.err
		case movesOn:
			l.failure = p.err
		}
		l.parts = slices.DeleteFunc(l.parts, func(other *piece) bool { return other == p })
	}
	if fatal == nil && (pinned == nil || l.agreement != nil) {
		return pinned
	}
	return l.giveUp(ctx, cmp.Or(fatal, pinned))
}

func (l *launching) keyOf(p part) string { return digest(l.salt, p.Name) }

func (l *launching) sendPart(ctx context.Context, p *piece) {
	m, req := l.g.member(p.Node), l.want.sandbox
	if m == nil {
		p.err = api.Errorf(api.CodeUnavailable, "node %s: %w", p.Node, link.ErrNotSent)
		return
	}
	if p.err = l.g.prepare(ctx, m, &req); p.err != nil {
		return
	}
	caller := link.CallerOf(ctx)
	caller.Reserved, caller.Refusal = l.reserved != nil, l.overQuota
	if caller.Placed = l.want.only == nil; len(p.grants) > 0 {
		caller.Waited = p.grants[0].Waited
	}
	if l.agreement != nil {
		caller.Claim = l.agreement.plan.claim
	}
	if grants := p.grants; l.want.runs { // its sandbox is soon in the node's status, and gone when the call returns
		defer time.AfterFunc(l.g.cfg.PollInterval, func() { report(grants, (*placement.Grant).Created) }).Stop()
	}
	if p.result, p.err = l.send(api.WithIdempotencyKey(link.WithCaller(ctx, caller), l.keyOf(p.part)), m, req, p.Count); !notSent(p.err) {
		p.sends++
	}
	if p.done = p.err == nil; p.done && !l.want.runs {
		report(p.grants, (*placement.Grant).Created)
	}
}

// fate is what becomes of a part that has failed.
type fate int

const (
	sendAgain fate = iota
	stays          // it may have been done, so a repeat must go to the same node
	movesOn
	fails
)

// judge makes sure that a part has not been done and never will be, or will be undone, before it lets it go.
func (l *launching) judge(ctx context.Context, p *piece) fate {
	const maxSends = 3
	m, code := l.g.member(p.Node), api.CodeOf(p.err)
	heard := !notSent(p.err)
	if !l.own || p.sends > 0 {
		voided, err := &link.Voided{}, p.err
		if m != nil {
			voided, err = link.VoidRoute.Call(ctx, m.Peer, link.Void{Node: p.Node, Key: l.keyOf(p.part), Count: p.Count})
		}
		switch heard = err == nil; {
		case heard && voided.Begun && p.sends < maxSends && (code == api.CodeUnavailable || code == api.CodeNodeFull):
			return sendAgain // the reply was lost, or a repeat has had better luck
		case heard && voided.Begun, !heard && !l.mayAbandon(m, p):
			return stays
		case !heard:
			l.abandoned = append(l.abandoned, p)
		}
	}
	if !heard || code == api.CodeNodeFull {
		report(p.grants, (*placement.Grant).Refused)
	}
	l.drop([]*piece{p})
	switch {
	case code == api.CodeIdempotencyMismatch && !l.own: // a repeat has voided it
		return movesOn
	case l.want.only != nil:
		return fails
	case code == api.CodeNodeFull && time.Since(l.began) < l.patience():
		return movesOn
	case !heard:
	case !slices.Contains(faultsOfANode, code) || l.failures == maxFailures:
		return fails
	default:
		l.failures++
	}
	l.excluded = append(l.excluded, p.Node)
	return movesOn
}

// faultsOfANode are the errors that another node may not give.
var faultsOfANode = []api.Code{
	api.CodeUnavailable, api.CodeNodeDiskFull, api.CodeHostUnsupported, api.CodeKeyUnavailable, api.CodeCRIUUnavailable, api.CodeVolumeDenied,
}

// mayAbandon reports whether a part that may have been done on a silent node can be done on another as well.
func (l *launching) mayAbandon(m *member, p *piece) bool {
	lost := m != nil && l.g.isLost(m)
	if m == nil {
		lost = time.Since(l.g.view.Load().silentSince) >= l.g.cfg.LostAfter
	}
	if lost && l.want.runs {
		p.err = api.Errorf(api.CodeSandboxLost, "node %s is lost, and the command may have run there", p.Node)
	}
	hasOthers := slices.ContainsFunc(l.g.up(), func(other *member) bool { return other != m })
	return !l.want.runs && (l.own || lost) && l.want.only == nil && hasOthers
}
