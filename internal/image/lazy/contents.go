//go:build linux

package lazy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// The state file has the bytes filled, the ID of the boot that wrote it, and one of these for each file.
// Nothing is synced, so what an earlier boot called whole is checked again.
const (
	hollow = iota
	begun  // some of its chunks may be there
	whole

	bootIDAt         = 8
	stateHeaderBytes = 64
)

// contents is what an armed layer has in memory.
type contents struct {
	layer *Layer
	files []file
	hot   int
	root  int // in the quiet mount
	state *os.File

	ctx     context.Context
	stop    context.CancelFunc
	flights singleflight.Group
	// using is read-locked by whatever uses the descriptors.
	using sync.RWMutex

	mu          sync.Mutex
	filledBytes int64
	reads       []uint32
}

func openContents(l *Layer, root string) (_ *contents, err error) {
	c := &contents{layer: l, root: -1}
	c.ctx, c.stop = context.WithCancel(l.host.ctx)
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	relative, err := filepath.Rel(l.host.opts.Dir, root)
	if err != nil {
		return nil, err
	}
	if c.root, err = openBeneath(l.host.quiet, relative, unix.O_PATH|unix.O_DIRECTORY); err != nil {
		return nil, err
	}
	for _, step := range []func() error{c.readIndex, c.readState, c.watch} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	c.loadReads()
	return c, nil
}

func (c *contents) close() {
	c.stop()
	c.using.Lock()
	defer c.using.Unlock()
	for i := range c.files {
		c.layer.host.inodes.CompareAndDelete(c.files[i].inode, &c.files[i])
	}
	if c.root >= 0 {
		unix.Close(c.root)
	}
	c.state.Close()
}

func openBeneath(dirFD int, name string, flags uint64) (int, error) {
	fd, err := unix.Openat2(dirFD, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return fd, nil
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (c *contents) readIndex() error {
	source, err := os.Open(c.layer.path("index"))
	if err != nil {
		return err
	}
	defer source.Close()
	var index storedIndex
	if err := gob.NewDecoder(bufio.NewReader(source)).Decode(&index); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	c.files, c.hot = make([]file, len(index.Files)), min(index.Hot, len(index.Files))
	for i := range c.files {
		f := &c.files[i]
		f.File, f.contents, f.number = index.Files[i], c, uint32(i)
	}
	return nil
}

func (c *contents) readState() (err error) {
	if c.state, err = os.OpenFile(c.layer.path("state"), os.O_RDWR, 0); err != nil {
		return err
	}
	data := make([]byte, stateHeaderBytes+len(c.files))
	if _, err := c.state.ReadAt(data, 0); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	c.filledBytes = int64(binary.LittleEndian.Uint64(data))
	bootID := c.layer.host.bootID
	rebooted := !bytes.HasPrefix(data[bootIDAt:], bootID)
	states := data[stateHeaderBytes:]
	for i := range states {
		if rebooted {
			states[i] = min(states[i], begun)
		}
		if c.files[i].state.Store(uint32(states[i])); states[i] == begun {
			_ = c.files[i].withDescriptor(unix.O_RDONLY, c.files[i].restore) // stat raises no event; a fill tries again
		}
	}
	if !rebooted {
		return nil
	}
	if _, err := c.state.WriteAt(states, stateHeaderBytes); err != nil {
		return err
	}
	_, err = c.state.WriteAt(bootID, bootIDAt)
	return err
}

func (c *contents) setState(f *file, state byte, grown int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	f.state.Store(uint32(state))
	if c.filledBytes += grown; grown > 0 {
		if _, err := c.state.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(c.filledBytes)), 0); err != nil {
			return err
		}
	}
	_, err := c.state.WriteAt([]byte{state}, stateHeaderBytes+int64(f.number))
	return err
}

// watch marks each directory, and learns the files' inodes from the listings, which is far quicker than a stat of each.
func (c *contents) watch() error {
	host := c.layer.host
	byPath := make(map[string]*file, len(c.files))
	for i := range c.files {
		byPath[c.files[i].Path] = &c.files[i]
	}
	return c.walk(func(dirFD int) error { return watch(host.group, unix.FAN_MARK_ADD, dirFD) }, func(name string, inode uint64) {
		if f := byPath[name]; f != nil {
			f.inode = inode
			host.inodes.Store(inode, f)
		}
	})
}

func (c *contents) unwatch() error {
	return c.walk(func(dirFD int) error { return watch(c.layer.host.group, unix.FAN_MARK_REMOVE, dirFD) }, func(string, uint64) {})
}

func (c *contents) walk(visitDir func(dirFD int) error, visitEntry func(name string, inode uint64)) error {
	buffer := make([]byte, 64<<10)
	for pending := []string{"."}; len(pending) > 0; {
		dir := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		fd, err := openBeneath(c.root, dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOATIME)
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			continue // its listing gave no type
		} else if err != nil {
			return err
		}
		err = errors.Join(visitDir(fd), list(fd, buffer, func(name string, entry *unix.Dirent) {
			if name = path.Join(dir, name); entry.Type == unix.DT_DIR || entry.Type == unix.DT_UNKNOWN {
				pending = append(pending, name)
			}
			visitEntry(name, entry.Ino)
		}), unix.Close(fd))
		if err != nil {
			return err
		}
	}
	return nil
}

func list(dirFD int, buffer []byte, visit func(name string, entry *unix.Dirent)) error {
	for {
		// The slack keeps the last Dirent, which has room for the longest name, within the buffer.
		n, err := unix.Getdents(dirFD, buffer[:len(buffer)-int(unsafe.Sizeof(unix.Dirent{}))])
		if n <= 0 {
			return os.NewSyscallError("getdents", err)
		}
		for rest := buffer[:n]; len(rest) > 0; {
			entry := (*unix.Dirent)(unsafe.Pointer(&rest[0]))
			if name := unix.ByteSliceToString(rest[unsafe.Offsetof(entry.Name):entry.Reclen]); name != "." && name != ".." {
				visit(name, entry)
			}
			rest = rest[entry.Reclen:]
		}
	}
}
