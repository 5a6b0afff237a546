package guest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// dirWatches are those under way. They, and all that is in them, belong to whoever has the turn at the disk.
type dirWatches struct {
	all         []*dirWatch
	directories int
	dropped     []*notifier // for a dump
}

// dirWatch serves one request.
type dirWatch struct {
	*wire.WatchDir
	table    *dirWatches
	absolute string
	notifier *notifier

	pending      []change
	pendingBytes int
	failure      error // which follows the pending changes
}

// change is an event that the node has yet to hear of.
type change struct {
	entry
	kind api.FileEventType
}

// maxPendingBytes holds a full queue of the kernel's, or the contents of a large directory that was moved in.
const maxPendingBytes = 8 << 20

var errOverflow = api.Errorf(api.CodeLimitReached, "the watch has ended: changes came faster than they were taken, and some were lost")

func (t *dirWatches) serve(peer *transferStream, absolute string, req *wire.WatchDir) error {
	if len(t.all) >= api.MaxWatches {
		return api.Errorf(api.CodeTooManyOperations, "the sandbox already has %d watches", api.MaxWatches)
	}
	w := &dirWatch{WatchDir: req, table: t, absolute: absolute}
	if err := w.arm(); err != nil {
		return err
	}
	t.all = append(t.all, w)
	defer func() {
		w.disarm()
		t.all = slices.DeleteFunc(t.all, func(other *dirWatch) bool { return other == w })
	}()
	err := peer.begin()
	for out := bufio.NewWriter(peer); err == nil; {
		switch {
		case len(w.pending) > 0:
			err = w.sendPending(out)
		case w.failure != nil:
			err = w.failure
		case w.notifier.file == nil:
			err = errors.New("the watch was not taken up again after a dump")
		default:
			if err = peer.awaitInput(w.notifier.file); err == nil && w.notifier.file != nil {
				w.fail(w.notifier.collect())
			}
		}
	}
	return err
}

func (w *dirWatch) fail(err error) { w.failure = cmp.Or(w.failure, err) }

func (w *dirWatch) report(e entry, kind api.FileEventType) {
	const overhead = 64
	if w.pendingBytes += len(e.name) + overhead; w.pendingBytes > maxPendingBytes {
		w.fail(errOverflow)
	}
	if w.failure == nil {
		w.pending = append(w.pending, change{e, kind})
	}
}

func (w *dirWatch) sendPending(out *bufio.Writer) error {
	changes := w.pending
	w.pending, w.pendingBytes = nil, 0
	var d *describer
	if w.Describe {
		d = newDescriber()
	}
	for _, c := range changes {
		event := wire.FileEvent{Type: string(c.kind), Name: c.path()}
		if len(event.Name) >= api.MaxPathBytes {
			return cmp.Or(out.Flush(), error(unix.ENAMETOOLONG))
		}
		if w.Describe && c.kind != api.FileRemoved && c.kind != api.FileRenamed {
			if dir, err := w.open(c.dir); err == nil {
				if info, err := d.describe(dir, c.name, path.Join(w.absolute, event.Name)); err == nil {
					event.Info = *info
				}
				unix.Close(dir)
			}
		}
		if err := wire.WriteRecord(out, &event); err != nil {
			return err
		}
	}
	return out.Flush()
}

// open goes down from the watched directory, and through no link. No directory is kept open, which would hide its removal.
func (w *dirWatch) open(d *watchedDir) (int, error) {
	if d.dir == nil {
		return openAt(unix.AT_FDCWD, w.absolute, asDirectory, 0)
	}
	parent, err := w.open(d.dir)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	return openAt(parent, d.name, asDirectory|unix.O_NOFOLLOW, 0)
}

// awaitInput gives up the turn at the disk until the notifier's file can be read or is closed.
func (t *transferStream) awaitInput(file *os.File) error {
	t.disk.Unlock()
	defer t.disk.Lock()
	ctx := t.stream.Context()
	defer context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Now()) })()
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool { return hasInput(int(fd)) }) // it fails by the deadline, or by a dump's close
	}
	return context.Cause(ctx)
}
