package verdict

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/task"
)

// Watcher serves all of a node's guards, as a host allows few fanotify groups.
type Watcher struct {
	fd    int
	group *os.File
	done  chan struct{}

	mu      sync.Mutex
	byMount map[uint64]*Guard
}

// ErrUnsupported may come from Start, or only from Guard.
var ErrUnsupported = errors.New("grading needs fanotify with permission events (CONFIG_FANOTIFY_ACCESS_PERMISSIONS)")

func explain(err error) error {
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	return err
}

// Start takes a fanotify group.
func Start() (*Watcher, error) {
	const flags = unix.FAN_CLASS_CONTENT | unix.FAN_CLOEXEC | unix.FAN_NONBLOCK | unix.FAN_UNLIMITED_QUEUE | unix.FAN_UNLIMITED_MARKS
	fd, err := unix.FanotifyInit(flags, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("start fanotify: %w", explain(err))
	}
	w := &Watcher{fd: fd, group: os.NewFile(uintptr(fd), "fanotify"), done: make(chan struct{}), byMount: map[uint64]*Guard{}}
	go w.serve()
	return w, nil
}

// Close comes after that of each guard.
func (w *Watcher) Close() {
	w.group.Close()
	<-w.done
}

// Guard starts to watch the sandbox of a guest. Nothing may run there yet, and task.VerdictDir must be a mount of its own.
// Find gives a descriptor of a path in that sandbox.
func (w *Watcher) Guard(guest int, find func(path string) (int, error)) (*Guard, error) {
	g := &Guard{watcher: w, guest: guest, dir: -1, barred: map[process]bool{}, files: map[fileID]*file{}, named: map[string]int{}}
	for i, target := range [...]struct {
		path string
		kind uint
		mask uint64
	}{
		{task.VerdictDir, unix.FAN_MARK_MOUNT, unix.FAN_OPEN_PERM | unix.FAN_CLOSE | unix.FAN_ONDIR},
		{task.TestScript, unix.FAN_MARK_INODE, unix.FAN_MODIFY | unix.FAN_CLOSE_WRITE},
	} {
		fd, err := find(target.path)
		if err == nil {
			_, st, errStat := identify(fd)
			g.mounts[i] = st.Mnt_id
			err = errors.Join(errStat, unix.FanotifyMark(w.fd, unix.FAN_MARK_ADD|target.kind, target.mask, unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd)))
			if i == 0 {
				g.dir = fd
			} else {
				unix.Close(fd)
			}
		}
		if err != nil {
			g.Close()
			return nil, fmt.Errorf("watch %s: %w", target.path, explain(err))
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byMount[g.mounts[0]], w.byMount[g.mounts[1]] = g, g
	return g, nil
}

// Close comes before the sandbox is destroyed, which takes the marks with it.
func (g *Guard) Close() {
	g.watcher.mu.Lock()
	defer g.watcher.mu.Unlock()
	for _, mount := range g.mounts {
		if g.watcher.byMount[mount] == g {
			delete(g.watcher.byMount, mount)
		}
	}
	if g.dir >= 0 {
		unix.Close(g.dir)
	}
}

func (w *Watcher) serve() {
	defer close(w.done)
	const size = int(unsafe.Sizeof(unix.FanotifyEventMetadata{}))
	events := new([64]unix.FanotifyEventMetadata) // with these flags, none has more to it
	for {
		// After any other error the kernel has refused one open, as when a lease is in the way.
		n, err := w.group.Read(unsafe.Slice((*byte)(unsafe.Pointer(events)), len(events)*size))
		if errors.Is(err, os.ErrClosed) {
			return
		}
		for _, event := range events[:n/size] {
			if event.Fd >= 0 {
				w.handle(event)
				unix.Close(int(event.Fd))
			}
		}
	}
}

func (w *Watcher) handle(event unix.FanotifyEventMetadata) {
	id, st, err := identify(int(event.Fd))
	w.mu.Lock()
	g := w.byMount[st.Mnt_id]
	w.mu.Unlock()
	allowed := err == nil
	switch {
	case g == nil || int(event.Pid) == os.Getpid():
	case st.Mnt_id == g.mounts[1]:
		g.scriptChanged()
	case event.Mask&unix.FAN_OPEN_PERM != 0:
		allowed = g.opening(int(event.Pid), int(event.Fd), id)
	default:
		g.closed(id, event.Mask&unix.FAN_CLOSE_WRITE != 0)
	}
	if event.Mask&unix.FAN_OPEN_PERM == 0 {
		return
	}
	answer := uint32(unix.FAN_DENY)
	if allowed {
		answer = unix.FAN_ALLOW
	}
	_, _ = w.group.Write(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, uint32(event.Fd)), answer)) // the opener may have been killed
}
