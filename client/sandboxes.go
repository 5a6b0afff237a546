package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Create makes a sandbox, pulling its image if the node lacks it. It lives until Destroy or its TTL.
func (c *Client) Create(ctx context.Context, req api.CreateRequest) (*api.Sandbox, error) {
	if err := checkCreate(req); err != nil {
		return nil, err
	}
	return fetch[api.Sandbox](ctx, c, request{method: http.MethodPost, path: "/v1/sandboxes", json: req})
}

// CreateBatch makes several like sandboxes, all or none.
func (c *Client) CreateBatch(ctx context.Context, req api.BatchRequest) (*api.Batch, error) {
	if err := checkCreate(req.Sandbox); err != nil {
		return nil, err
	}
	return fetch[api.Batch](ctx, c, request{method: http.MethodPost, path: "/v1/sandboxes/batch", json: req})
}

func checkCreate(req api.CreateRequest) error {
	if requireUTF8(nil, req.Secrets) != nil {
		return invalid("a secret must be UTF-8")
	}
	texts := []string{req.Image, req.User, req.Cwd, req.Job}
	for _, volume := range req.Volumes {
		texts = append(texts, volume.HostPath, volume.Path)
	}
	return requireUTF8(texts, req.Env, req.Labels, req.NodeLabels)
}

// Get returns a sandbox's record.
func (c *Client) Get(ctx context.Context, id string) (*api.Sandbox, error) {
	return fetch[api.Sandbox](ctx, c, request{method: http.MethodGet, path: sandboxPath(id)})
}

// List returns one page of sandboxes, oldest first.
func (c *Client) List(ctx context.Context, req api.ListRequest) (*api.SandboxList, error) {
	query, err := selectorQuery(api.Selector{Job: req.Job, Labels: req.Labels})
	if err != nil {
		return nil, err
	}
	addPage(query, req.Limit, req.Cursor)
	return fetch[api.SandboxList](ctx, c, request{method: http.MethodGet, path: "/v1/sandboxes", query: query})
}

// SetTTL moves a sandbox's end to the given time from now.
func (c *Client) SetTTL(ctx context.Context, id string, req api.TTLRequest) (*api.Sandbox, error) {
	return fetch[api.Sandbox](ctx, c, request{method: http.MethodPost, path: sandboxPath(id) + "/ttl", json: req})
}

// Destroy returns once everything of the sandbox is gone. An unknown ID is no error.
func (c *Client) Destroy(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: sandboxPath(id)})
}

// DestroyMatching returns once the selected sandboxes are no longer found; the node reclaims them
// in the background. The count leaves out any that an attempt with a lost reply destroyed.
func (c *Client) DestroyMatching(ctx context.Context, which api.Selector) (*api.Deletion, error) {
	query, err := selectorQuery(which)
	if err != nil {
		return nil, err
	}
	return fetch[api.Deletion](ctx, c, request{method: http.MethodDelete, path: "/v1/sandboxes", query: query})
}

// Usage returns what a sandbox has used.
func (c *Client) Usage(ctx context.Context, id string) (*api.Usage, error) {
	return fetch[api.Usage](ctx, c, request{method: http.MethodGet, path: sandboxPath(id) + "/usage"})
}

// Events returns one page of a sandbox's trajectory, also for a time after the sandbox is gone.
func (c *Client) Events(ctx context.Context, id string, req api.EventsRequest) (*api.EventList, error) {
	query := url.Values{}
	addPage(query, req.Limit, req.Cursor)
	if req.WaitSeconds != 0 {
		query.Set("wait_seconds", strconv.Itoa(req.WaitSeconds))
	}
	return fetch[api.EventList](ctx, c, request{method: http.MethodGet, path: sandboxPath(id) + "/events", query: query})
}

func selectorQuery(which api.Selector) (url.Values, error) {
	query := url.Values{}
	if which.Job != "" {
		query.Set("job", which.Job)
	}
	for key, value := range which.Labels {
		if strings.Contains(key, "=") {
			return nil, invalid("label key %.40q holds an equals sign", key)
		}
		query.Add("label", key+"="+value)
	}
	return query, nil
}

func addPage(query url.Values, limit int, cursor string) {
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	if cursor != "" {
		query.Set("cursor", cursor)
	}
}
