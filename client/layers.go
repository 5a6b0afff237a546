package client

import (
	"archive/tar"
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// ImportLayer stores a tar, compressed or not, as an image of one layer: for [api.CreateRequest.Layers],
// or to mount as a data set. [PackLayer] makes the tar of a directory.
func (c *Client) ImportLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*api.Image, error) {
	query := url.Values{"name": {name}, "path": {opts.Path}, "owner": {opts.Owner}}
	return fetch[api.Image](ctx, c, request{method: http.MethodPut, path: "/v1/layers", query: query, upload: r})
}

// PackLayer returns a tar of a local directory's contents, which the caller must close. It keeps what
// [Client.Upload] does, but root owns everything, whoever calls.
func PackLayer(dir string) (io.ReadCloser, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, localError(err)
	}
	if !info.IsDir() {
		return nil, api.Errorf(api.CodeInvalidPath, "%s is not a directory", dir)
	}
	out, in := io.Pipe()
	go func() {
		p := packer{tar: tar.NewWriter(in), linked: map[inode]string{}}
		err := p.pack(dir, ".", info)
		if err == nil {
			err = p.tar.Close()
		}
		in.CloseWithError(localError(err))
	}()
	return out, nil
}

// PinImage keeps what a name stands for from eviction, until UnpinImage. If the node must pull it first,
// it calls progress, unless that is nil. It needs the scope admin.
func (c *Client) PinImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	return c.followPull(ctx, "/v1/images/pin", req, progress)
}

// UnpinImage lets an image be evicted again. One that is not pinned is no error.
func (c *Client) UnpinImage(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/images/pin", query: url.Values{"name": {name}}})
}

// AwaitPrefetch returns once none of what a job has named ahead is pending. What failed is in the result, and is no error.
// It calls progress, if that is not nil. It does not renew the job.
func (c *Client) AwaitPrefetch(ctx context.Context, job string, progress func(api.Prefetch)) (*api.Prefetch, error) {
	const firstWait, longestWait = 5 * time.Millisecond, 250 * time.Millisecond
	for wait := firstWait; ; wait = min(2*wait, longestWait) {
		now, err := c.GetJob(ctx, job)
		if err != nil {
			return nil, err
		}
		if now.Prefetch == nil {
			return new(api.Prefetch), nil
		}
		if progress != nil {
			progress(*now.Prefetch)
		}
		if now.Prefetch.Pending == 0 {
			return now.Prefetch, nil
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done(): // the next call says so
		}
	}
}
