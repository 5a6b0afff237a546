package snapshot

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// Sandboxes' disks are sparse files, which fail their writes on a full disk. So a snapshot gives up
// short of that: when less is free than the lesser of these.
const (
	reservedBytes = 256 << 20
	reservedShare = 8 // one part in this many

	spaceInterval = 5 * time.Millisecond
)

// guardSpace returns a context that ends with a typed cause when the disk is nearly full.
func (s *Store) guardSpace(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	check := func() {
		var fs unix.Statfs_t
		if unix.Statfs(string(s.files), &fs) != nil {
			return // the writes will fail too
		}
		free, reserve := int64(fs.Bavail)*fs.Bsize, min(reservedBytes, int64(fs.Blocks)*fs.Bsize/reservedShare)
		if free < reserve {
			cancel(api.Errorf(api.CodeNodeDiskFull, "the snapshot does not fit on the node's disk, of which %d MiB are kept free for running sandboxes", reserve>>20))
		}
	}
	check()
	go func() {
		ticker := time.NewTicker(spaceInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				check()
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
