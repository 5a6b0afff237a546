package service

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

// Tasks rolls out and grades tasks.
type Tasks interface {
	// UploadTask takes a task's directory as a tar, plain or gzipped, and returns once its images are ready.
	UploadTask(ctx context.Context, r io.Reader, opts api.TaskOptions) (*api.Task, error)
	GetTask(ctx context.Context, id string) (*api.Task, error)
	ListTasks(ctx context.Context) (*api.TaskList, error)
	// DeleteTask leaves the task's rollouts, which can no longer be graded. An unknown ID is no error.
	DeleteTask(ctx context.Context, id string) error
	CheckTask(ctx context.Context, id string, req api.TaskCheckRequest) (*api.TaskCheck, error)
	Rollouts(ctx context.Context, id string, req api.RolloutRequest) (*api.Batch, error)
	// Solve runs the task's solution in a rollout, within the agent's timeout.
	Solve(ctx context.Context, sandboxID string, req api.SolveRequest) (*api.ExecResult, error)
	// Grade fails only for a request that it cannot take up. All else is the result's Cause.
	Grade(ctx context.Context, sandboxID string, req api.GradeRequest) (*api.GradeResult, error)
}
