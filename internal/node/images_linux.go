package node

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// PullImage fetches an image from its registry.
func (n *Node) PullImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	if !hasStore() {
		return nil, errNoStore
	}
	return repeatable(ctx, n, "pull", req, func(call) (image *api.Image, err error) {
		ctx, op := n.begin(ctx, "pull", nil)
		op.image = req.Image
		defer op.end(&err)
		image, err = n.images.Fetch(asPuller(ctx), req, progress)
		n.countPullFailure(err)
		if err == nil {
			n.warmPinned(*image)
		}
		return image, err
	})
}

// asPuller tells the image store whether the caller has the node's registry credentials.
func asPuller(ctx context.Context) context.Context {
	if service.PullsAnonymously(ctx) {
		return image.Anonymously(ctx)
	}
	return ctx
}

// countPullFailure leaves out what the caller did wrong.
func (n *Node) countPullFailure(err error) {
	switch api.CodeOf(err) {
	case api.CodeRegistryUnavailable, api.CodeRegistryDenied, api.CodeInvalidImage, api.CodeNodeDiskFull:
		n.metrics.PullFailed()
	}
}

// ImportImage stores an archive as an image.
func (n *Node) ImportImage(ctx context.Context, name string, r io.Reader) (*api.Image, error) {
	if !hasStore() {
		return nil, errNoStore
	}
	return n.images.Import(ctx, name, r)
}

// ListImages returns the images in order of name.
func (n *Node) ListImages(context.Context) (*api.ImageList, error) {
	return &api.ImageList{Images: n.images.List()}, nil
}

// RemoveImage removes an image that no sandbox uses.
func (n *Node) RemoveImage(_ context.Context, name string) error { return n.images.Remove(name) }
