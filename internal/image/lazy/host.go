//go:build linux

// Package lazy fills a layer's files when they are first opened.
//
// A lazy layer is an ordinary directory with all of its entries, whose files start as holes. Fanotify holds
// each first open until the file is whole and verified. After that the kernel alone serves it, so a cached
// file costs what an unpacked one does, and needs no node.
package lazy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/image/fetch"
)

// Everyone stands for the processes whose opens failed, when those are not known.
const Everyone = 0

// Options configures a Host.
type Options struct {
	// Dir has, or will have, the Host's own directories, and Layers, which is its subdirectory for layers in use.
	Dir, Layers string
	// Guest is the program that runs the relay.
	Guest   string
	Fetcher *fetch.Fetcher
	// Waiting is told that a process has begun to wait for a file, and its result how that ended.
	Waiting func(pid int) (ended func(error))
	Logger  *slog.Logger
}

// Host serves the lazy layers of one store. Beneath Options.Dir it keeps:
//
//	lazy/ID/index       a layer's files and their chunks
//	lazy/ID/sources     the repositories that have its blob
//	lazy/ID/state       how far each file is filled
//	lazy/ID/root/       its directory, while nothing watches that: a reader would get zeros
//	reads/ID            which of its files were opened, in order; this outlasts the layer
//	relay               the relay's socket
//	interrupted         there while sandboxes may have read with no relay
type Host struct {
	opts      Options
	bootID    []byte
	supported func() error

	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	// linking guards the rest of this block.
	linking sync.Mutex
	link    *link // nil until a layer is armed
	serving bool
	group   int
	// quiet is a mount of Dir whose opens raise no event.
	quiet int

	inodes sync.Map // *file by inode number
}

// Open finds the relay of an earlier run, if there is one. Load its layers, then call Serve.
func Open(opts Options) (*Host, error) {
	h := &Host{opts: opts, group: -1, quiet: -1}
	h.supported = sync.OnceValue(h.probe)
	h.ctx, h.stop = context.WithCancel(context.Background())
	var err error
	if h.bootID, err = os.ReadFile("/proc/sys/kernel/random/boot_id"); err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(h.path("lazy"), 0o700), os.MkdirAll(h.path("reads"), 0o700)); err != nil {
		return nil, err
	}
	if err := h.connect(); err != nil && !errors.Is(err, errNoRelay) {
		return nil, errors.Join(err, h.Close(true))
	}
	return h, nil
}

func (h *Host) path(parts ...string) string {
	return filepath.Join(h.opts.Dir, filepath.Join(parts...))
}

// Supported says why this machine cannot load lazily, or returns nil.
func (h *Host) Supported() error { return h.supported() }

// Serve begins to answer opens.
func (h *Host) Serve() {
	h.linking.Lock()
	defer h.linking.Unlock()
	if h.serving = true; h.link != nil {
		h.listen(h.link)
	}
	h.work.Go(h.pruneReads)
}

// Interrupted reports whether layers were in use with no relay, so that their readers may have got zeros.
func (h *Host) Interrupted() bool {
	_, err := os.Stat(h.path("interrupted"))
	return !errors.Is(err, fs.ErrNotExist)
}

// Recovered says that those readers are gone.
func (h *Host) Recovered() error { return os.RemoveAll(h.path("interrupted")) }

// Close leaves the relay, and the opens that wait, for the next Host if layers are mounted.
func (h *Host) Close(mounted bool) error {
	h.linking.Lock()
	h.stop()
	if h.link != nil {
		h.link.close(!mounted)
	}
	h.linking.Unlock()
	h.work.Wait()
	var err error
	for _, fd := range []int{h.group, h.quiet} {
		if fd >= 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

// answer returns nil once the file that a process is opening is whole.
func (h *Host) answer(fd, pid int) (err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return os.NewSyscallError("stat", err)
	}
	found, _ := h.inodes.Load(stat.Ino)
	f, known := found.(*file)
	switch {
	case stat.Size == 0:
	case !known:
		err = fmt.Errorf("inode %d is in no layer's index", stat.Ino)
		h.opts.Waiting(pid)(err)
	case !f.isWhole():
		ended := h.opts.Waiting(pid)
		if err = f.fill(h.ctx); h.ctx.Err() == nil {
			ended(err)
		}
	}
	if err != nil {
		return err
	}
	if known && pid != os.Getpid() {
		f.noteRead()
	}
	// The kernel drops the mark with the inode, and without one the next open comes here again.
	_ = unix.FanotifyMark(h.group, unix.FAN_MARK_ADD|ignoring|unix.FAN_MARK_EVICTABLE, unix.FAN_OPEN_PERM, fd, "")
	return nil
}

const ignoring = unix.FAN_MARK_IGNORED_MASK | unix.FAN_MARK_IGNORED_SURV_MODIFY

func newGroup() (int, error) {
	const flags = unix.FAN_CLASS_PRE_CONTENT | unix.FAN_CLOEXEC | unix.FAN_NONBLOCK | unix.FAN_UNLIMITED_QUEUE | unix.FAN_UNLIMITED_MARKS
	group, err := unix.FanotifyInit(flags, unix.O_RDONLY|unix.O_LARGEFILE|unix.O_NONBLOCK|unix.O_CLOEXEC)
	return group, os.NewSyscallError("fanotify_init", err)
}

// watch adds or removes the mark for a directory's files.
func watch(group int, action uint, dirFD int) error {
	return os.NewSyscallError("fanotify_mark", unix.FanotifyMark(group, action, unix.FAN_OPEN_PERM|unix.FAN_EVENT_ON_CHILD, dirFD, ""))
}

// quietMount returns a detached mount of dir that the group ignores.
func quietMount(group int, dir string) (int, error) {
	mount, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return -1, os.NewSyscallError("open_tree", err)
	}
	if err := unix.FanotifyMark(group, unix.FAN_MARK_ADD|unix.FAN_MARK_MOUNT|ignoring, unix.FAN_OPEN_PERM, mount, "."); err != nil {
		return -1, errors.Join(os.NewSyscallError("fanotify_mark", err), unix.Close(mount))
	}
	return mount, nil
}
