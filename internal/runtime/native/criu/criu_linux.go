// Package criu runs CRIU, one process for each request, and speaks its RPC protocol.
package criu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/sandlot-rl/sandlot/api"
)

// oldestMajor is the first release that copes with the kernels that Sandlot runs on.
const oldestMajor = 4

// Program is CRIU at a path, or on PATH if that is empty. It is safe for concurrent use.
type Program struct {
	Path string

	mu    sync.Mutex
	found *Installation
}

// Installation is a CRIU that works here.
type Installation struct {
	Path, Version string
	// TracksPages says that the kernel can tell which pages have changed since a dump.
	TracksPages bool
}

// Find returns the installation, or a criu_unavailable. Only a success is remembered, so CRIU can be installed under a running node.
func (p *Program) Find() (*Installation, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.found != nil {
		return p.found, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	found, err := probe(ctx, cmp.Or(p.Path, "criu"))
	if err != nil {
		return nil, api.Errorf(api.CodeCRIUUnavailable, "saving memory needs CRIU %d.0 or later on the node's PATH or at --criu: %w", oldestMajor, err)
	}
	p.found = found
	return found, nil
}

func probe(ctx context.Context, name string) (*Installation, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, err
	}
	in := &Installation{Path: path}
	reply, err := in.Run(ctx, Call{Request: &rpc.CriuReq{Type: rpc.CriuReqType_VERSION.Enum()}, Stop: killProcess})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	v := reply.GetVersion()
	if in.Version = fmt.Sprintf("%d.%d.%d", v.GetMajorNumber(), v.GetMinorNumber(), v.GetSublevel()); v.GetMajorNumber() < oldestMajor {
		return nil, fmt.Errorf("%s is %s", path, in.Version)
	}
	ask := &rpc.CriuReq{Type: rpc.CriuReqType_FEATURE_CHECK.Enum(), Features: &rpc.CriuFeatures{MemTrack: new(true)}}
	if reply, err = in.Run(ctx, Call{Request: ask, Stop: killProcess}); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	in.TracksPages = reply.GetFeatures().GetMemTrack()
	return in, nil
}

func killProcess(p *os.Process) { _ = p.Kill() } // it may have ended

// The points at which CRIU waits for a Call's hooks.
const (
	PreDump         = "pre-dump"
	PostDump        = "post-dump"
	SetUpNamespaces = "setup-namespaces"
	PostRestore     = "post-restore"
	preRestore      = "pre-restore"
)

// FirstFile follows the standard files and the request's socket.
const FirstFile = 4

// Call is one request.
type Call struct {
	Request *rpc.CriuReq
	// Files are open in CRIU from FirstFile on.
	Files []*os.File
	// Inherit has what restored processes get in place of an external resource, by its key.
	Inherit map[string]*os.File
	// Owner is the user who owns, or is to own, the processes' user namespace. The calling thread must be locked.
	Owner int
	// Hooks get the ID of the tree's first process, if there is one yet.
	Hooks map[string]func(rootPID int) error
	// Stop hastens the end of a call whose context has ended. Without it, CRIU gives up at its next hook.
	Stop func(criu *os.Process)
}

// AsIs returns the key in Inherit under which an external file is passed on as it is. Under its own key
// CRIU opens it again, as the sandbox's root; this one is what CRIU takes for its relative path.
func AsIs(externalKey string) string { return externalKey[min(1, len(externalKey)):] }

// Run returns once CRIU has exited. CRIU starts in the calling thread's namespaces, and the hooks run on that thread.
func (in *Installation) Run(ctx context.Context, call Call) (*rpc.CriuResp, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "criu"), os.NewFile(uintptr(pair[1]), "criu")
	defer ours.Close()
	defer theirs.Close()
	// Not a pipe, which CRIU could block on or die of once the node is gone.
	logFD, err := unix.MemfdCreate("criu-log", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	log := os.NewFile(uintptr(logFD), "criu log")
	defer log.Close()

	cmd := exec.Command(in.Path, "swrk", "3") //nolint:noctx // killing it in a dump would wreck the source
	cmd.Env, cmd.Stderr, cmd.ExtraFiles = []string{"PATH=" + os.Getenv("PATH")}, log, append([]*os.File{theirs}, call.Files...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of a signal to the node's group
	if opts := call.Request.GetOpts(); opts != nil {
		opts.NotifyScripts, opts.LogToStderr, opts.LogLevel = new(true), new(true), new(logLevel)
		for key, file := range call.Inherit {
			opts.InheritFd = append(opts.InheritFd, &rpc.InheritFd{Key: &key, Fd: new(int32(3 + len(cmd.ExtraFiles)))})
			cmd.ExtraFiles = append(cmd.ExtraFiles, file)
		}
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	theirs.Close()
	if call.Stop != nil {
		defer context.AfterFunc(ctx, func() { call.Stop(cmd.Process) })()
	}
	reply, err := converse(ctx, ours, cmd.Process.Pid, call)
	ours.Close()
	exit := cmd.Wait()
	if errors.Is(err, errRefused) {
		err = cmp.Or(ctx.Err(), readFailure(log, exit))
	}
	return reply, err
}

var errRefused = errors.New("CRIU has failed")

func converse(ctx context.Context, socket io.ReadWriter, pid int, call Call) (*rpc.CriuResp, error) {
	send := func(request *rpc.CriuReq) error {
		data, err := proto.Marshal(request)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		_, _ = socket.Write(data) // if CRIU is gone, the next read says so
		return nil
	}
	buf, err := make([]byte, 64<<10), send(call.Request)
	for err == nil {
		reply := new(rpc.CriuResp)
		if n, err := socket.Read(buf); err != nil || proto.Unmarshal(buf[:n], reply) != nil || !reply.GetSuccess() {
			return nil, errRefused
		}
		if reply.GetType() != rpc.CriuReqType_NOTIFY {
			return reply, nil
		}
		point := reply.GetNotify().GetScript()
		goOn := func() error {
			if hook := call.Hooks[point]; hook != nil {
				if err := hook(int(reply.GetNotify().GetPid())); err != nil {
					return err
				}
			}
			return send(&rpc.CriuReq{Type: rpc.CriuReqType_NOTIFY.Enum(), NotifySuccess: new(true)})
		}
		if point == PreDump || point == preRestore {
			err = becomeOwner(pid, call.Owner, point == preRestore, goOn)
		} else {
			err = goOn()
		}
	}
	return nil, err
}
