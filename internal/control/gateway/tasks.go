package gateway

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

func (g *Gateway) UploadTask(ctx context.Context, r io.Reader, opts api.TaskOptions) (*api.Task, error) {
	return onStore(ctx, g, func(m *member) (*api.Task, error) { return m.UploadTask(ctx, r, opts) })
}

func (g *Gateway) GetTask(ctx context.Context, id string) (*api.Task, error) {
	return onStore(ctx, g, func(m *member) (*api.Task, error) { return m.GetTask(ctx, id) })
}

func (g *Gateway) ListTasks(ctx context.Context) (*api.TaskList, error) {
	return onStore(ctx, g, func(m *member) (*api.TaskList, error) { return m.ListTasks(ctx) })
}

func (g *Gateway) DeleteTask(ctx context.Context, id string) error {
	return errorOf(onStore(ctx, g, noValue(func(m *member) error { return m.DeleteTask(ctx, id) })))
}

func (g *Gateway) CheckTask(ctx context.Context, id string, req api.TaskCheckRequest) (*api.TaskCheck, error) {
	return onStore(ctx, g, func(m *member) (*api.TaskCheck, error) { return m.CheckTask(ctx, id, req) })
}

func (g *Gateway) Rollouts(ctx context.Context, id string, req api.RolloutRequest) (*api.Batch, error) {
	store, err := g.nodeFor("store/")
	if err != nil {
		return nil, err
	}
	want := demand{operation: "rollouts " + id, content: req, sandbox: api.CreateRequest{Job: req.Job, Labels: req.Labels}, only: store}
	return g.spread(ctx, want, req.Count, func(ctx context.Context, m *member, _ api.CreateRequest, count int) (*api.Batch, error) {
		part := req
		part.Count = count
		return m.Rollouts(ctx, id, part)
	})
}

func (g *Gateway) Solve(ctx context.Context, id string, req api.SolveRequest) (*api.ExecResult, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.ExecResult, error) { return m.Solve(ctx, id, req) })
}

func (g *Gateway) Grade(ctx context.Context, id string, req api.GradeRequest) (*api.GradeResult, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.GradeResult, error) { return m.Grade(ctx, id, req) })
}
