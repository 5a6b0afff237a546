//go:build linux

package image

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// ExplainRead returns why a lazy file of the leases could not be loaded, in place of the errno that its open got.
// Any other error stays: someone else's read may have failed meanwhile.
func ExplainRead(err error, began time.Time, leases ...*Lease) error {
	if !errors.Is(err, unix.EIO) && !errors.Is(err, unix.EPERM) {
		return err
	}
	for _, lease := range leases {
		if cause := lease.failureSince(began); cause != nil {
			return cause
		}
	}
	return err
}

func (l *Lease) failureSince(began time.Time) error {
	for _, stored := range l.lazyLayers() {
		if cause := stored.lazy.FailureSince(began); cause != nil {
			return cause
		}
	}
	return nil
}
