package node

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// imagePolicy returns nil if there is none.
func (cfg *Config) imagePolicy() (*trust.Policy, error) {
	switch {
	case cfg.ImagePolicyFile == "":
		return nil, nil
	case !hasStore():
		return nil, api.Errorf(api.CodeHostUnsupported, "an image policy needs root: any other node runs its Docker engine's images, of which it knows too little")
	}
	return trust.Load(cfg.ImagePolicyFile)
}

// prepareStart holds a root to the image policy, and brings back its snapshot. Like a pull, it is outside the start's deadline.
func (n *Node) prepareStart(ctx context.Context, lease *image.Lease, base *snapshot.Snapshot) error {
	if err := n.images.Vet(ctx, lease); err != nil {
		return err
	}
	return n.recall(ctx, base)
}

// ScanImage runs the policy's scanner over an image now.
func (n *Node) ScanImage(ctx context.Context, req api.ScanRequest) (*api.Scan, error) {
	return repeatable(ctx, n, "scan", req, func(call) (*api.Scan, error) { return n.images.Scan(asPuller(ctx), req.Image) })
}

// GetImageScan returns what the scanner last said of an image.
func (n *Node) GetImageScan(ctx context.Context, name string) (*api.Scan, error) {
	return n.images.LastScan(asPuller(ctx), name)
}
