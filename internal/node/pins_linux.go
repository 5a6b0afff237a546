package node

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// PinImage fetches an image if it is missing, and keeps it from eviction.
func (n *Node) PinImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	if !hasStore() {
		return nil, errNoStore
	}
	return repeatable(ctx, n, "pin", req, func(call) (*api.Image, error) {
		image, err := n.images.Pin(asPuller(ctx), req.Image, progress)
		n.countPullFailure(err)
		return image, err
	})
}

// UnpinImage lets an image be evicted again.
func (n *Node) UnpinImage(_ context.Context, name string) error { return n.images.Unpin(name) }

// warmPinned makes whole, in the background, those of the images that are pinned: a pull may have moved their names.
func (n *Node) warmPinned(images ...api.Image) {
	if n.enter() != nil {
		return
	}
	go func() {
		defer n.busy.Done()
		for _, image := range images {
			if !image.Pinned {
				continue
			}
			lease, err := n.images.AcquirePresent(image.Name)
			if err == nil {
				err = lease.Warm(n.closing, true)
				lease.Release()
			}
			if err != nil && n.closing.Err() == nil {
				n.log.Warn("could not fetch all of a pinned image", "image", image.Name, "error", err)
			}
		}
	}()
}
