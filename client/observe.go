package client

import (
	"context"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

// Alerts returns every rule's state on each node.
func (c *Client) Alerts(ctx context.Context) (*api.AlertList, error) {
	return fetch[api.AlertList](ctx, c, request{method: http.MethodGet, path: "/v1/alerts"})
}
