package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// smallFork is the most children that stay with their source while it has room, as a copy would take longer than making them.
const smallFork = 8

func (g *Gateway) Fork(ctx context.Context, id string, req api.ForkRequest) (*api.Batch, error) {
	return onSandbox(ctx, g, id, func(source *member) (batch *api.Batch, err error) {
		found, err := link.LocateRoute.Call(ctx, source.Peer, link.Locate{SandboxID: id})
		if err != nil {
			return nil, err
		}
		fork := link.Fork{SandboxID: id, Source: source.asLinked(), Token: digest(id, cmp.Or(api.IdempotencyKey(ctx), rand.Text())), Request: req}
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.cfg.DownAfter)
			defer cancel()
			if fork.Request = (api.ForkRequest{}); err == nil {
				fork.Request.Count = req.Count
			}
			_, _ = link.ForkedRoute.Call(ctx, source.Peer, fork) // its snapshot goes by itself
		}()
		want := g.forkDemand("fork "+id, found.Shape, req, req.Memory)
		// What is not there has no shape, and a repeat of an earlier call needs none.
		stays := !found.Here || found.Shape.Bound || found.Shape.Sandbox.Runtime == api.RuntimeDocker || req.Memory && !source.status().CRIU
		return g.spreadFrom(ctx, source, stays, want, req.Count, func(ctx context.Context, m *member, _ api.CreateRequest, count int) (*api.Batch, error) {
			part := fork
			part.Request.Count = count
			if err := g.level(m); err != nil {
				return nil, err
			}
			return link.ForkRoute.Call(ctx, m.Peer, part)
		})
	})
}

func (g *Gateway) ForkSnapshot(ctx context.Context, ref string, req api.ForkRequest) (*api.Batch, error) {
	found, err := g.findSnapshot(ctx, ref)
	if err != nil {
		return nil, err
	}
	shape, snap := found.Shape, cmp.Or(found.Snapshot, new(api.Snapshot))
	if snap.Name != "" {
		shape.Sandbox.Job = ""
	}
	want := g.forkDemand("fork snapshot "+ref, shape, req, snap.Memory && !req.FilesOnly)
	want.sandbox.Snapshot = ref
	return g.spreadFrom(ctx, found.holder, found.Snapshot == nil || shape.Bound, want, req.Count, func(ctx context.Context, m *member, _ api.CreateRequest, count int) (*api.Batch, error) {
		part := req
		part.Count = count
		return m.ForkSnapshot(ctx, ref, part)
	})
}

func (g *Gateway) forkDemand(operation string, shape link.Shape, req api.ForkRequest, memory bool) demand {
	child := shape.Sandbox
	if job := cmp.Or(req.Job, child.Job); job != child.Job {
		child.Job, child.Priority = job, 0
	}
	child.Labels = map[string]string{}
	maps.Copy(child.Labels, shape.Sandbox.Labels)
	maps.Copy(child.Labels, req.Labels)
	return demand{operation: operation, content: req, sandbox: child, suits: g.able(shape, memory)}
}

// able returns nil if no node could run the shape, as any of them then knows how to say why.
func (g *Gateway) able(shape link.Shape, memory bool) func(*member) bool {
	suits := func(m *member) bool { return m.canRun(shape, memory) }
	if !slices.ContainsFunc(g.up(), suits) {
		return nil
	}
	return suits
}

// spreadFrom is spread for sandboxes whose source is on one node.
func (g *Gateway) spreadFrom(ctx context.Context, source *member, stays bool, want demand, count int, send sender) (*api.Batch, error) {
	if stays {
		want.only = source
	} else if count <= smallFork && !source.status().Draining && (want.suits == nil || want.suits(source)) {
		near := want
		near.suits, near.sandbox.DeadlineSeconds = func(m *member) bool { return m == source }, time.Nanosecond.Seconds() // it does not wait for room
		if batch, err := g.spread(ctx, near, count, send); api.CodeOf(err) != api.CodeNodeFull {
			return batch, err
		}
	}
	return g.spread(ctx, want, count, send)
}
