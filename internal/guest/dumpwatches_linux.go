package guest

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// instances are what the node keeps during a dump.
func (t *dirWatches) instances() *wire.Descriptors {
	list := new(wire.Descriptors)
	for _, w := range t.all {
		if w.notifier.file != nil {
			list.FDs = append(list.FDs, int64(w.notifier.fd))
		}
	}
	return list
}

// whileSuspended runs work in the turn at the disk that a suspension has.
func (g *guest) whileSuspended(work func() error) error {
	g.suspending.Lock()
	defer g.suspending.Unlock()
	if !g.suspended {
		return errors.New("the guest is not suspended")
	}
	return work()
}

func (t *dirWatches) drop() error {
	t.dropped = nil
	for _, w := range t.all {
		if n := w.notifier; n.file != nil {
			n.file.Close()
			n.file, t.dropped = nil, append(t.dropped, n)
		}
	}
	return nil
}

func (t *dirWatches) takeBack(stream *wire.Stream) error {
	dropped := t.dropped
	t.dropped = nil
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	if err := stream.Send(wire.KindStarted, wire.Encode(&wire.Descriptors{FDs: []int64{int64(pair[0])}})); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	control := make([]byte, unix.CmsgSpace(4*len(dropped)))
	_, size, _, _, err := unix.Recvmsg(pair[1], make([]byte, 1), control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if len(messages) == 0 {
		return errors.Join(errors.New("no watches came back"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	for i := range min(len(fds), len(dropped)) {
		dropped[i].use(fds[i])
	}
	return err
}
