package gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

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

// bury undoes what another's plan has given up.
func (l *launching) bury(ctx context.Context) {
	l.undo(ctx, l.agreement.plan.Dead)
	l.agreement.plan.Dead = nil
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
