package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// transfer serves a file request. Transfers take turns at the disk, because each blocked system
// call costs a thread and Go never gives one back.
func (g *guest) transfer(box *sandbox, stream *wire.Stream, req wire.Request) (wire.Message, error) {
	g.disk.Lock()
	defer g.disk.Unlock()
	peer := &transferStream{stream, &g.disk}
	var info *wire.FileInfo
	var err error
	switch req := req.(type) {
	case *wire.WriteFile:
		err = box.at("write", wire.Place{Path: req.Path, User: req.User}, func(path string, u *user) error { return writeFile(peer, path, u.owner(), req) })
	case *wire.ReadFile:
		err = box.at("read", wire.Place{Path: req.Path}, func(path string, _ *user) error { return readFile(peer, path) })
	case *wire.WriteArchive:
		err = box.at("unpack into", wire.Place{Path: req.Path}, func(path string, _ *user) error { return unpack(peer, path, box.user.owner()) })
	case *wire.ReadArchive:
		err = box.at("pack", wire.Place{Path: req.Path}, func(path string, _ *user) error { return pack(peer, path) })
	case *wire.ListDir:
		err = box.at("list", req.Place, func(path string, _ *user) error { return listDir(peer, path, req.Depth) })
	case *wire.WatchDir:
		err = box.at("watch", req.Place, func(path string, _ *user) error { return g.watches.serve(peer, path, req) })
	case *wire.Remove:
		err = box.at("remove", req.Place, func(path string, _ *user) error { return remove(peer, path) })
	case *wire.Stat:
		err = box.at("describe", req.Place, func(path string, _ *user) (err error) {
			info, err = stat(path)
			return err
		})
	case *wire.MakeDir:
		err = box.at("make the directory", req.Place, func(path string, u *user) (err error) {
			info, err = makeDir(path, u.owner())
			return err
		})
	case *wire.Move:
		err = box.at("move", req.Place, func(path string, u *user) (err error) {
			info, err = move(path, box.locate(req.To, u), u.owner())
			return pathError(fmt.Sprintf("move %q to", req.Path), req.To, err)
		})
	default:
		err = fmt.Errorf("no handler for a %T", req)
	}
	if info == nil {
		return nil, err
	}
	return info, err
}

// at does work with a place's absolute path and its user, and types the error.
func (box *sandbox) at(action string, place wire.Place, work func(path string, u *user) error) error {
	u, err := box.resolveUser(place.User)
	if err == nil {
		err = work(box.locate(place.Path, u), u)
	}
	return pathError(action, place.Path, err)
}

// transferStream gives up its turn at the disk while it waits for the node.
type transferStream struct {
	stream *wire.Stream
	disk   *sync.Mutex
}

func (t *transferStream) Read(p []byte) (int, error) {
	t.disk.Unlock()
	defer t.disk.Lock()
	return t.stream.Read(p)
}

func (t *transferStream) Write(p []byte) (int, error) {
	t.disk.Unlock()
	defer t.disk.Lock()
	return t.stream.Write(p)
}

// yield lets others have a turn in the midst of long work. It fails once nobody waits for that work.
func (t *transferStream) yield() error {
	t.disk.Unlock()
	defer t.disk.Lock()
	return context.Cause(t.stream.Context())
}

func (t *transferStream) begin() error { return t.stream.Send(wire.KindStarted, nil) }

func readFile(peer *transferStream, path string) error {
	fd, st, err := openRegular(unix.AT_FDCWD, path, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := peer.begin(); err != nil {
		return err
	}
	// A file that keeps growing must not keep the download going. Kernel files have no true size.
	_, err = copyBuffer(peer, io.LimitReader(rawFile(fd), max(st.Size, wire.MaxChunk)))
	return err
}

// writeFile fills a new file and renames it into place, so a failure harms nothing.
func writeFile(data io.Reader, path string, who owner, req *wire.WriteFile) error {
	mode := uint32(0o644)
	dir, name, old, err := findTarget(path, who)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if old != nil {
		mode = old.Mode & 0o7777
		if req.User == "" {
			who = owner{int(old.Uid), int(old.Gid)}
		} else {
			mode &^= unix.S_ISUID | unix.S_ISGID // as chown would
		}
	}
	if req.Mode >= 0 {
		mode = uint32(req.Mode)
	}
	return replaceFile(dir, name, data, func(fd int) error {
		return errors.Join(writeAttributes(fd, req.Attributes), unix.Fchown(fd, who.uid, who.gid), unix.Fchmod(fd, mode))
	})
}

// findTarget follows links as a shell's redirection would. The old file's status is nil if there is none.
func findTarget(path string, who owner) (dir int, name string, old *unix.Stat_t, err error) {
	const maxLinks = 40
	for range maxLinks {
		var dirPath string
		if dirPath, name = splitPath(path); name == "" || name == "." || name == ".." {
			return -1, "", nil, unix.EISDIR
		}
		if dir, _, err = makeDirs(dirPath, who); err != nil {
			return -1, "", nil, err
		}
		old = new(unix.Stat_t)
		err = unix.Fstatat(dir, name, old, unix.AT_SYMLINK_NOFOLLOW)
		switch {
		case errors.Is(err, unix.ENOENT):
			return dir, name, nil, nil
		case err != nil:
		case old.Mode&unix.S_IFMT != unix.S_IFLNK:
			if err = requireRegular(old); err == nil {
				return dir, name, old, nil
			}
		default:
			if path, err = readLink(dir, name); !strings.HasPrefix(path, "/") {
				path = dirPath + "/" + path
			}
		}
		unix.Close(dir)
		if err != nil {
			return -1, "", nil, err
		}
	}
	return -1, "", nil, unix.ELOOP
}

// An upload's temporary name tells a watch what to report in its place.
const (
	uploadPrefix    = ".sandlot-upload-"
	newUploadPrefix = uploadPrefix + "new-"
)

func isUpload(name string) bool { return strings.HasPrefix(name, uploadPrefix) }

// replaceFile puts a new file with that data at name, once finish has set its attributes.
func replaceFile(dir int, name string, data io.Reader, finish func(fd int) error) error {
	prefix := uploadPrefix
	if unix.Fstatat(dir, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) != nil {
		prefix = newUploadPrefix
	}
	temporary := prefix + strconv.FormatUint(rand.Uint64(), 36)
	fd, err := unix.Openat(dir, temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	if _, err = copyBuffer(rawFile(fd), data); err == nil {
		err = finish(fd)
	}
	// Closed first: a program that is open for writing cannot be run.
	unix.Close(fd)
	if err == nil {
		err = unix.Renameat(dir, temporary, dir, name)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, temporary, 0) // the workload may have removed it
	}
	return err
}
