package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

// ConvertImage makes an image in a registry load lazily on the nodes that share this one's lazy
// repository. It may be repeated, and skips what is done. It calls progress, if that is not nil.
func (c *Client) ConvertImage(ctx context.Context, req api.ConvertRequest, progress func(api.PullProgress)) (converted *api.Converted, err error) {
	r := request{method: http.MethodPost, path: "/v1/images/convert", json: req}
	handle := func(line []byte) (bool, error) {
		var event api.ConvertEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return true, malformedReply(err)
		} else if event.Error != nil {
			return true, event.Error
		}
		if converted = event.Converted; event.Progress != nil && progress != nil {
			progress(*event.Progress)
		}
		return converted != nil, nil
	}
	err = c.retry(ctx, &r, func() error { return c.follow(ctx, &r, handle) })
	return converted, err
}

// ReadBlob asks for a part of a layer's blob as a peer does: once, as it has other places to ask.
func (c *Client) ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodPost, path: "/v1/blobs/read", json: req, once: true})
}
