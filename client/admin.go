package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sandlot-rl/sandlot/api"
)

// SetProject makes a project, or replaces its quota. Like the rest of this file's calls, it needs the scope admin.
func (c *Client) SetProject(ctx context.Context, project api.Project) (*api.Project, error) {
	return post[api.Project](ctx, c, "/v1/projects", project)
}

// ListProjects returns every project.
func (c *Client) ListProjects(ctx context.Context) (*api.ProjectList, error) {
	return fetch[api.ProjectList](ctx, c, request{method: http.MethodGet, path: "/v1/projects"})
}

// DeleteProject deletes one that has no sandboxes, snapshots or images, and revokes its keys.
func (c *Client) DeleteProject(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/projects/" + segment(name)})
}

// CreateKey returns a new key with its secret, which cannot be had again.
func (c *Client) CreateKey(ctx context.Context, req api.KeyRequest) (*api.Key, error) {
	return post[api.Key](ctx, c, "/v1/keys", req)
}

// ListKeys returns the keys without their secrets.
func (c *Client) ListKeys(ctx context.Context) (*api.KeyList, error) {
	return fetch[api.KeyList](ctx, c, request{method: http.MethodGet, path: "/v1/keys"})
}

// RevokeKey also ends the key's calls. An unknown ID is no error.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/keys/" + segment(id)})
}

// AuditLog returns one page of administrative actions. The cursor is the Next of the page before, or empty.
func (c *Client) AuditLog(ctx context.Context, cursor string) (*api.AuditList, error) {
	query := url.Values{}
	addPage(query, 0, cursor)
	return fetch[api.AuditList](ctx, c, request{method: http.MethodGet, path: "/v1/audit", query: query})
}
