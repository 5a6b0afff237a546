package service

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

// Layers makes layers and data sets, which are images like any other, and keeps images from eviction.
type Layers interface {
	// ImportLayer stores a tar, compressed or not, as an image of one layer.
	ImportLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*api.Image, error)
	// PinImage pulls only an image that is missing, and then calls progress as PullImage does.
	PinImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error)
	// UnpinImage takes an image that is not pinned for no error.
	UnpinImage(ctx context.Context, name string) error
}
