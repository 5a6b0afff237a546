package access

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

// A node keeps tasks apart by the scope of their builds.

func (t *tenant) UploadTask(ctx context.Context, r io.Reader, opts api.TaskOptions) (*api.Task, error) {
	return show[api.Task](t)(t.all.UploadTask(t.building(ctx), r, opts))
}

func (t *tenant) GetTask(ctx context.Context, id string) (*api.Task, error) {
	return show[api.Task](t)(t.all.GetTask(t.building(ctx), id))
}

func (t *tenant) ListTasks(ctx context.Context) (*api.TaskList, error) {
	return show[api.TaskList](t)(t.all.ListTasks(t.building(ctx)))
}

func (t *tenant) DeleteTask(ctx context.Context, id string) error {
	return t.all.DeleteTask(t.building(ctx), id)
}

func (t *tenant) CheckTask(ctx context.Context, id string, req api.TaskCheckRequest) (*api.TaskCheck, error) {
	return t.all.CheckTask(t.building(ctx), id, req)
}

func (t *tenant) Rollouts(ctx context.Context, id string, req api.RolloutRequest) (*api.Batch, error) {
	req.Job, req.Labels = t.qualify(req.Job), t.labelled(req.Labels)
	return show[api.Batch](t)(t.all.Rollouts(t.building(ctx), id, req))
}

func (t *tenant) Solve(ctx context.Context, id string, req api.SolveRequest) (*api.ExecResult, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.Solve(t.building(ctx), id, req)
}

func (t *tenant) Grade(ctx context.Context, id string, req api.GradeRequest) (*api.GradeResult, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.GradeResult](t)(t.all.Grade(t.building(ctx), id, req))
}
