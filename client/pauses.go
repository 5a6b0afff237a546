package client

import (
	"context"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

// Pause freezes or hibernates a sandbox, until Resume or a call that needs its processes.
func (c *Client) Pause(ctx context.Context, id string, req api.PauseRequest) (*api.Sandbox, error) {
	return post[api.Sandbox](ctx, c, sandboxPath(id)+"/pause", req)
}

// Resume lets a paused or hibernated sandbox run.
func (c *Client) Resume(ctx context.Context, id string) (*api.Sandbox, error) {
	return post[api.Sandbox](ctx, c, sandboxPath(id)+"/resume", nil)
}

// PauseJob pauses each of a job's sandboxes, and lists those that failed.
func (c *Client) PauseJob(ctx context.Context, name string, req api.PauseRequest) (*api.JobChange, error) {
	return post[api.JobChange](ctx, c, jobPath(name)+"/pause", req)
}

// ResumeJob resumes each of a job's sandboxes, and lists those that failed.
func (c *Client) ResumeJob(ctx context.Context, name string) (*api.JobChange, error) {
	return post[api.JobChange](ctx, c, jobPath(name)+"/resume", nil)
}

// ListPending returns the commands, in a job that parks, whose results no caller has received.
func (c *Client) ListPending(ctx context.Context, name string) (*api.PendingList, error) {
	return fetch[api.PendingList](ctx, c, request{method: http.MethodGet, path: jobPath(name) + "/pending"})
}

// Collect waits for a pending command's result. The end of ctx ends only the wait.
func (c *Client) Collect(ctx context.Context, id, execID string) (*api.ExecResult, error) {
	result, err := post[api.ExecResult](ctx, c, sandboxPath(id)+"/execs/"+segment(execID)+"/collect", api.CollectRequest{Encoding: api.EncodingBase64})
	if err != nil {
		return nil, err
	}
	if err := decodeResult(result); err != nil {
		return nil, err
	}
	return result, nil
}
