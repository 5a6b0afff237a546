package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

const (
	// maxFailures bounds the nodes that may fail one call, though they are up and have room.
	maxFailures = 3
	// maxDefeats bounds the plans that a call may lose to its own repeats.
	maxDefeats = 32
	// undoLimit bounds the clearing up after a call.
	undoLimit = time.Minute
)

// launching is one call that makes sandboxes, on its way through the queue to the nodes.
type launching struct {
	g     *Gateway
	want  demand
	count int
	send  func(ctx context.Context, m *member, req api.CreateRequest, count int) (any, error)

	// agreement is nil for a call with no key, which nobody repeats.
	agreement *agreement
	salt      string // of its parts' keys
	// own says that no repeat has been seen to follow its parts.
	own   bool
	parts []*piece
	// abandoned are on nodes that could not be heard. They are undone once a plan without them has won.
	abandoned []*piece

	began    time.Time
	excluded []string
	failures int
	failure  error // the last that sent a part elsewhere
	defeats  int
	reserved *reservation
	// overQuota lets a repeat collect what has been made, and make nothing.
	overQuota *api.Error
}

// piece is a part, and how it has fared here.
type piece struct {
	part
	grants []*placement.Grant
	sends  int  // that may have arrived
	done   bool // with result
	result any
	err    error
}

// run returns the result of each part.
func (l *launching) run(ctx context.Context) (results []any, err error) {
	if l.agreement, err = l.g.newAgreement(ctx, &l.want); err != nil {
		return nil, err
	}
	l.began, l.own, l.salt = time.Now(), true, cmp.Or(api.IdempotencyKey(ctx), rand.Text())
	defer func() {
		l.drop(l.parts)
		l.reserved.end()
	}()
	for l.missing() > 0 || slices.ContainsFunc(l.parts, func(p *piece) bool { return !p.done }) {
		if l.missing() == 0 {
			err = l.sendAll(ctx)
		} else if err = l.place(ctx); err != nil {
			err = l.giveUp(ctx, err)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, p := range l.parts {
		results = append(results, p.result)
	}
	return results, nil
}

// missing counts the sandboxes that have no node.
func (l *launching) missing() int {
	missing := l.count
	for _, p := range l.parts {
		missing -= p.Count
	}
	return missing
}

// place finds nodes for what is missing, and has that agreed, unless it meets a repeat's plan.
func (l *launching) place(ctx context.Context) error {
	isFirst := l.agreement != nil && l.agreement.plan.Content == ""
	// A repeat needs neither room nor quota, which it may itself have taken. So it looks before it waits or fails.
	isRepeat := func() (bool, error) {
		if !isFirst || ctx.Err() != nil {
			return false, nil
		}
		if err := l.agreement.read(ctx); err != nil {
			return false, err
		}
		if l.bury(ctx); l.agreement.plan.Content == "" {
			return false, nil
		}
		return true, l.follow(ctx)
	}
	more, err := l.admit(ctx, !isFirst)
	if isFirst && api.CodeOf(err) == api.CodeNodeFull {
		if repeat, err := isRepeat(); repeat || err != nil {
			return err
		}
		more, err = l.admit(ctx, true)
	}
	if err != nil {
		if repeat, err := isRepeat(); repeat || err != nil {
			return err
		}
		return err
	}
	l.parts = append(l.parts, more...)
	next := plan{Shared: !l.own}
	for _, p := range l.parts {
		next.Parts = append(next.Parts, p.part)
	}
	return errorOf(l.propose(ctx, next))
}

// propose has a plan agreed, or else follows the one that has been.
// A plan with no parts gives up all that there were.
func (l *launching) propose(ctx context.Context, next plan) (won bool, err error) {
	dead := l.abandoned
	if next.Parts == nil {
		dead = slices.Concat(dead, l.parts)
	}
	for _, p := range dead {
		next.Dead = append(next.Dead, p.part)
	}
	if l.agreement != nil {
		if next.Parts != nil {
			next.Content = l.agreement.content
		}
		if won, err = l.agreement.propose(ctx, next); err != nil {
			l.own = false // who has won is unknown
			return false, &unsettledError{err}
		} else if !won {
			return false, l.follow(ctx)
		}
		l.agreement.plan.Dead = nil
	}
	l.undo(ctx, next.Dead)
	l.abandoned = nil
	return true, nil
}

// bury undoes what another's plan has given up.
func (l *launching) bury(ctx context.Context) {
	l.undo(ctx, l.agreement.plan.Dead)
	l.agreement.plan.Dead = nil
}

// unsettledError ends a call whose plan may stand, so that nothing of it may be undone.
type unsettledError struct{ error }

// follow takes up a plan that another has written.
func (l *launching) follow(ctx context.Context) error {
	a := l.agreement
	for ; ; l.defeats++ {
		if l.own = false; l.defeats >= maxDefeats {
			return &unsettledError{api.Errorf(api.CodeUnavailable, "too many calls at once have this idempotency key")}
		}
		if l.bury(ctx); a.plan.Content == "" || a.plan.Shared && !a.plan.contested {
			break
		}
		if won, err := a.propose(ctx, plan{Content: a.content, Parts: a.plan.Parts, Shared: true}); err != nil {
			return &unsettledError{err}
		} else if won {
			break
		}
	}
	l.defeats++
	had := l.parts
	l.parts, l.abandoned, l.own = nil, nil, a.plan.Content == ""
	for _, agreed := range a.plan.Parts {
		p := &piece{part: agreed}
		if i := slices.IndexFunc(had, func(p *piece) bool { return p.part == agreed }); i >= 0 {
			p = had[i]
			had = slices.Delete(had, i, i+1)
		}
		l.parts = append(l.parts, p)
	}
	l.drop(had) // whoever left them out has voided them
	return nil
}

// giveUp ends a call that cannot be completed under its plan: all or none. It returns nil if a repeat has a later plan.
func (l *launching) giveUp(ctx context.Context, cause error) error {
	if unsettled, ok := errors.AsType[*unsettledError](cause); ok {
		return unsettled.error
	}
	if l.agreement != nil && l.agreement.plan.Content != l.agreement.content {
		return cause
	}
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
	defer cancel()
	if won, err := l.propose(detached, plan{}); !won && err == nil && ctx.Err() == nil {
		return nil
	}
	return cause
}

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

// undo destroys what the parts have made, now or when their node is back.
func (l *launching) undo(ctx context.Context, parts []part) {
	var undoing sync.WaitGroup
	for _, p := range parts {
		void := link.Void{Node: p.Node, Key: l.keyOf(p), Count: p.Count, Undo: true}
		silent := slices.ContainsFunc(l.abandoned, func(gone *piece) bool { return gone.part == p })
		undoing.Go(func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
			defer cancel()
			if m := l.g.member(p.Node); silent || m == nil || errorOf(link.VoidRoute.Call(ctx, m.Peer, void)) != nil {
				l.g.relay(ctx, void)
			}
		})
	}
	undoing.Wait()
}

// relay leaves a void with two other nodes, so that it outlasts this replica.
func (g *Gateway) relay(ctx context.Context, void link.Void) {
	others := slices.DeleteFunc(slices.Clone(g.up()), func(m *member) bool { return m.id == void.Node })
	slices.SortFunc(others, func(a, b *member) int { return cmp.Compare(link.Rank(void.Key, a.id), link.Rank(void.Key, b.id)) })
	answers := each(others[:min(2, len(others))], func(m *member) (*struct{}, error) { return link.RelayVoidRoute.Call(ctx, m.Peer, void) })
	if !slices.ContainsFunc(answers, func(a answer[*struct{}]) bool { return a.err == nil }) {
		g.log.Warn("a node may have sandboxes that no caller knows of, until their TTL", "node", void.Node, "count", void.Count)
	}
}

// drop gives back the room of parts that have not been made.
func (l *launching) drop(parts []*piece) {
	for _, p := range parts {
		if !p.done || l.want.runs {
			report(p.grants, (*placement.Grant).Failed)
		}
	}
}

func report(grants []*placement.Grant, end func(*placement.Grant)) {
	for _, grant := range grants {
		end(grant)
	}
}
