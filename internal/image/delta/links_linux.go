package delta

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// With index=on, overlayfs copies a hard-linked file up once, into its index, and shows that copy under
// all of the file's names. The writable layer has no trace of the names that were not used.

const (
	nlinkXattr = "trusted.overlay.nlink"
	// allNamesUp is the count of a file that has no name but those of the copy, less that in the index.
	allNamesUp = "U-1"
	// An index entry is named by the original's file handle in hexadecimal, after a header of this many bytes.
	handleOffset = 21
)

type linkIndex struct {
	copies map[string]*file // by handle
	// sought are the handles of changed copies, by the low half of the inode number that a handle starts with.
	sought map[uint32][]string
	unseen map[string]uint32 // by handle: the names still to be found, once one has been
	// ways are the entries of lower directories that may lead to such a name.
	ways map[place][]string
}

func readLinkIndex(ctx context.Context, index *layer, lower stack, isOld func(*file) bool) (*linkIndex, error) {
	x := &linkIndex{copies: map[string]*file{}, sought: map[uint32][]string{}, unseen: map[string]uint32{}, ways: map[place][]string{}}
	root := place{index, "/"}
	var names []string
	if err := root.list(func(name string, _ *unix.Dirent) { names = append(names, name) }); err != nil {
		return nil, err
	}
	for _, name := range names {
		decoded, err := hex.DecodeString(name)
		if err != nil || len(decoded) < handleOffset+4 {
			continue // overlayfs's own work
		}
		f, err := root.child(name).stat()
		if err != nil {
			return nil, err
		}
		handle := string(decoded[handleOffset:])
		f.Nlink++ // for its names in lower layers, which may be all that it has
		if x.copies[handle] = f; isOld(f) {
			continue
		}
		count, err := f.xattrs(func(name string) bool { return name == nlinkXattr })
		if err != nil {
			return nil, err
		}
		if inode := binary.LittleEndian.Uint32(decoded[handleOffset:]); count[nlinkXattr] != allNamesUp {
			x.sought[inode] = append(x.sought[inode], handle)
		}
	}
	// From the top, where the snapshots' layers are: an image is searched only for its own links.
	for _, l := range slices.Backward(lower.layers) {
		if err := x.search(ctx, place{l, "/"}); err != nil {
			return nil, err
		}
	}
	return x, nil
}

func (x *linkIndex) search(ctx context.Context, dir place) error {
	if len(x.sought) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	var names []string
	err := dir.list(func(name string, entry *unix.Dirent) {
		if entry.Type == unix.DT_DIR || entry.Type == unix.DT_UNKNOWN || x.sought[uint32(entry.Ino)] != nil {
			names = append(names, name)
		}
	})
	for i := 0; err == nil && i < len(names); i++ {
		var f *file
		if f, err = dir.child(names[i]).stat(); err != nil || f == nil {
			continue
		}
		if f.kind() != unix.S_IFDIR {
			err = x.consider(f)
			continue
		}
		var redirect string
		if _, redirect, err = f.overlayMarks(); redirect != "" {
			x.markWay(f.place) // it can lead anywhere beneath
		}
		if err == nil {
			err = x.search(ctx, f.place)
		}
	}
	return err
}

func (x *linkIndex) consider(f *file) error {
	handle, err := f.handle()
	inode := uint32(f.Ino)
	if err != nil || !slices.Contains(x.sought[inode], handle) {
		return err
	}
	if x.markWay(f.place); x.unseen[handle] == 0 {
		x.unseen[handle] = f.Nlink
	}
	if x.unseen[handle]--; x.unseen[handle] == 0 {
		if x.sought[inode] = slices.DeleteFunc(x.sought[inode], func(other string) bool { return other == handle }); len(x.sought[inode]) == 0 {
			delete(x.sought, inode)
		}
	}
	return nil
}

func (x *linkIndex) markWay(to place) {
	for known := false; to.path != "/" && !known; {
		dir := place{to.layer, path.Dir(to.path)}
		known = len(x.ways[dir]) > 0
		x.ways[dir], to = append(x.ways[dir], path.Base(to.path)), dir
	}
}

func (x *linkIndex) namesIn(dir *node) (names []string) {
	for _, level := range dir.merged {
		names = append(names, x.ways[level.place]...)
	}
	return names
}

// copyOf returns the copy of a lower file, or nil.
func (x *linkIndex) copyOf(f *file) (*file, error) {
	if x == nil || len(x.copies) == 0 || f.Nlink == 1 {
		return nil, nil
	}
	handle, err := f.handle()
	return x.copies[handle], err
}

func (f *file) handle() (string, error) {
	handle, _, err := unix.NameToHandleAt(f.layer.fd, f.at(), 0)
	if err != nil {
		return "", ignoreUnsupported(err)
	}
	return string(handle.Bytes()), nil
}
