package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
)

// lateEventWait bounds how far the engine may be behind on its own events.
const lateEventWait = 2 * time.Second

// Box is one container, and a directory with its guest's socket.
type Box struct {
	rt      *Runtime
	name    string
	session *wire.Session
	// These name the guest, if the node is root and can see it.
	pid   int
	pidfd *os.File

	frozen, networked atomic.Bool
}

// Name is what Recover takes.
func (b *Box) Name() string { return b.name }

func (b *Box) dir() string       { return filepath.Join(b.rt.boxesDir(), b.name) }
func (b *Box) container() string { return "sandlot-" + b.name }

// Guest returns the connection to the box's guest. It ends if the guest dies.
func (b *Box) Guest() *wire.Session { return b.session }

func (b *Box) connect(ctx context.Context) error {
	// By descriptor, as a socket's path is short.
	socket, err := unix.Open(b.dir()+"/"+wire.DockerSocket, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("find the guest's socket: %w", err)
	}
	defer unix.Close(socket)
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: "/proc/self/fd/" + strconv.Itoa(socket)})
	if err != nil {
		return err
	}
	if raw, err := conn.SyscallConn(); err == nil && os.Geteuid() == 0 {
		_ = raw.Control(b.findGuest) // only a network needs it
	}
	b.session = wire.Dial(conn)
	return b.session.Greet(ctx, wire.Welcome{Cookie: 1})
}

// findGuest comes before the greeting, whose answer shows that the ID was still the guest's.
func (b *Box) findGuest(socket uintptr) {
	peer, err := unix.GetsockoptUcred(int(socket), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return
	}
	if fd, err := unix.PidfdOpen(int(peer.Pid), 0); err == nil {
		b.pid, b.pidfd = int(peer.Pid), os.NewFile(uintptr(fd), "pidfd")
	}
}

func (b *Box) letGo() {
	b.pidfd.Close() // a nil one only complains
	if b.session != nil {
		b.session.Close()
	}
}

func (b *Box) act(ctx context.Context, action string) error {
	return b.rt.engine.call(ctx, http.MethodPost, "/containers/"+b.container()+"/"+action, nil, nil, nil)
}

func (b *Box) actSteadily(action string) error {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	return b.act(ctx, action)
}

type state struct {
	Running, OOMKilled bool
	ExitCode           int
}

func (b *Box) inspect(ctx context.Context) (state, error) {
	var container struct{ State state }
	err := b.rt.engine.call(ctx, http.MethodGet, "/containers/"+b.container()+"/json", nil, nil, &container)
	return container.State, err
}

func (b *Box) exists(ctx context.Context) bool {
	_, err := b.inspect(ctx)
	return !hasStatus(err, http.StatusNotFound) || unix.Access(b.dir(), unix.F_OK) == nil
}

// Destroy returns once the container is gone. After an error it may be called again, and Sweep goes on with it.
func (b *Box) Destroy() error {
	defer b.rt.disown(b)
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	err := b.rt.engine.call(ctx, http.MethodDelete, "/containers/"+b.container(), url.Values{"force": {"1"}, "v": {"1"}}, nil, nil)
	if b.letGo(); err != nil && !hasStatus(err, http.StatusNotFound) {
		return fmt.Errorf("remove the container: %w", err)
	}
	return os.RemoveAll(b.dir())
}

// Kill ends the box's processes, for which the engine has no quicker way than Destroy.
func (b *Box) Kill() error { return b.Destroy() }

// Freeze returns once the container has stopped, its guest too.
func (b *Box) Freeze(context.Context) error { return b.setFrozen(true, "pause", "already paused") }

// Thaw lets the container run. It may be repeated.
func (b *Box) Thaw() error { return b.setFrozen(false, "unpause", "not paused") }

// setFrozen doubts an engine that says a change is needless: a late event of the change before
// last sets its record back, until the next event arrives.
func (b *Box) setFrozen(frozen bool, action, needless string) error {
	for began := time.Now(); ; time.Sleep(lateEventWait / 200) {
		err := b.actSteadily(action)
		if refused, ok := errors.AsType[*refusal](err); ok && strings.Contains(refused.Message, needless) {
			if b.frozen.Load() != frozen && time.Since(began) < lateEventWait {
				continue
			}
			err = nil
		}
		if err == nil {
			b.frozen.Store(frozen)
		}
		return err
	}
}

// Frozen reports whether the container is paused.
func (b *Box) Frozen() bool { return b.frozen.Load() }

// GuestSharesLimits is always true: the guest is in the container's cgroup.
func (*Box) GuestSharesLimits() bool { return true }

// Wrecked says what the workload did to end the guest, or returns "". The channel has broken.
func (b *Box) Wrecked() string {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit/10)
	defer cancel()
	// The engine learns of the end after the node, and sends the body only then.
	_ = b.rt.engine.call(ctx, http.MethodPost, "/containers/"+b.container()+"/wait", nil, nil, new(object))
	const killed, goFatal = 128 + int(unix.SIGKILL), 2
	switch state, _ := b.inspect(ctx); {
	case state.OOMKilled && state.ExitCode == killed:
		return "it ran out of memory"
	case state.ExitCode == goFatal:
		return "it left the guest no threads or memory"
	}
	return ""
}

// Usage leaves out processes, which the guest counts, and the disk, which the engine could only count file by file.
func (b *Box) Usage() (api.Usage, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	var stats struct {
		CPU struct {
			Usage struct {
				Nanoseconds int64 `json:"total_usage"`
			} `json:"cpu_usage"`
		} `json:"cpu_stats"`
		Memory struct {
			Usage int64 `json:"usage"`
			Peak  int64 `json:"max_usage"`
		} `json:"memory_stats"`
	}
	err := b.rt.engine.call(ctx, http.MethodGet, "/containers/"+b.container()+"/stats", url.Values{"stream": {"0"}, "one-shot": {"1"}}, nil, &stats)
	return api.Usage{
		CPUSeconds: float64(stats.CPU.Usage.Nanoseconds) / 1e9, MemoryBytes: stats.Memory.Usage,
		PeakMemoryBytes: max(stats.Memory.Peak, stats.Memory.Usage),
	}, err
}

// HasNetwork reports whether the box has a device beside loopback, which then needs a gateway.
func (b *Box) HasNetwork() bool { return b.networked.Load() }

// OpenNetwork gives the box its device, unless it has one.
func (b *Box) OpenNetwork() (egress.Link, error) {
	if b.pidfd == nil {
		return egress.Link{}, api.Errorf(api.CodeHostUnsupported, "a network under the docker runtime needs a node that runs as root on the engine's host")
	}
	link, err := egress.OpenLink(int(b.pidfd.Fd()), false)
	if err == nil {
		b.networked.Store(true)
		link.Stale = egress.OutsideConnections(b.pid)
	}
	return link, err
}
