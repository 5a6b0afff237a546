package gateway

import (
	"context"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// demand is a call that makes sandboxes, as placement and quotas see it.
type demand struct {
	// operation and content tell the call from another under the same idempotency key.
	operation string
	content   any
	exact     []string // the bytes of content that JSON would not keep apart
	// sandbox is what each will be like, as far as is known: its size, job, labels, runtime, image and so on.
	// The chosen node is prepared for it.
	sandbox api.CreateRequest
	// size, unless zero, is that of each where sandbox leaves it to a snapshot or a task.
	size api.Quota
	// only, unless nil, is the one node that will do. Otherwise suits, unless nil, says which will.
	only  *member
	suits func(*member) bool

	// runs says that the call runs a command and then ends its sandbox, which may take as long as lasts.
	runs  bool
	lasts time.Duration
	// knownNew says that the key has not been used for long, if at all.
	knownNew bool
}

// metric is the operation's first word, as the rest may be an ID.
func (want *demand) metric() string {
	word, _, _ := strings.Cut(want.operation, " ")
	return word
}

// sender makes count sandboxes on a node, all or none, with the idempotency key in ctx, which is the part's own.
// Req is the demand's, once the node is prepared.
type sender func(ctx context.Context, m *member, req api.CreateRequest, count int) (*api.Batch, error)

// spread makes count sandboxes over the nodes, all or none, and once for an idempotency key.
// It sees to the queue, placement, quotas, the job and prepare. A node's refusal for lack of room sends that part elsewhere.
func (g *Gateway) spread(ctx context.Context, want demand, count int, send sender) (*api.Batch, error) {
	if err := checkCount("count", count); err != nil {
		return nil, err
	}
	parts, err := g.launchParts(ctx, want, count, func(ctx context.Context, m *member, req api.CreateRequest, count int) (any, error) {
		return send(ctx, m, req, count)
	})
	if err != nil {
		return nil, err
	}
	batch := parts[0].(*api.Batch)
	for _, part := range parts[1:] {
		batch.Sandboxes = append(batch.Sandboxes, part.(*api.Batch).Sandboxes...)
	}
	return batch, nil
}

// launch is spread for one sandbox.
func launch[T any](ctx context.Context, g *Gateway, want demand, send func(context.Context, *member, api.CreateRequest) (*T, error)) (*T, error) {
	parts, err := g.launchParts(ctx, want, 1, func(ctx context.Context, m *member, req api.CreateRequest, _ int) (any, error) {
		return send(ctx, m, req)
	})
	if err != nil {
		return nil, err
	}
	return parts[0].(*T), nil
}

func (g *Gateway) launchParts(ctx context.Context, want demand, count int, send func(context.Context, *member, api.CreateRequest, int) (any, error)) (_ []any, err error) {
	defer g.observe(ctx, &want, time.Now(), &err)
	if want.sandbox.Snapshot != "" && want.only == nil {
		if err := g.steerToSnapshot(ctx, &want); err != nil {
			return nil, err
		}
	}
	return (&launching{g: g, want: want, count: count, send: send}).run(ctx)
}

func checkCount(field string, count int) error {
	if count < 1 || count > api.MaxBatch {
		return api.Errorf(api.CodeInvalidRequest, "%s must be from 1 to %d, not %d", field, api.MaxBatch, count)
	}
	return nil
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
