package client

import (
	"context"
	"io"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

// ConvertImage makes an image in a registry load lazily on the nodes that share this one's lazy
// repository. It may be repeated, and skips what is done. It calls progress, if that is not nil.
func (c *Client) ConvertImage(ctx context.Context, req api.ConvertRequest, progress func(api.PullProgress)) (*api.Converted, error) {
	return followProgress(ctx, c, "/v1/images/convert", req, progress, func(e api.ConvertEvent) (*api.PullProgress, *api.Converted, *api.Error) {
		return e.Progress, e.Converted, e.Error
	})
}

// ReadBlob asks for a part of a layer's blob as a peer does: once, as it has other places to ask.
func (c *Client) ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodPost, path: "/v1/blobs/read", json: req, once: true})
}
