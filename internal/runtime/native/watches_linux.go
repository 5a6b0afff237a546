package native

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// HoldingWatches runs work while the node has a suspended guest's inotify instances, and the guest has none.
func (b *Box) HoldingWatches(instances wire.Descriptors, answerLimit time.Duration, work func() error) error {
	if len(instances.FDs) == 0 {
		return work()
	}
	var held []int
	for _, number := range instances.FDs {
		fd, err := unix.PidfdGetfd(b.guest.fd, int(number), 0)
		if err != nil {
			return fmt.Errorf("take the guest's watches: %w", err)
		}
		defer unix.Close(fd)
		held = append(held, fd)
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	if err := b.Guest().Call(ctx, &wire.DropWatches{}, nil); err != nil {
		return err
	}
	err := work()
	ctx, cancel = context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	return errors.Join(err, b.Guest().ReturnWatches(ctx, func(number int) error {
		socket, err := unix.PidfdGetfd(b.guest.fd, number, 0)
		if err != nil {
			return fmt.Errorf("give the guest its watches back: %w", err)
		}
		defer unix.Close(socket)
		return unix.Sendmsg(socket, []byte{0}, unix.UnixRights(held...), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}))
}
