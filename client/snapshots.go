package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sandlot-rl/sandlot/api"
)

// A ref is a snapshot's ID or name.
func snapshotPath(ref string) string { return "/v1/snapshots/" + segment(ref) }

func post[T any](ctx context.Context, c *Client, path string, body any) (*T, error) {
	return fetch[T](ctx, c, request{method: http.MethodPost, path: path, json: body})
}

// CreateSnapshot saves a sandbox, which runs on. It returns once the snapshot would survive a power cut.
func (c *Client) CreateSnapshot(ctx context.Context, id string, req api.SnapshotRequest) (*api.Snapshot, error) {
	if err := requireUTF8(nil, req.Labels); err != nil {
		return nil, err
	}
	return post[api.Snapshot](ctx, c, sandboxPath(id)+"/snapshots", req)
}

// GetSnapshot returns the snapshot with that ID or name.
func (c *Client) GetSnapshot(ctx context.Context, ref string) (*api.Snapshot, error) {
	return fetch[api.Snapshot](ctx, c, request{method: http.MethodGet, path: snapshotPath(ref)})
}

// ListSnapshots returns one page of snapshots, oldest first.
func (c *Client) ListSnapshots(ctx context.Context, req api.SnapshotListRequest) (*api.SnapshotList, error) {
	query, err := selectorQuery(api.Selector{Job: req.Job, Labels: req.Labels})
	if err != nil {
		return nil, err
	}
	if addPage(query, req.Limit, req.Cursor); req.SandboxID != "" {
		query.Set("sandbox", req.SandboxID)
	}
	return fetch[api.SnapshotList](ctx, c, request{method: http.MethodGet, path: "/v1/snapshots", query: query})
}

// UpdateSnapshot names a snapshot, or moves its end.
func (c *Client) UpdateSnapshot(ctx context.Context, ref string, req api.SnapshotUpdate) (*api.Snapshot, error) {
	return post[api.Snapshot](ctx, c, snapshotPath(ref), req)
}

// DeleteSnapshot harms no sandbox that was made from it. An unknown ID or name is no error.
func (c *Client) DeleteSnapshot(ctx context.Context, ref string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: snapshotPath(ref)})
}

// ScheduleSnapshots starts, changes or stops a sandbox's periodic snapshots.
func (c *Client) ScheduleSnapshots(ctx context.Context, id string, req api.SnapshotSchedule) (*api.Sandbox, error) {
	return post[api.Sandbox](ctx, c, sandboxPath(id)+"/schedule", req)
}

// Diff lists the paths that have changed in a sandbox.
func (c *Client) Diff(ctx context.Context, id string, req api.DiffRequest) (*api.Diff, error) {
	return c.diff(ctx, sandboxPath(id), req)
}

// DiffSnapshot lists the paths that a snapshot changes.
func (c *Client) DiffSnapshot(ctx context.Context, ref string, req api.DiffRequest) (*api.Diff, error) {
	return c.diff(ctx, snapshotPath(ref), req)
}

func (c *Client) diff(ctx context.Context, subject string, req api.DiffRequest) (*api.Diff, error) {
	query := url.Values{"from": {req.From}, "path": {req.Path}}
	addPage(query, req.Limit, "")
	return fetch[api.Diff](ctx, c, request{method: http.MethodGet, path: subject + "/diff", query: query})
}

// TagSnapshot makes an image of a snapshot's files.
func (c *Client) TagSnapshot(ctx context.Context, ref string, req api.TagRequest) (*api.Image, error) {
	return post[api.Image](ctx, c, snapshotPath(ref)+"/tag", req)
}

// PushImage sends an image, or a snapshot's files, to a registry. It calls progress, if that is not nil.
func (c *Client) PushImage(ctx context.Context, req api.PushRequest, progress func(api.PullProgress)) (*api.Pushed, error) {
	return followProgress(ctx, c, "/v1/images/push", req, progress, func(e api.PushEvent) (*api.PullProgress, *api.Pushed, *api.Error) {
		return e.Progress, e.Pushed, e.Error
	})
}

// Fork makes copies of a sandbox as it is now, all or none.
func (c *Client) Fork(ctx context.Context, id string, req api.ForkRequest) (*api.Batch, error) {
	return c.fork(ctx, sandboxPath(id), req)
}

// ForkSnapshot makes sandboxes from a snapshot, all or none.
func (c *Client) ForkSnapshot(ctx context.Context, ref string, req api.ForkRequest) (*api.Batch, error) {
	return c.fork(ctx, snapshotPath(ref), req)
}

func (c *Client) fork(ctx context.Context, subject string, req api.ForkRequest) (*api.Batch, error) {
	if err := checkCreate(api.CreateRequest{Job: req.Job, Env: req.Env, Labels: req.Labels, Secrets: req.Secrets}); err != nil {
		return nil, err
	}
	return post[api.Batch](ctx, c, subject+"/fork", req)
}

// Reset takes a sandbox back to a snapshot or to its start. Calls under way in it fail with [api.CodeSandboxReset].
func (c *Client) Reset(ctx context.Context, id string, req api.ResetRequest) (*api.Sandbox, error) {
	return post[api.Sandbox](ctx, c, sandboxPath(id)+"/reset", req)
}
