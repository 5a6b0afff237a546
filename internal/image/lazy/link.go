//go:build linux

package lazy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/lazy/relay"
)

const (
	socketName = "relay"
	// relayLimit bounds the wait for the relay to greet or to end.
	relayLimit = 20 * time.Second
)

var errNoRelay = errors.New("the relay is not running")

// link is a connection to the relay.
type link struct {
	conn *net.UnixConn
	// refused says that the relay failed opens while there was no node.
	refused bool
	ended   chan struct{} // nil until listen, and closed with the connection
}

// withSocket gives an address that is short enough, however long the store's path is.
func (h *Host) withSocket(use func(*net.UnixAddr) error) error {
	dir, err := os.Open(h.opts.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(&net.UnixAddr{Net: "unixpacket", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName)})
}

// connect needs h.linking.
func (h *Host) connect() error {
	l := &link{}
	err := h.withSocket(func(address *net.UnixAddr) (err error) {
		l.conn, err = net.DialUnix(address.Net, nil, address)
		return err
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return errNoRelay
	} else if err != nil {
		return err
	}
	if err = h.greet(l); err != nil {
		return errors.Join(err, l.conn.Close())
	}
	if h.link = l; h.serving {
		h.listen(l)
	}
	return nil
}

func (h *Host) greet(l *link) error {
	if err := l.conn.SetReadDeadline(time.Now().Add(relayLimit)); err != nil {
		return err
	}
	greeting, group, err := l.receive()
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET):
		return errNoRelay
	case err != nil:
		return fmt.Errorf("greet the relay of lazy layers: %w", err)
	case h.group < 0:
		h.group = group
	default:
		unix.Close(group)
	}
	if greeting.ID != relay.Version {
		return api.Errorf(api.CodeHostUnsupported, "the relay of lazy layers has version %d, and this release %d: use a newer release", greeting.ID, relay.Version)
	}
	if l.refused = greeting.Value != 0; h.quiet < 0 {
		h.quiet, err = quietMount(h.group, h.opts.Dir)
	}
	return errors.Join(err, l.conn.SetReadDeadline(time.Time{}))
}

// receive returns the descriptor -1 if this process has too many.
func (l *link) receive() (_ relay.Message, fd int, _ error) {
	packet, control := make([]byte, relay.MessageBytes), make([]byte, unix.CmsgSpace(4))
	n, controlBytes, _, _, err := l.conn.ReadMsgUnix(packet, control)
	if err == nil && n != len(packet) {
		err = io.EOF
	}
	if err != nil {
		return relay.Message{}, -1, err
	}
	fd = -1
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) > 0 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			fd = fds[0]
		}
	}
	return relay.Decode(packet), fd, nil
}

func (l *link) close(stopRelay bool) {
	if stopRelay {
		_, _ = l.conn.Write(relay.Message{ID: relay.Stop}.Bytes()) // it may be gone already
		if l.ended != nil {
			select {
			case <-l.ended:
			case <-time.After(relayLimit):
			}
		}
	}
	l.conn.Close()
}

// ensureRelay starts one if there is none.
func (h *Host) ensureRelay() (err error) {
	h.linking.Lock()
	defer h.linking.Unlock()
	if h.link != nil || h.ctx.Err() != nil {
		return h.ctx.Err()
	}
	if h.group < 0 {
		if h.group, err = newGroup(); err != nil {
			return err
		}
	}
	if err := errors.Join(os.RemoveAll(h.path(socketName)), h.withSocket(h.startRelay)); err != nil {
		return fmt.Errorf("start the relay of lazy layers: %w", err)
	}
	return h.connect()
}

func (h *Host) startRelay(address *net.UnixAddr) error {
	listener, err := net.ListenUnix(address.Net, address)
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	copied, err := unix.FcntlInt(uintptr(h.group), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	group := os.NewFile(uintptr(copied), "fanotify")
	defer group.Close()
	cmd := &exec.Cmd{
		Path: h.opts.Guest, Args: []string{"sandlot-relay", relay.Command, h.path(socketName)}, Dir: "/", Env: []string{"GOMAXPROCS=1"},
		ExtraFiles: []*os.File{group, socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // the link notices its end
	return nil
}

var (
	errRelayDied = errors.New("the relay of lazy layers died")
	errNodeDown  = fmt.Errorf("the node was down for more than %v", relay.Patience)
)

// listen needs h.linking.
func (h *Host) listen(l *link) {
	l.ended = make(chan struct{})
	h.work.Go(func() {
		if l.refused {
			h.opts.Waiting(Everyone)(errNodeDown)
		}
		for {
			open, fd, err := l.receive()
			if err != nil {
				break
			}
			h.work.Go(func() {
				defer unix.Close(fd)
				verdict := relay.Message{ID: open.ID, Value: relay.Allow}
				if h.answer(fd, int(open.Value)) != nil {
					verdict.Value = relay.Deny
				}
				if h.ctx.Err() == nil { // or else the next node answers
					_, _ = l.conn.Write(verdict.Bytes())
				}
			})
		}
		l.conn.Close()
		if close(l.ended); h.ctx.Err() == nil {
			h.replaceRelay()
		}
	})
}

// replaceRelay fails the opens that a dead relay had taken. The group has lived on in this process.
func (h *Host) replaceRelay() {
	h.opts.Logger.Error("replacing the relay of lazy layers, which died")
	h.opts.Waiting(Everyone)(errRelayDied)
	for id := range int32(relay.MaxID) {
		relay.Answer(h.group, relay.Message{ID: id, Value: relay.Deny})
	}
	h.linking.Lock()
	h.link = nil
	h.linking.Unlock()
	for err := h.ensureRelay(); err != nil && h.ctx.Err() == nil; err = h.ensureRelay() {
		h.opts.Logger.Error("cannot replace the relay of lazy layers", "error", err)
		select {
		case <-time.After(time.Second):
		case <-h.ctx.Done():
		}
	}
}
