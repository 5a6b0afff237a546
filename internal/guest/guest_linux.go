// Package guest is PID 1 of a sandbox: it runs commands, moves files and reaches ports for the node.
//
// It starts already confined, with the workload's seccomp filter and capabilities, and outside the
// workload's limits. Whatever it imports costs time and memory in every sandbox.
package guest

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

const (
	// welcomeWait ends a blank whose node died before it could connect.
	welcomeWait = time.Minute
	// deadlineGrace gives a living node the time to end the sandbox first.
	deadlineGrace = 2 * time.Second
	// trimDelay is how long after its last request the guest may give memory back.
	trimDelay = 2 * time.Second
)

type guest struct {
	reaper *reaper
	setting
	commands commandTable
	shells   shellTable
	disk     sync.Mutex // see transfer
	watches  dirWatches
	cookie   atomic.Uint64
	channel  atomic.Int64            // its inode
	sandbox  atomic.Pointer[sandbox] // nil in a blank
	end      *time.Timer
	trim     *time.Timer
	clock    clock

	suspending sync.Mutex
	suspended  bool
}

// Run serves the node until the sandbox ends.
func Run(args []string) error {
	if os.Getpid() != 1 || len(args) < 2 || len(args) > 3 {
		return errors.New("only the sandlot node can start this program")
	}
	number, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	if len(args) == 3 {
		count, err := strconv.ParseUint(args[2], 10, 32)
		if err != nil {
			return err
		}
		idCount = uint32(count)
	}
	g := new(guest)
	if g.setting, err = settle(args[0], number); err != nil {
		return fmt.Errorf("set the guest up: %w", err)
	}
	if err := errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.CloseRange(wire.GuestFD, math.MaxInt32, unix.CLOSE_RANGE_CLOEXEC),
	); err != nil {
		return fmt.Errorf("shield the guest: %w", err)
	}
	g.end, g.trim = time.AfterFunc(welcomeWait, func() { os.Exit(0) }), time.AfterFunc(time.Hour, trimMemory)
	g.trim.Stop()
	if g.reaper, err = startReaper(); err != nil {
		return err
	}
	for {
		conn, err := g.nextChannel()
		if err != nil {
			return err
		}
		wire.Serve(conn, g.handle)
		if g.sandbox.Load() == nil {
			return nil
		}
	}
}

// nextChannel returns the connection to the next node.
func (g *guest) nextChannel() (*os.File, error) {
	if g.awaitNode != nil {
		return g.awaitNode()
	}
	if g.sandbox.Load() != nil {
		if err := offerChannel(); err != nil {
			return nil, err
		}
	}
	return g.takeChannel()
}

// takeChannel moves the guest's end out of its fixed place, which stays occupied by /dev/null.
func (g *guest) takeChannel() (*os.File, error) {
	var st unix.Stat_t
	fd, err := unix.FcntlInt(wire.GuestFD, unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Fstat(fd, &st), unix.SetNonblock(fd, true), unix.Dup3(0, wire.GuestFD, unix.O_CLOEXEC))
	}
	if err != nil {
		return nil, fmt.Errorf("open the control channel: %w", err)
	}
	g.channel.Store(int64(st.Ino))
	return os.NewFile(uintptr(fd), "control channel"), nil
}

// offerChannel makes a new channel for whichever node comes next.
func offerChannel() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("make a control channel: %w", err)
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	return errors.Join(unix.Dup3(pair[0], wire.GuestFD, unix.O_CLOEXEC), unix.Dup3(pair[1], wire.NodeFD, unix.O_CLOEXEC))
}

func (g *guest) handle(stream *wire.Stream, req wire.Request) {
	result, err := g.serve(stream, req)
	if err != nil {
		stream.Fail(err)
	} else {
		stream.Reply(result)
	}
	if _, blank := req.(*wire.Welcome); !blank {
		g.trim.Reset(trimDelay)
	}
}

func (g *guest) serve(stream *wire.Stream, req wire.Request) (wire.Message, error) {
	switch req := req.(type) {
	case *wire.Welcome:
		return g.welcome(req)
	case *wire.Start:
		return nil, g.start(req)
	}
	box := g.sandbox.Load()
	if box == nil {
		return nil, errors.New("the sandbox has not started")
	}
	switch req := req.(type) {
	case *wire.SetDeadline:
		g.setDeadline(req.Deadline)
		return nil, nil
	case *wire.Suspend:
		g.setDeadline(req.Deadline)
		return g.suspend(req.On), nil
	case *wire.DropWatches:
		return nil, g.whileSuspended(g.watches.drop)
	case *wire.ReturnWatches:
		return nil, g.whileSuspended(func() error { return g.watches.takeBack(stream) })
	case *wire.Branch:
		return nil, g.branch(box, req)
	case *wire.Secrets:
		return &wire.Secrets{Env: box.secrets}, nil
	case *wire.Channel:
		return &wire.Channel{Inode: g.channel.Load()}, nil
	case *wire.Census:
		return &wire.Census{Threads: countThreads()}, nil
	case *wire.Exec:
		return g.exec(box, stream, req)
	case *wire.Cancel:
		g.commands.cancel(req.ID)
		return nil, nil
	case *wire.WriteStdin:
		return nil, g.commands.writeStdin(stream, req)
	case *wire.Collect:
		return g.commands.collect(stream, req.Key)
	case *wire.Acknowledge:
		g.commands.acknowledge(req.Keys)
		return nil, nil
	case *wire.ListCommands:
		return nil, g.commands.list(stream)
	case *wire.Attach:
		return g.commands.attach(stream, req)
	case *wire.Signal:
		return nil, g.commands.signal(req)
	case *wire.Resize:
		return nil, g.commands.resize(req)
	case *wire.CloseShell:
		g.closeShell(req.Name)
		return nil, nil
	case *wire.Connect:
		return nil, connect(stream, int(req.Port))
	default:
		return g.transfer(box, stream, req)
	}
}

func (g *guest) welcome(req *wire.Welcome) (wire.Message, error) {
	if g.cookie.CompareAndSwap(0, uint64(req.Cookie)) {
		g.end.Stop()
	}
	g.suspend(req.Suspended)
	// The node holds its end now. Ours would hide the node's death.
	// A runtime's log has been the place for errors until now, and is none for commands.
	return &wire.Hello{Version: wire.Version}, errors.Join(unix.Dup3(0, wire.NodeFD, unix.O_CLOEXEC), unix.Dup3(0, 2, 0))
}

func (g *guest) start(req *wire.Start) error {
	if g.sandbox.Load() != nil {
		return errors.New("a blank serves one sandbox")
	}
	if g.runtime == native {
		if err := enterRoot(); err != nil {
			return err
		}
	}
	if g.noCgroups {
		g.maxProcesses = uint64(req.Processes)
	}
	box, err := newSandbox(req, g.shell)
	if err != nil {
		return err
	}
	g.setDeadline(req.Deadline)
	g.sandbox.Store(box)
	return nil
}

func (g *guest) setDeadline(unixNanos int64) {
	if unixNanos == 0 {
		g.end.Stop()
		return
	}
	g.end.Reset(time.Until(time.Unix(0, unixNanos)) + deadlineGrace)
}

// trimMemory returns what past requests left on the heap. A first collection has a cost of its own,
// so a guest that has done little is left alone.
func trimMemory() {
	const worthwhile = 1 << 20
	if heapResident() > worthwhile {
		debug.FreeOSMemory()
	}
}
