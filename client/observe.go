package client

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// Alerts returns every rule's state on each node.
func (c *Client) Alerts(ctx context.Context) (*api.AlertList, error) {
	return fetch[api.AlertList](ctx, c, request{method: http.MethodGet, path: "/v1/alerts"})
}

// Logs returns one page of what the platform has logged.
func (c *Client) Logs(ctx context.Context, req api.LogsRequest) (*api.LogList, error) {
	query := url.Values{}
	for name, value := range map[string]string{
		"sandbox": req.SandboxID, "job": req.Job, "project": req.Project, "node": req.Node, "level": string(req.Level), "text": req.Text,
	} {
		if value != "" {
			query.Set(name, value)
		}
	}
	for name, at := range map[string]time.Time{"since": req.Since, "until": req.Until} {
		if !at.IsZero() {
			query.Set(name, at.UTC().Format(time.RFC3339Nano))
		}
	}
	if req.NewestFirst {
		query.Set("newest_first", "true")
	}
	addPage(query, req.Limit, req.Cursor)
	return fetch[api.LogList](ctx, c, request{method: http.MethodGet, path: "/v1/logs", query: query})
}
