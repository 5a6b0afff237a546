package gateway

import (
	"cmp"
	"context"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func (g *Gateway) Restore(ctx context.Context, id string, req api.RestoreRequest) (restored *api.Sandbox, err error) {
	if homeOf(id) == "" {
		return nil, link.ErrNoBackup(id)
	}
	err = g.exclusively(ctx, "restore/"+id, func() error {
		restored, err = g.restore(ctx, id, req)
		return err
	})
	return restored, err
}

func (g *Gateway) restore(ctx context.Context, id string, req api.RestoreRequest) (*api.Sandbox, error) {
	found, err := g.askAll(ctx, id)
	switch {
	case found.Here && !service.MayRestore(ctx, found.Shape.Sandbox.Labels): // in a node's own words
		return nil, api.Errorf(api.CodeSandboxNotFound, "there is no sandbox %.64q: it was destroyed, has expired or never existed", id)
	case found.Here && found.Node == found.node.id && len(found.Against) > 0: // an earlier call may have ended before this
		err = g.raise(ctx, found.Whereabouts)
	case err == nil && !found.Here && !found.stranger:
		_, err = g.Get(ctx, id) // a node that was rebooted answers, and has lost its sandboxes
	}
	switch {
	case found.Here && err == nil:
		return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.Restore(ctx, id, req) })
	case err == nil && !found.stranger:
		return nil, errMoving(id)
	case err != nil && (found.Here || api.CodeOf(err) != api.CodeSandboxLost || service.AsError(err).Blame != api.BlamePlatform):
		return nil, err
	}
	backup, err := g.findBackup(ctx, id)
	if err != nil {
		return nil, err
	} else if !service.MayRestore(ctx, backup.Shape.Sandbox.Labels) {
		return nil, link.ErrNoBackup(id)
	}
	if m := g.member(backup.Node); backup.Term > found.Term && m != nil && !m.isUp() && !g.isLost(m) {
		return nil, g.errUnreachable(id, nil)
	}
	return g.startElsewhere(ctx, backup, link.Restore{Whereabouts: g.fenceFor(id, found.Whereabouts, backup.Whereabouts), Request: req})
}

// findBackup asks one node after another, as some may have no tier repository, or not the key.
func (g *Gateway) findBackup(ctx context.Context, id string) (backup *link.Backup, err error) {
	err = errNoNodes
	for _, m := range g.up() {
		backup, err = link.BackupRoute.Call(ctx, m.Peer, id)
		if !slices.Contains(faultsOfANode, api.CodeOf(err)) {
			break
		}
	}
	return backup, err
}

func (g *Gateway) startElsewhere(ctx context.Context, backup *link.Backup, req link.Restore) (*api.Sandbox, error) {
	memory := backup.Memory && !req.Request.FilesOnly
	want := demand{operation: "restore " + req.SandboxID, content: req.Request, sandbox: backup.Shape.Sandbox, suits: g.able(backup.Shape, memory)}
	want.sandbox.AllowBestEffort = false
	want.runs = true // so that it is never begun again on another node while the first may have done it
	// With no key, as the cluster itself says whether a restore has been done.
	done, err := launch(api.WithIdempotencyKey(ctx, ""), g, want, func(ctx context.Context, m *member, _ api.CreateRequest) (*link.Restored, error) {
		if err := g.prepareToHost(ctx, m); err != nil {
			return nil, err
		}
		return link.RestoreRoute.Call(ctx, m.Peer, req)
	})
	if err != nil {
		return nil, err
	}
	g.moves.lastSeen.Add(req.SandboxID, done.Node)
	return &done.Sandbox, g.raise(ctx, done.Whereabouts)
}

// Destroy gives up a sandbox that is lost, so that it ends if its node returns.
func (g *Gateway) Destroy(ctx context.Context, id string) error {
	err := errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error { return m.Destroy(ctx, id) })))
	if api.CodeOf(err) != api.CodeSandboxLost || len(g.up()) == 0 {
		return err
	}
	found, err := g.askAll(ctx, id)
	if api.CodeOf(err) != api.CodeSandboxLost {
		return cmp.Or(err, errMoving(id))
	}
	return g.raise(ctx, g.fenceFor(id, found.Whereabouts))
}
