package native

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// freezeLimit bounds the wait for processes that are deep in the kernel, as behind an I/O limit.
const freezeLimit = 30 * time.Second

// Freeze returns once the workload has stopped. After an error it runs.
func (b *Box) Freeze(ctx context.Context) error {
	if !b.group.CanFreeze() {
		return api.Errorf(api.CodeHostUnsupported, "pauses and snapshots need the freezer cgroup controller, which was not mounted when this sandbox was made")
	}
	limited, cancel := context.WithTimeout(ctx, freezeLimit)
	defer cancel()
	b.frozen.Store(true)
	err := poll(limited, "the sandbox's processes have stopped", b.group.Freeze)
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && limited.Err() != nil {
		err = api.Errorf(api.CodeDeadlineExceeded, "a process has been busy in the kernel for %v, and cannot be frozen", freezeLimit)
	}
	return errors.Join(err, b.Thaw())
}

// Frozen reports whether Freeze was the last of the two to be called.
func (b *Box) Frozen() bool { return b.frozen.Load() }

// Thaw lets the workload run. It may be repeated.
func (b *Box) Thaw() error {
	b.swapping.Lock()
	defer b.swapping.Unlock()
	if b.maySwap {
		if err := b.group.AllowSwap(false); err != nil {
			return err
		}
		b.maySwap = false
	}
	if err := b.group.Thaw(); err != nil {
		return fmt.Errorf("thaw the sandbox: %w", err)
	}
	b.frozen.Store(false)
	return nil
}

// HostHasSwap reports whether PushOut can do anything.
func HostHasSwap() bool {
	var info unix.Sysinfo_t
	return unix.Sysinfo(&info) == nil && info.Totalswap > 0
}

// PushOut moves a frozen workload's memory to swap. It may run beside anything, and gives up at a Thaw.
func (b *Box) PushOut(ctx context.Context) (err error) {
	b.swapping.Lock()
	if b.Frozen() {
		b.maySwap, err = true, b.group.AllowSwap(true)
	}
	b.swapping.Unlock()
	for more := err == nil; more && b.Frozen() && ctx.Err() == nil; {
		more, err = b.group.Reclaim()
	}
	return err
}
