package delta

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// A pack is one directory exactly as it lies on disk, which a tar cannot be: it has holes, sockets,
// and overlayfs's own marks. It is a stream of steps.
type step struct {
	Op   op
	Path string

	Mode, UID, GID uint32
	Device         uint64
	Size           int64
	Atime, Mtime   unix.StatxTimestamp
	Xattrs         map[string]string
	Target         string // of a link of either kind

	Offset int64
	Data   []byte
}

type op int

const (
	opMake       op = iota + 1
	opLink          // gives Target another name
	opData          // writes to the file last made
	opAttributes    // follows a file's data, or a directory's contents
	opEnd
)

const packChunkBytes = 256 << 10

// PackSource is a directory to pack.
type PackSource struct {
	Dir string
	// Omit is a name at the top to leave out.
	Omit string
	// ReadHoles is for files whose holes may fill when they are read.
	ReadHoles bool
}

// Pack writes what Unpack takes.
func Pack(ctx context.Context, w io.Writer, tree PackSource) error {
	var o opener
	defer o.close()
	root := place{o.layer(tree.Dir), "/"}
	if o.err != nil {
		return o.err
	}
	p := &packer{PackSource: tree, ctx: ctx, out: gob.NewEncoder(w), names: map[fileID]string{}, buffer: make([]byte, packChunkBytes)}
	if err := p.pack(root); err != nil {
		return err
	}
	return p.out.Encode(step{Op: opEnd})
}

type packer struct {
	PackSource
	ctx    context.Context
	out    *gob.Encoder
	names  map[fileID]string // the first, of files that have several
	buffer []byte
}

func (p *packer) pack(at place) (err error) {
	defer func() { err = pathError(at.path, err) }()
	f, err := at.stat()
	switch {
	case err != nil:
		return err
	case f == nil:
		return unix.ENOENT
	case p.ctx.Err() != nil:
		return context.Cause(p.ctx)
	case p.names[f.id()] != "":
		return p.out.Encode(step{Op: opLink, Path: f.path, Target: p.names[f.id()]})
	case f.Nlink > 1 && f.kind() != unix.S_IFDIR:
		p.names[f.id()] = f.path
	}
	made := step{Op: opMake, Path: f.path, Mode: uint32(f.Mode), Size: int64(f.Size), Device: unix.Mkdev(f.Rdev_major, f.Rdev_minor)}
	if f.kind() == unix.S_IFLNK {
		made.Target, err = f.target()
	}
	if err == nil && f.path != "/" {
		err = p.out.Encode(made)
	}
	if err == nil {
		err = p.packContents(f)
	}
	if err != nil {
		return err
	}
	xattrs, err := f.xattrs(travels)
	if err != nil {
		return err
	}
	for name, value := range xattrs {
		if isUserMark(name) {
			delete(xattrs, name)
			xattrs[userns.TrustedMarks+strings.TrimPrefix(name, userns.UserMarks)] = value
		}
	}
	return p.out.Encode(step{Op: opAttributes, Path: f.path, Mode: uint32(f.Mode), UID: f.Uid, GID: f.Gid, Atime: f.Atime, Mtime: f.Mtime, Xattrs: xattrs})
}

// travels leaves out the attributes by which the host marks its own files.
func travels(xattr string) bool {
	if module, isSecurity := strings.CutPrefix(xattr, "security."); isSecurity {
		return !slices.Contains([]string{"selinux", "ima", "evm"}, module) && !strings.HasPrefix(module, "SMACK")
	}
	return isWorkloads(xattr) || isUserMark(xattr) || strings.HasPrefix(xattr, userns.TrustedMarks)
}

// withoutRoot fits a step to a rootless node. A pack names overlayfs's marks as root does, whoever made it.
func (s *step) withoutRoot() error {
	if _, renamed := s.Xattrs[redirectXattr]; renamed {
		return api.Errorf(api.CodeHostUnsupported, "it is a renamed directory of the image, which a rootless node cannot show")
	}
	if int(max(s.UID, s.GID)) >= userns.Own().Count {
		return api.Errorf(api.CodeHostUnsupported, "it belongs to %d:%d, and this rootless node has the IDs up to %d", s.UID, s.GID, userns.Own().Count-1)
	}
	xattrs := map[string]string{}
	for name, value := range s.Xattrs {
		if mark, found := strings.CutPrefix(name, userns.TrustedMarks); found {
			xattrs[userns.Mark(mark)] = value
		} else if !isUserMark(name) {
			xattrs[name] = value
		}
	}
	s.Xattrs = xattrs
	return nil
}

func (p *packer) packContents(f *file) error {
	switch f.kind() {
	case unix.S_IFREG:
		return p.packData(f)
	case unix.S_IFDIR:
		var names []string
		err := f.list(func(name string, _ *unix.Dirent) { names = append(names, name) })
		slices.Sort(names)
		for _, name := range names {
			if err == nil && (f.path != "/" || name != p.Omit) {
				err = p.pack(f.child(name))
			}
		}
		return err
	}
	return nil
}

func (p *packer) packData(f *file) error {
	contents, err := f.contents()
	if err != nil {
		return err
	}
	defer contents.Close()
	size, sparse := int64(f.Size), f.Blocks*512 < f.Size
	for offset := int64(0); offset < size && p.ctx.Err() == nil; offset += packChunkBytes {
		if sparse && !p.ReadHoles {
			if offset, err = nextData(int(contents.Fd()), offset, size); err != nil || offset >= size {
				return err
			}
		}
		chunk := p.buffer[:min(packChunkBytes, size-offset)]
		if _, err := contents.ReadAt(chunk, offset); err != nil {
			return err
		}
		if sparse {
			err = p.packNonZero(offset, chunk)
		} else {
			err = p.out.Encode(step{Op: opData, Offset: offset, Data: chunk})
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(p.ctx)
}

var zeroBlock [blockBytes]byte

func (p *packer) packNonZero(offset int64, chunk []byte) error {
	for start, at := 0, 0; start < len(chunk); at += blockBytes {
		end := min(at, len(chunk))
		if block := chunk[end:min(at+blockBytes, len(chunk))]; !bytes.Equal(block, zeroBlock[:len(block)]) {
			continue
		}
		if start < end {
			if err := p.out.Encode(step{Op: opData, Offset: offset + int64(start), Data: chunk[start:end]}); err != nil {
				return err
			}
		}
		start = at + blockBytes
	}
	return nil
}

// Unpack fills an empty directory from a pack. It obeys whatever it reads, so r must yield only what
// is known to come from Pack.
func Unpack(ctx context.Context, dir string, r io.Reader) error {
	var o opener
	defer o.close()
	u := &unpacker{into: o.layer(dir), file: -1}
	if o.err != nil {
		return o.err
	}
	defer u.closeFile() //nolint:errcheck // one is open only after another error
	in, buffer := gob.NewDecoder(r), make([]byte, 0, packChunkBytes)
	for ctx.Err() == nil {
		s := step{Data: buffer}
		if err := in.Decode(&s); err != nil || s.Op == opEnd {
			return err
		}
		if err := u.do(&s); err != nil {
			return pathError(s.Path, err)
		}
	}
	return context.Cause(ctx)
}

type unpacker struct {
	into *layer
	file int // being written, or -1
}

func (u *unpacker) closeFile() error {
	file := u.file
	if u.file = -1; file < 0 {
		return nil
	}
	return unix.Close(file)
}

func (u *unpacker) do(s *step) error {
	at := place{u.into, s.Path}
	switch s.Op {
	case opMake:
		return u.make(at, s)
	case opLink:
		return unix.Linkat(u.into.fd, place{u.into, s.Target}.at(), u.into.fd, at.at(), 0)
	case opData:
		for data, offset := s.Data, s.Offset; len(data) > 0; {
			n, err := unix.Pwrite(u.file, data, offset)
			if err != nil {
				return err
			}
			data, offset = data[n:], offset+int64(n)
		}
		return nil
	case opAttributes:
		if userns.Rootless() {
			if err := s.withoutRoot(); err != nil {
				return err
			}
		}
		return errors.Join(u.closeFile(), at.setAttributes(s))
	}
	return errors.ErrUnsupported
}

func (u *unpacker) make(at place, s *step) (err error) {
	switch kind := s.Mode & unix.S_IFMT; kind {
	case unix.S_IFDIR:
		return unix.Mkdirat(u.into.fd, at.at(), 0o700)
	case unix.S_IFLNK:
		return unix.Symlinkat(s.Target, u.into.fd, at.at())
	case unix.S_IFREG:
		if u.file, err = at.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL); err != nil {
			return err
		}
		return unix.Ftruncate(u.file, s.Size)
	default:
		return unix.Mknodat(u.into.fd, at.at(), kind, int(s.Device))
	}
}
