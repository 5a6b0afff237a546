package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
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
