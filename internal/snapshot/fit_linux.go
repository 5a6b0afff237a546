package snapshot

import (
	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
)

// FitsOver fails if a root cannot hold the snapshot's layers over the lease's, which may be more than it was taken over.
func (s *Snapshot) FitsOver(lease *image.Lease) error {
	if count := len(lease.Layers) + len(s.layers); count > maxStack {
		return api.Errorf(api.CodeTooLarge, "with the snapshot's, the root would have %d layers, and the most is %d", count, maxStack)
	}
	return nil
}
