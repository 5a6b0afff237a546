package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sandlot-rl/sandlot/api"
)

// ScanImage runs the scanner of the node's image policy now. What it finds is no error: see Passed.
func (c *Client) ScanImage(ctx context.Context, req api.ScanRequest) (*api.Scan, error) {
	return fetch[api.Scan](ctx, c, request{method: http.MethodPost, path: "/v1/images/scan", json: req})
}

// GetImageScan returns what the scanner last said of an image. One that it has never seen is scanned first.
func (c *Client) GetImageScan(ctx context.Context, name string) (*api.Scan, error) {
	return fetch[api.Scan](ctx, c, request{method: http.MethodGet, path: "/v1/images/scan", query: url.Values{"name": {name}}})
}
