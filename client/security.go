package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sandlot-rl/sandlot/api"
)

// SetNetwork replaces what a sandbox may reach, and cuts the connections that it no longer may have.
func (c *Client) SetNetwork(ctx context.Context, id string, req api.Network) (*api.Sandbox, error) {
	return post[api.Sandbox](ctx, c, sandboxPath(id)+"/network", req)
}

// Findings returns one page of the signs of cheating, also of sandboxes that are gone.
func (c *Client) Findings(ctx context.Context, req api.FindingsRequest) (*api.FindingList, error) {
	query := url.Values{}
	for name, value := range map[string]string{"sandbox": req.SandboxID, "job": req.Job, "project": req.Project} {
		if value != "" {
			query.Set(name, value)
		}
	}
	addPage(query, req.Limit, req.Cursor)
	return fetch[api.FindingList](ctx, c, request{method: http.MethodGet, path: "/v1/findings", query: query})
}
