package client

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"github.com/sandlot-rl/sandlot/api"
)

func taskPath(id string) string { return "/v1/tasks/" + segment(id) }

// UploadTask takes a task's directory as a tar, plain or gzipped, and returns once its images are ready.
// It is retried only if the tar is an [io.Seeker].
func (c *Client) UploadTask(ctx context.Context, r io.Reader, opts api.TaskOptions) (*api.Task, error) {
	query := url.Values{"name": {opts.Name}, "public": opts.Public}
	return fetch[api.Task](ctx, c, request{method: http.MethodPost, path: "/v1/tasks", query: query, upload: r})
}

// UploadTaskDir is UploadTask for a local directory, whose name is the default for the task's.
func (c *Client) UploadTaskDir(ctx context.Context, dir string, opts api.TaskOptions) (*api.Task, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		_, err = os.Stat(dir)
	}
	if err != nil {
		return nil, localError(err)
	}
	opts.Name = cmp.Or(opts.Name, filepath.Base(dir))
	packer := &contextPacker{dir: dir}
	defer packer.close()
	return c.UploadTask(ctx, packer, opts)
}

// GetTask returns a task that has been uploaded.
func (c *Client) GetTask(ctx context.Context, id string) (*api.Task, error) {
	return fetch[api.Task](ctx, c, request{method: http.MethodGet, path: taskPath(id)})
}

// ListTasks returns every task, without its instruction or metadata.
func (c *Client) ListTasks(ctx context.Context) (*api.TaskList, error) {
	return fetch[api.TaskList](ctx, c, request{method: http.MethodGet, path: "/v1/tasks"})
}

// DeleteTask leaves the task's rollouts, which can no longer be graded. An unknown ID is no error.
func (c *Client) DeleteTask(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: taskPath(id)})
}

// CheckTask tries a task with its solution and with no agent, and searches its image for leaks.
func (c *Client) CheckTask(ctx context.Context, id string, req api.TaskCheckRequest) (*api.TaskCheck, error) {
	if err := requireUTF8(nil, req.Variables); err != nil {
		return nil, err
	}
	return post[api.TaskCheck](ctx, c, taskPath(id)+"/check", req)
}

// Rollouts makes sandboxes of a task that are ready for an agent, all or none.
func (c *Client) Rollouts(ctx context.Context, id string, req api.RolloutRequest) (*api.Batch, error) {
	if err := requireUTF8(nil, req.Labels, req.Variables); err != nil {
		return nil, err
	}
	return post[api.Batch](ctx, c, taskPath(id)+"/rollouts", req)
}

// Solve runs the task's own solution in a rollout. Its output is text.
func (c *Client) Solve(ctx context.Context, sandboxID string, req api.SolveRequest) (*api.ExecResult, error) {
	if err := requireUTF8(nil, req.Variables); err != nil {
		return nil, err
	}
	return post[api.ExecResult](ctx, c, sandboxPath(sandboxID)+"/solve", req)
}

// Grade scores a rollout, which runs on. A grading that gives no reward is no error: see [api.GradeResult.Cause].
func (c *Client) Grade(ctx context.Context, sandboxID string, req api.GradeRequest) (*api.GradeResult, error) {
	if err := requireUTF8(nil, req.Variables); err != nil {
		return nil, err
	}
	return post[api.GradeResult](ctx, c, sandboxPath(sandboxID)+"/grade", req)
}
