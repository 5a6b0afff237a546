//go:build linux

package layer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// create runs makeEntry, which must fail with EEXIST on a taken name: a later entry replaces an
// earlier one. It returns the descriptor of parent.
func (w *writer) create(parent *directory, name string, size int64, makeEntry func(dirFD int) error) (dirFD int, replaced bool, err error) {
	if len(parent.path)+len(name) >= MaxDepth { // no shorter path can break a bound
		if err := checkPathSize(path.Join(parent.path, name)); err != nil {
			return -1, false, err
		}
	}
	if err := w.grow(inodeBytes + size); err != nil {
		return -1, false, err
	}
	if dirFD, err = w.enter(parent); err != nil {
		return -1, false, err
	}
	_, replaced = parent.absent[name]
	delete(parent.absent, name)
	if err = makeEntry(dirFD); errors.Is(err, unix.EEXIST) {
		replaced = true
		if err = w.remove(parent, name); err == nil {
			err = makeEntry(dirFD)
		}
	}
	return dirFD, replaced, err
}

func (w *writer) remove(parent *directory, name string) error {
	if w.hollow {
		return ErrTangled
	}
	dirFD, err := w.enter(parent)
	if err != nil {
		return err
	}
	delete(parent.subdirs, name)
	return os.RemoveAll(pathAt(dirFD, name))
}

func (w *writer) makeDirectory(parent *directory, name string) (*directory, error) {
	dir := &directory{parent: parent, path: path.Join(parent.path, name), attrs: plainDirectory}
	if err := w.remember(len(dir.path)); err != nil {
		return nil, err
	}
	_, replaced, err := w.create(parent, name, blockBytes, func(dirFD int) error {
		return os.NewSyscallError("mkdir", unix.Mkdirat(dirFD, name, 0o700))
	})
	if err != nil {
		return nil, err
	}
	// The file or whiteout that was here had already done away with the lower directory.
	dir.opaque, dir.implied = replaced, !replaced
	if parent.subdirs == nil {
		parent.subdirs = map[string]*directory{}
	}
	parent.subdirs[strings.Clone(name)] = dir // name may be a slice of a far larger header
	return dir, nil
}

func (w *writer) addDirectory(parent *directory, name string, attrs attributes) (err error) {
	dir := parent.subdirs[name]
	if dir == nil {
		if dir, err = w.makeDirectory(parent, name); err != nil {
			return err
		}
	}
	dir.attrs, dir.implied = attrs, false
	if len(attrs.xattrs) == 0 {
		return nil
	}
	return errors.Join(w.remember(attrs.xattrBytes()), w.grow(attrs.diskBytes()))
}

// addWhiteout hides a name of the lower layers only: what this layer has there stays.
func (w *writer) addWhiteout(parent *directory, name string) error {
	if name == "" || name == "." || name == ".." {
		return invalid("the whiteout names no entry")
	}
	if dir := parent.subdirs[name]; dir != nil {
		dir.opaque, dir.implied = true, false
		return nil
	}
	kind, err := w.kindOf(parent, name)
	if err != nil || kind != 0 || parent.absent[name].lowerTarget != "" {
		return err
	}
	parent.whiteouts = true
	_, _, err = w.create(parent, name, 0, func(dirFD int) error {
		return os.NewSyscallError("mknod", unix.Mknodat(dirFD, name, whiteoutKind, 0))
	})
	return err
}

func (w *writer) addSymlink(parent *directory, name string, attrs attributes, target string) error {
	if target == "" {
		return invalid("the symbolic link has no target")
	}
	size := attrs.diskBytes()
	const longestInlineTarget = 59
	if len(target) > longestInlineTarget {
		size += blockBytes
	}
	dirFD, _, err := w.create(parent, name, size, func(dirFD int) error {
		return os.NewSyscallError("symlink", unix.Symlinkat(target, dirFD, name))
	})
	if err != nil {
		return err
	}
	return attrs.apply(dirFD, name, unix.S_IFLNK)
}

func (w *writer) addFIFO(parent *directory, name string, attrs attributes) error {
	dirFD, _, err := w.create(parent, name, attrs.diskBytes(), func(dirFD int) error {
		return os.NewSyscallError("mkfifo", unix.Mknodat(dirFD, name, unix.S_IFIFO|0o600, 0))
	})
	if err != nil {
		return err
	}
	return attrs.apply(dirFD, name, unix.S_IFIFO)
}

func (w *writer) addAbsent(parent *directory, name string, entry absent) error {
	if err := w.remember(len(name) + len(entry.lowerTarget)); err != nil {
		return err
	}
	kind, err := w.kindOf(parent, name)
	if err == nil && kind != 0 && kind != whiteoutKind {
		err = w.remove(parent, name)
	}
	if parent.absent == nil {
		parent.absent = map[string]absent{}
	}
	parent.absent[strings.Clone(name)] = absent{strings.Clone(entry.lowerTarget)}
	return err
}

func (w *writer) addHardLink(parent *directory, name, target string) error {
	targetDirPath, targetName := path.Split(target)
	targetDir, err := w.resolve(targetDirPath, false)
	if err != nil {
		return err
	}
	if targetDir == nil {
		return w.addAbsent(parent, name, absent{target})
	}
	if targetName == "" || targetDir.subdirs[targetName] != nil {
		return invalid("the hard link's target %.200q is a directory", target)
	}
	if entry, found := targetDir.absent[targetName]; found {
		return w.addAbsent(parent, name, entry)
	}
	target = path.Join(targetDir.path, targetName)
	switch kind, err := w.kindOf(targetDir, targetName); {
	case err != nil:
		return err
	case kind == 0 || kind == whiteoutKind:
		return w.addAbsent(parent, name, absent{target})
	case targetDir == parent && targetName == name:
		return nil
	case strings.HasPrefix(target, path.Join(parent.path, name)+"/"):
		return invalid("the hard link replaces the directory that holds its target")
	}
	targetFD, err := openBeneath(w.rootFD, targetDir.path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(targetFD)
	_, _, err = w.create(parent, name, 0, func(dirFD int) error {
		return os.NewSyscallError("link", unix.Linkat(targetFD, targetName, dirFD, name, 0))
	})
	return err
}

type content struct {
	io.Reader
	size   int64
	sparse bool
}

func (w *writer) addFile(parent *directory, name string, attrs attributes, body content) error {
	if body.size > MaxBytes-w.fileBytes {
		return tooLarge("the layer's files are larger than %d GiB", MaxBytes>>30)
	}
	w.fileBytes += body.size
	var fd int
	dirFD, _, err := w.create(parent, name, attrs.diskBytes(), func(dirFD int) (err error) {
		fd, err = unix.Openat(dirFD, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return os.NewSyscallError("create", err)
	})
	if err != nil {
		return err
	}
	if err := errors.Join(w.writeContent(fd, body), os.NewSyscallError("close", unix.Close(fd))); err != nil {
		return err
	}
	return attrs.apply(dirFD, name, unix.S_IFREG)
}

func (w *writer) writeContent(fd int, body content) error {
	write := w.writeAt
	if body.sparse || w.hollow {
		write = w.writeAroundHoles
		if err := unix.Ftruncate(fd, body.size); err != nil || w.hollow {
			return os.NewSyscallError("truncate", err)
		}
	}
	for offset := int64(0); offset < body.size; offset += chunkBytes {
		chunk := w.buffer[:min(chunkBytes, body.size-offset)]
		if _, err := io.ReadFull(body, chunk); err != nil {
			return w.readError(err)
		}
		if err := write(fd, chunk, offset); err != nil {
			return err
		}
		if err := context.Cause(w.ctx); err != nil {
			return err
		}
	}
	if body.size >= chunkBytes {
		// Only a hint: the disk works while we unpack, and the final sync has less to wait for.
		_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
	}
	return nil
}

func (w *writer) writeAt(fd int, data []byte, offset int64) error {
	if err := w.grow(wholeBlocks(len(data))); err != nil {
		return err
	}
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, offset)
		if err != nil {
			return os.NewSyscallError("write", err)
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

var zeroBlock [blockBytes]byte

// writeAroundHoles finds the holes again, as archive/tar hands them over as zeros.
func (w *writer) writeAroundHoles(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		block := data[:min(blockBytes, len(data))]
		if !bytes.Equal(block, zeroBlock[:len(block)]) {
			if err := w.writeAt(fd, block, offset); err != nil {
				return err
			}
		}
		data, offset = data[len(block):], offset+blockBytes
	}
	return nil
}

func wholeBlocks(size int) int64 { return int64(size+blockBytes-1) / blockBytes * blockBytes }
