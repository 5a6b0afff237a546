package gateway

import (
	"context"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

const (
	nodeIDLength, sandboxIDLength = 6, 22
	snapshotIDPrefix              = "snap-"
)

// homeOf returns the ID of the node that made a sandbox or a snapshot, or "" for what is no such ID.
func homeOf(id string) string {
	if id = strings.TrimPrefix(id, snapshotIDPrefix); len(id) != sandboxIDLength {
		return ""
	}
	return id[:nodeIDLength]
}

// onSandbox makes a call at the node that has a sandbox. Every call that names one goes through it.
func onSandbox[T any](_ context.Context, g *Gateway, id string, call func(*member) (T, error)) (result T, _ error) {
	m, err := g.home(id)
	if err != nil {
		return result, err
	}
	if result, err = call(m); err != nil && !link.Answered(err) && !m.isUp() {
		err = g.errUnreachable(id, m.downSince.Load())
	}
	return result, err
}

// home returns the node that an ID names. For an ID of no node's it returns any, which knows how to say so.
func (g *Gateway) home(id string) (*member, error) {
	v := g.view.Load()
	if m := v.byID[homeOf(id)]; m != nil {
		return m, nil
	}
	if homeOf(id) != "" && !v.silentSince.IsZero() {
		return nil, g.errUnreachable(id, &v.silentSince)
	}
	return v.nodeFor(id)
}

// errUnreachable is for a sandbox whose node has been down since then, or was a moment ago if that is nil.
func (g *Gateway) errUnreachable(id string, since *time.Time) error {
	if since != nil && time.Since(*since) >= g.cfg.LostAfter {
		return api.Errorf(api.CodeSandboxLost, "sandbox %.64q is lost: its node has not answered for %v", id, time.Since(*since).Round(time.Second))
	}
	return api.Errorf(api.CodeUnavailable, "the node of sandbox %.64q does not answer", id)
}
