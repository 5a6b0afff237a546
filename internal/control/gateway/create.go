package gateway

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/sandlot-rl/sandlot/api"
)

// demand is a call that makes sandboxes, as placement and quotas see it.
type demand struct {
	// operation and content tell the call from another under the same idempotency key.
	operation string
	content   any
	// sandbox is what each will be like, as far as is known: its size, job, labels, runtime, image and so on.
	// The chosen node is prepared for it.
	sandbox api.CreateRequest
	// size, unless zero, is that of each where sandbox leaves it to a snapshot or a task.
	size api.Quota
	// only, unless nil, is the one node that will do. Otherwise suits, unless nil, says which will.
	only  *member
	suits func(*member) bool
}

// sender makes count sandboxes on a node, all or none, with the idempotency key in ctx. Req is the demand's, once the node is prepared.
type sender func(ctx context.Context, m *member, req api.CreateRequest, count int) (*api.Batch, error)

// spread makes count sandboxes over the nodes, all or none, and once for an idempotency key.
// It sees to the queue, placement, quotas, the job and prepare. A node's refusal for lack of room sends that part elsewhere.
func (g *Gateway) spread(ctx context.Context, want demand, count int, send sender) (*api.Batch, error) {
	return launch(ctx, g, want, func(ctx context.Context, m *member, req api.CreateRequest) (*api.Batch, error) {
		return send(ctx, m, req, count)
	})
}

func launch[T any](ctx context.Context, g *Gateway, want demand, send func(context.Context, *member, api.CreateRequest) (*T, error)) (_ *T, err error) {
	if want.sandbox.Snapshot != "" && want.only == nil {
		if err := g.steerToSnapshot(ctx, &want); err != nil {
			return nil, err
		}
	}
	m := want.only
	if m == nil {
		var suited view
		for _, m := range g.up() {
			if want.suits == nil || want.suits(m) {
				suited.up = append(suited.up, m)
			}
		}
		if m, err = suited.nodeFor(cmp.Or(api.IdempotencyKey(ctx), rand.Text())); err != nil {
			return nil, err
		}
	}
	req := want.sandbox
	if err := g.prepare(ctx, m, &req); err != nil {
		return nil, err
	}
	return send(ctx, m, req)
}

// prepare brings to a node what a create needs there. Its context has no idempotency key.
func (g *Gateway) prepare(ctx context.Context, m *member, req *api.CreateRequest) error {
	ctx = api.WithIdempotencyKey(ctx, "")
	if err := g.ensureJob(ctx, req.Job); err != nil {
		return err
	}
	if req.Snapshot != "" {
		if err := g.prepareSnapshot(ctx, m, req); err != nil {
			return err
		}
	}
	return g.prepareImages(ctx, m, req)
}

func (g *Gateway) Create(ctx context.Context, req api.CreateRequest) (*api.Sandbox, error) {
	return launch(ctx, g, demand{operation: "create", content: req, sandbox: req}, func(ctx context.Context, m *member, req api.CreateRequest) (*api.Sandbox, error) {
		return m.Create(ctx, req)
	})
}

func (g *Gateway) CreateBatch(ctx context.Context, req api.BatchRequest) (*api.Batch, error) {
	want := demand{operation: "create batch", content: req, sandbox: req.Sandbox}
	return g.spread(ctx, want, req.Count, func(ctx context.Context, m *member, req api.CreateRequest, count int) (*api.Batch, error) {
		return m.CreateBatch(ctx, api.BatchRequest{Count: count, Sandbox: req})
	})
}

func (g *Gateway) RunOnce(ctx context.Context, req api.RunRequest) (*api.RunResult, error) {
	return launch(ctx, g, demand{operation: "run", content: req, sandbox: req.Sandbox}, func(ctx context.Context, m *member, sandbox api.CreateRequest) (*api.RunResult, error) {
		req.Sandbox = sandbox
		return m.RunOnce(ctx, req)
	})
}

func (g *Gateway) RunBatch(ctx context.Context, req api.RunBatchRequest) (*api.RunBatchResult, error) {
	return onStore(ctx, g, func(m *member) (*api.RunBatchResult, error) { return m.RunBatch(ctx, req) })
}
