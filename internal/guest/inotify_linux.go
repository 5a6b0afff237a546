package guest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

const (
	departures = unix.IN_DELETE | unix.IN_MOVED_FROM
	arrivals   = unix.IN_CREATE | unix.IN_MOVED_TO
	allChanges = departures | arrivals | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE_SELF | unix.IN_EXCL_UNLINK

	// maxScanned bounds the entries looked at in one turn at the disk.
	maxScanned = 1_000_000
	// maxAnnounced bounds memory. Past it, a new file may be reported twice.
	maxAnnounced = 8192
)

// notifier is an inotify instance over a watch's directories.
type notifier struct {
	watch *dirWatch
	file  *os.File // nil during a dump
	fd    int
	root  *watchedDir
	dirs  map[int]*watchedDir // by the kernel's number

	scanned int
	// announced is what a scan has reported, whose own event may yet be in the queue.
	announced map[entry]bool
	// The latest upload to leave its temporary name.
	uploadCookie uint32
	uploadIsNew  bool
}

// entry is a name in a watched directory.
type entry struct {
	dir  *watchedDir
	name string
}

type watchedDir struct {
	entry    // zero for the root
	number   int
	children map[string]*watchedDir
}

func (e entry) path() string {
	var names []string
	for ; e.dir != nil; e = e.dir.entry {
		names = append(names, e.name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

func (w *dirWatch) arm() error {
	dir, err := openAt(unix.AT_FDCWD, w.absolute, asDirectory, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return api.Errorf(api.CodeLimitReached, "no inotify instance is left (fs.inotify.max_user_instances): %w", err)
	}
	n := &notifier{watch: w, dirs: map[int]*watchedDir{}, announced: map[entry]bool{}}
	n.use(fd)
	w.notifier = n
	// Only its parent tells of a directory's removal while a process is still in it.
	if _, err = n.mark(pathOfFD(dir)+"/..", departures|unix.IN_MOVED_TO); err == nil {
		err = n.add(dir, entry{}, false, 0)
	}
	if err != nil {
		w.disarm()
	}
	return err
}

func (w *dirWatch) disarm() {
	w.table.directories -= len(w.notifier.dirs)
	w.notifier.file.Close()
}

func (n *notifier) use(fd int) { n.fd, n.file = fd, os.NewFile(uintptr(fd), "inotify") }

func (n *notifier) mark(path string, events uint32) (number int, err error) {
	if number, err = unix.InotifyAddWatch(n.fd, path, events); errors.Is(err, unix.ENOSPC) {
		err = api.Errorf(api.CodeLimitReached, "no inotify watch is left (fs.inotify.max_user_watches)")
	}
	return number, err
}

// add watches the open directory that is at e, and any beneath it. With announce, it reports what is in them.
func (n *notifier) add(dir int, e entry, announce bool, depth int) error {
	if depth > maxTreeDepth {
		return unix.ENAMETOOLONG
	}
	number, err := n.mark(pathOfFD(dir), allChanges)
	if err != nil {
		return err
	}
	if known := n.dirs[number]; known != nil {
		if known.entry == e || known == n.root {
			return nil
		}
		// It was moved here, and the event of its leaving is still to come.
		if n.forget(known); n.dirs[e.dir.number] != e.dir {
			return nil
		}
		return n.add(dir, e, announce, depth+1)
	}
	if n.watch.table.directories >= api.MaxWatchedDirectories {
		return api.Errorf(api.CodeTooLarge, "a sandbox's watches may cover %d directories in all", api.MaxWatchedDirectories)
	}
	d := &watchedDir{entry: e, number: number, children: map[string]*watchedDir{}}
	if e.dir == nil {
		n.root = d
	} else {
		n.forget(e.dir.children[e.name])
		e.dir.children[e.name] = d
	}
	n.dirs[number] = d
	if n.watch.table.directories++; !n.watch.Recursive {
		return nil
	}
	return eachName(dir, func(name string) error {
		if err := n.scan(dir, entry{d, name}, announce, depth); err != nil && !isGone(err) {
			return err
		}
		return n.watch.failure
	})
}

func (n *notifier) scan(parent int, e entry, announce bool, depth int) error {
	if n.scanned++; n.scanned > maxScanned {
		return api.Errorf(api.CodeTooLarge, "a tree of over %d entries is too large to watch", maxScanned)
	}
	var st unix.Stat_t
	if err := unix.Fstatat(parent, e.name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if announce && !isUpload(e.name) {
		if n.watch.report(e, api.FileCreated); len(n.announced) < maxAnnounced {
			n.announced[e] = true
		}
		if st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size > 0 {
			n.watch.report(e, api.FileWritten)
		}
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR || isKernelMount(parent, e.name) || n.dirs[e.dir.number] != e.dir {
		return nil
	}
	dir, err := openAt(parent, e.name, asDirectory|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return n.add(dir, e, announce, depth+1)
}

// follow takes in a directory that has just come, if it is still there.
func (n *notifier) follow(e entry) error {
	dir, err := n.watch.open(&watchedDir{entry: e})
	if err == nil {
		defer unix.Close(dir)
		err = n.add(dir, e, true, strings.Count(e.path(), "/"))
	}
	if isGone(err) {
		return nil
	}
	return err
}

// forget ends the watch of a directory, which may be nil, and of those beneath it.
func (n *notifier) forget(d *watchedDir) {
	if d == nil {
		return
	}
	for _, child := range d.children {
		n.forget(child)
	}
	_, _ = unix.InotifyRmWatch(n.fd, uint32(d.number)) // the kernel has dropped that of a removed one
	delete(d.dir.children, d.name)
	delete(n.dirs, d.number)
	n.watch.table.directories--
}

// collect takes a batch of events. If the directory is lost it takes all, which lead up to that.
func (n *notifier) collect() error {
	if err := n.read(); err != nil {
		return err
	}
	if lost := n.checkRoot(); lost != nil {
		return cmp.Or(n.drain(), lost)
	}
	return nil
}

func (n *notifier) checkRoot() error {
	dir, err := n.watch.open(n.root)
	if err == nil {
		defer unix.Close(dir)
		var number int
		if number, err = n.mark(pathOfFD(dir), allChanges); err == nil && number != n.root.number {
			err = unix.ENOENT
		}
	}
	if isGone(err) {
		return api.Errorf(api.CodePathNotFound, "the watch has ended: %q was removed or moved away", n.watch.Path)
	}
	return err
}

func (n *notifier) drain() (err error) {
	const fullQueue = 128 // reads
	for i := 0; i < fullQueue && err == nil && hasInput(n.fd); i++ {
		err = n.read()
	}
	return err
}

func hasInput(fd int) bool {
	size, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	return err != nil || size > 0 // a read will tell of the error
}

func (n *notifier) read() error {
	buf := chunks.Get().(*[wire.MaxChunk]byte)
	defer chunks.Put(buf)
	size, err := unix.Read(n.fd, buf[:])
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	n.scanned = 0
	for rest := buf[:max(size, 0)]; len(rest) > 0 && err == nil; {
		word := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
		end := unix.SizeofInotifyEvent + word(3)
		name := unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])
		err = n.handle(entry{n.dirs[int(int32(word(0)))], name}, word(1), word(2))
		rest = rest[end:]
	}
	if !hasInput(n.fd) {
		clear(n.announced)
	}
	return err
}

func (n *notifier) handle(e entry, mask, cookie uint32) error {
	report := func(kind api.FileEventType) { n.watch.report(e, kind) }
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return errOverflow
	case e.dir == nil || e.name == "":
	case mask&unix.IN_ISDIR == 0 && isUpload(e.name):
		if mask&unix.IN_MOVED_FROM != 0 {
			n.uploadCookie, n.uploadIsNew = cookie, strings.HasPrefix(e.name, newUploadPrefix)
		}
	case mask&arrivals != 0:
		uploaded := cookie != 0 && cookie == n.uploadCookie
		if !n.announced[e] && (!uploaded || n.uploadIsNew) {
			report(api.FileCreated)
		}
		if delete(n.announced, e); uploaded {
			report(api.FileWritten)
		} else if mask&unix.IN_ISDIR != 0 && n.watch.Recursive {
			return n.follow(e)
		}
	case mask&departures != 0:
		delete(n.announced, e)
		if n.forget(e.dir.children[e.name]); mask&unix.IN_DELETE != 0 {
			report(api.FileRemoved)
		} else {
			report(api.FileRenamed)
		}
	case mask&unix.IN_MODIFY != 0:
		report(api.FileWritten)
	case mask&unix.IN_ATTRIB != 0:
		report(api.FileChanged)
	}
	return nil
}
