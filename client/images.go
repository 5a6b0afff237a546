package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"github.com/sandlot-rl/sandlot/api"
)

// PullImage has the node fetch an image, or refresh its tag. It calls progress, if that is not nil.
func (c *Client) PullImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	return c.followPull(ctx, "/v1/images/pull", req, progress)
}

func (c *Client) followPull(ctx context.Context, path string, req api.PullRequest, progress func(api.PullProgress)) (image *api.Image, err error) {
	r := request{method: http.MethodPost, path: path, json: req}
	handle := func(line []byte) (bool, error) {
		var event api.PullEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return true, malformedReply(err)
		}
		if event.Error != nil {
			return true, event.Error
		}
		if event.Progress != nil && progress != nil {
			r.once = true
			progress(*event.Progress)
		}
		image = event.Image
		return image != nil, nil
	}
	err = c.retry(ctx, &r, func() error { return c.follow(ctx, &r, handle) })
	return image, err
}

// ImportImage stores r under name. It may be a docker save archive, an OCI archive or a root
// filesystem tar, compressed or not.
func (c *Client) ImportImage(ctx context.Context, name string, r io.Reader) (*api.Image, error) {
	return fetch[api.Image](ctx, c, request{method: http.MethodPut, path: "/v1/images", query: url.Values{"name": {name}}, upload: r})
}

// ListImages returns every image in the node's store.
func (c *Client) ListImages(ctx context.Context) (*api.ImageList, error) {
	return fetch[api.ImageList](ctx, c, request{method: http.MethodGet, path: "/v1/images"})
}

// RemoveImage removes an image that no sandbox uses.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/images", query: url.Values{"name": {name}}})
}
