//go:build linux

package layer

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
)

// Placement moves a tar's contents as they are unpacked.
type Placement struct {
	// Path is the directory that gets them.
	Path string
	// Chown gives everything at and beneath Path to UID and GID.
	Chown    bool
	UID, GID int
}

// Unpack is the package's Unpack with the contents moved. The directory at Path gets the owner of
// the tar's own root but not its mode, which is 0700 for a temporary directory.
func (p Placement) Unpack(ctx context.Context, dir string, r io.Reader, reserve Reserve) (Facts, error) {
	at, err := cleanPath(p.Path)
	if err != nil {
		return Facts{}, err
	}
	w, err := newWriter(ctx, dir, reserve)
	if err != nil {
		return Facts{}, err
	}
	defer w.close()
	top, err := w.resolve(at, true)
	if err != nil {
		return Facts{}, entryError(at, err)
	}
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure of r
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return Facts{}, w.readError(err)
		}
		name := header.Name
		if err = p.move(header, at); err == nil {
			err = w.unpackEntry(header, archive)
		}
		if err != nil {
			return Facts{}, entryError(name, err)
		}
	}
	if p.Chown {
		p.chownDirectories(top)
	}
	return w.finish()
}

func (p Placement) move(header *tar.Header, at string) error {
	name, err := cleanPath(header.Name)
	if err != nil {
		return err
	}
	if name == "" && header.Typeflag == tar.TypeDir {
		header.Mode, header.PAXRecords = int64(plainDirectory.mode), nil
	} else if name == "" && header.Typeflag != tar.TypeXGlobalHeader {
		return invalid("the root is not a directory")
	}
	if header.Name = path.Join(at, name); p.Chown {
		header.Uid, header.Gid = p.UID, p.GID
	}
	if header.Typeflag == tar.TypeLink {
		name, err = cleanPath(header.Linkname)
		header.Linkname = path.Join(at, name)
	}
	return err
}

// chownDirectories reaches those that the tar has no entry for.
func (p Placement) chownDirectories(dir *directory) {
	if dir.parent != nil {
		dir.attrs.uid, dir.attrs.gid = p.UID, p.GID
	}
	for _, child := range dir.subdirs {
		p.chownDirectories(child)
	}
}
