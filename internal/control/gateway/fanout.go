package gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// answer is one node's.
type answer[T any] struct {
	from  *member
	value T
	err   error
}

// each calls the nodes side by side, and returns their answers in the same order.
func each[T any](nodes []*member, call func(*member) (T, error)) []answer[T] {
	answers := make([]answer[T], len(nodes))
	var calls sync.WaitGroup
	for i, m := range nodes {
		calls.Go(func() {
			value, err := call(m)
			answers[i] = answer[T]{m, value, err}
		})
	}
	calls.Wait()
	return answers
}

// gather calls every node that is up, and returns the answers that are no errors. It passes over a node that turns out to be down,
// and errors with the given codes, unless that leaves no answer. Any other error fails it.
func gather[T any](ctx context.Context, g *Gateway, call func(*member) (T, error), passOver ...api.Code) (good []answer[T], _ error) {
	var passed error
	for _, a := range each(g.up(), call) {
		switch {
		case a.err == nil:
			good = append(good, a)
		case slices.Contains(passOver, api.CodeOf(a.err)):
			passed = a.err
		case !g.wentDown(ctx, a.from, a.err):
			return nil, a.err
		}
	}
	if len(good) == 0 {
		return nil, cmp.Or(passed, error(errNoNodes))
	}
	return good, nil
}

// wentDown reports whether a call failed because its node is down. It waits for the next poll to tell.
func (g *Gateway) wentDown(ctx context.Context, m *member, err error) bool {
	if link.Answered(err) || api.CodeOf(err) != api.CodeUnavailable {
		return false
	}
	for v := g.view.Load(); m.isUp() && g.awaitChange(ctx, v); {
		v = g.view.Load()
	}
	return !m.isUp()
}

// noValue makes a call with no result fit each, gather and onSandbox.
func noValue(call func(*member) error) func(*member) (struct{}, error) {
	return func(m *member) (struct{}, error) { return struct{}{}, call(m) }
}

func errorOf[T any](_ T, err error) error { return err }

// mergePages makes one page of the nodes' own. All have the same cursors: the position of an item, which is its time and its ID.
func mergePages[T any](items []T, more bool, limit int, identify func(T) (time.Time, string)) (page []T, next string) {
	order := func(a, b T) int {
		aTime, aID := identify(a)
		bTime, bID := identify(b)
		return cmp.Or(aTime.Compare(bTime), cmp.Compare(aID, bID))
	}
	slices.SortStableFunc(items, order)
	items = slices.CompactFunc(items, func(a, b T) bool { return order(a, b) == 0 })
	if limit = cmp.Or(limit, api.DefaultPageSize); len(items) > limit {
		items, more = items[:limit], true
	}
	if more && len(items) > 0 {
		next = service.Position(identify(items[len(items)-1]))
	}
	return append([]T{}, items...), next
}

// notSent reports whether a call cannot have had any effect, as it never reached its node.
func notSent(err error) bool { return errors.Is(err, link.ErrNotSent) }
