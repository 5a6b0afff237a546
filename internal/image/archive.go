//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	maxArchiveMembers = 1 << 16
	maxArchiveLinks   = 8
)

var (
	// blobPattern matches where docker, podman, skopeo, crane and jib put layers and configurations.
	blobPattern = pattern.Lazy(`^(blobs/sha\d+/|sha256:)?([0-9a-f]{64})(\.json|\.tar|\.tar\.gz|/layer\.tar)?$`)
	// indexPattern matches the other names at the top of an archive.
	indexPattern = pattern.Lazy(`^(blobs|index\.json|manifest\.json|oci-layout|repositories)$`)
)

func memberName(name string) string { return path.Clean("/" + name)[1:] }

// mayBeArchive looks at the start of a tar. A root filesystem may happen to look like an archive.
func mayBeArchive(head []byte) bool {
	for members := tar.NewReader(bytes.NewReader(head)); ; {
		header, _ := members.Next()
		if header == nil {
			return false
		}
		if name := memberName(header.Name); blobPattern().MatchString(name) || indexPattern().MatchString(name) {
			return true
		}
	}
}

// archive is an uncompressed tar in a nameless file.
type archive struct {
	file    *os.File
	size    int64
	members map[string]member
}

type member struct {
	offset, size int64
	link         string // docker save links a repeated layer to its first copy
}

func (s *Store) spool(r io.Reader) (*archive, error) {
	file, err := os.CreateTemp(s.dir.tmp(), "archive-")
	if err != nil {
		return nil, err
	}
	a := &archive{file: file}
	if err = os.Remove(file.Name()); err == nil {
		// The wrapper keeps the file's ReadFrom, with its small buffer, out of the way.
		a.size, err = io.CopyBuffer(struct{ io.Writer }{file}, io.LimitReader(r, s.budget.Load()), make([]byte, 256<<10))
	}
	if err == nil && a.size == s.budget.Load() {
		err = api.Errorf(api.CodeNodeDiskFull, "the archive does not fit in the image store's budget of %s", humanize.IBytes(uint64(s.budget.Load())))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return a, nil
}

func (a *archive) whole() *io.SectionReader { return io.NewSectionReader(a.file, 0, a.size) }

func (a *archive) listMembers(ctx context.Context) error {
	a.members = map[string]member{}
	whole := a.whole()
	for members := tar.NewReader(whole); ctx.Err() == nil; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if header == nil {
			return invalid("the archive is damaged or cut short: %w", err)
		}
		// Only a root filesystem has so many members, or such long names.
		if len(a.members) == maxArchiveMembers || len(header.Name)+len(header.Linkname) > api.MaxPathBytes {
			return errNoArchive
		}
		switch name := memberName(header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, err := whole.Seek(0, io.SeekCurrent)
			if err != nil {
				return err
			}
			a.members[name] = member{offset: offset, size: header.Size}
		case tar.TypeLink:
			a.members[name] = member{link: memberName(header.Linkname)}
		case tar.TypeSymlink:
			a.members[name] = member{link: memberName(path.Join(path.Dir(name), header.Linkname))}
		}
	}
	return context.Cause(ctx)
}

func (a *archive) find(name string) (member, bool) {
	m, found := a.members[memberName(name)]
	for range maxArchiveLinks {
		if m.link != "" {
			m, found = a.members[m.link]
		}
	}
	return m, found && m.link == ""
}

// member reports a missing one only when it is read: an archive may leave out layers that the store has.
func (a *archive) member(name, digest string) blob {
	m, found := a.find(name)
	return blob{digest: digest, size: m.size, open: func(context.Context) (io.Reader, error) {
		if !found {
			return nil, invalid("the archive lacks %.200q", name)
		}
		return io.NewSectionReader(a.file, m.offset, m.size), nil
	}}
}

func (a *archive) blob(d descriptor) blob {
	return a.member("blobs/"+strings.Replace(d.Digest, ":", "/", 1), d.Digest)
}

func (a *archive) manifest(ctx context.Context, d descriptor) ([]byte, error) {
	return a.blob(d).readDocument(ctx)
}
