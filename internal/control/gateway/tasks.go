package gateway

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

func taskKey(id string) catalog.Key { return catalog.Key{Kind: catalog.Task, Name: id} }

// UploadTask goes by the task's name, as its ID is not yet known. So a repeat finds the cached steps of its build.
func (g *Gateway) UploadTask(ctx context.Context, r io.Reader, opts api.TaskOptions) (*api.Task, error) {
	return atKeeper(g, taskKey(opts.Name), func(m *member) (*api.Task, error) {
		task, err := m.UploadTask(ctx, unclosed{r}, opts)
		if err != nil {
			return nil, err
		} else if err := g.secure(ctx, m, taskKey(task.ID)); err != nil {
			return nil, afterSending(err)
		}
		return task, nil
	})
}

func (g *Gateway) GetTask(ctx context.Context, id string) (*api.Task, error) {
	return askKeeper(g, taskKey(id), func(m *member) (*api.Task, error) { return m.GetTask(ctx, id) })
}

func (g *Gateway) ListTasks(ctx context.Context) (*api.TaskList, error) {
	answers, err := gatherLevel(ctx, g, func(m *member) (*api.TaskList, error) { return m.ListTasks(ctx) })
	if err != nil {
		return nil, err
	}
	tasks := []api.Task{}
	for _, a := range answers {
		tasks = append(tasks, a.value.Tasks...)
	}
	slices.SortFunc(tasks, func(a, b api.Task) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return &api.TaskList{Tasks: slices.CompactFunc(tasks, func(a, b api.Task) bool { return a.ID == b.ID })}, nil
}

func (g *Gateway) DeleteTask(ctx context.Context, id string) error {
	return errorOf(changeName(g, taskKey(id), noValue(func(m *member) error { return m.DeleteTask(ctx, id) })))
}

func (g *Gateway) CheckTask(ctx context.Context, id string, req api.TaskCheckRequest) (*api.TaskCheck, error) {
	return atKeeper(g, taskKey(id), func(m *member) (*api.TaskCheck, error) { return m.CheckTask(ctx, id, req) })
}

func (g *Gateway) Rollouts(ctx context.Context, id string, req api.RolloutRequest) (*api.Batch, error) {
	plan, err := askKeeper(g, taskKey(id), func(m *member) (*api.CreateRequest, error) { return link.RolloutPlanRoute.Call(ctx, m.Peer, id) })
	if err != nil {
		return nil, err
	}
	plan.Job, plan.Labels, plan.Runtime = req.Job, req.Labels, req.Runtime
	want := demand{operation: "rollouts " + id, content: req, sandbox: *plan}
	return g.spread(ctx, want, req.Count, func(ctx context.Context, m *member, _ api.CreateRequest, count int) (*api.Batch, error) {
		if err := g.level(m); err != nil {
			return nil, err
		}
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
