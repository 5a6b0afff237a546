//go:build linux

package layer

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/seekable"
)

// Unpack writes the uncompressed tar r into dir, which must be empty and used by nothing else.
// It touches nothing outside dir. After an error the caller removes dir.
func Unpack(ctx context.Context, dir string, r io.Reader, reserve Reserve) (Facts, error) {
	w, err := newWriter(ctx, dir, reserve)
	if err != nil {
		return Facts{}, err
	}
	defer w.close()
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if err == io.EOF { // a wrapped EOF is a failure of r
			return w.finish()
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return Facts{}, w.readError(err)
		}
		if err := w.unpackEntry(header, archive); err != nil {
			return Facts{}, entryError(header.Name, err)
		}
	}
}

func (w *writer) readError(err error) error {
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	if api.CodeOf(err) != "" {
		return err
	}
	return invalid("not a tar, or a damaged one: %w", err)
}

func (w *writer) unpackEntry(header *tar.Header, body io.Reader) error {
	if err := w.countEntry(); err != nil {
		return err
	}
	const gnuVolumeLabel = 'V'
	if header.Typeflag == tar.TypeXGlobalHeader || header.Typeflag == gnuVolumeLabel || seekable.IsBookkeeping(header.Name) {
		return nil
	}
	entryPath, err := cleanPath(header.Name)
	if err != nil {
		return err
	}
	if entryPath == "" {
		// A sandbox's root directory takes its attributes from the writable layer.
		if header.Typeflag != tar.TypeDir {
			return invalid("the root is not a directory")
		}
		return nil
	}
	parentPath, name := path.Split(entryPath)
	if strings.Contains("/"+parentPath, "/"+whiteoutPrefix) || strings.HasPrefix(name, reservedPrefix) && name != opaqueMarker {
		return nil // the bookkeeping of aufs
	}
	parent, err := w.resolve(parentPath, true)
	if err != nil {
		return err
	}
	if name == opaqueMarker {
		parent.opaque = true
		return nil
	}
	if hidden, found := strings.CutPrefix(name, whiteoutPrefix); found {
		return w.addWhiteout(parent, hidden)
	}
	return w.unpackObject(parent, name, header, body)
}

func (w *writer) unpackObject(parent *directory, name string, header *tar.Header, body io.Reader) error {
	attrs, err := attributesOf(header)
	if err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return w.addDirectory(parent, name, attrs)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		return w.addFile(parent, name, attrs, content{body, header.Size, isSparse(header)})
	case tar.TypeSymlink:
		return w.addSymlink(parent, name, attrs, header.Linkname)
	case tar.TypeLink:
		target, err := cleanPath(header.Linkname)
		if err != nil {
			return err
		}
		return w.addHardLink(parent, name, target)
	case tar.TypeFifo:
		return w.addFIFO(parent, name, attrs)
	case tar.TypeChar, tar.TypeBlock:
		return w.addAbsent(parent, name, absent{})
	}
	return invalid("unknown entry type %q", header.Typeflag)
}

func isSparse(header *tar.Header) bool {
	for key := range header.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return header.Typeflag == tar.TypeGNUSparse
}

// cleanPath makes name relative to the root, which itself is "".
func cleanPath(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case clean == ".":
		return "", nil
	case clean == ".." || strings.HasPrefix(clean, "../"):
		return "", invalid("the path %.200q leads out of the root", name)
	}
	return clean, checkPathSize(clean)
}

func checkPathSize(p string) error {
	if len(p) >= unix.PathMax {
		return tooLarge("a path is longer than %d bytes", unix.PathMax-1)
	}
	if strings.Count(p, "/") >= MaxDepth {
		return tooLarge("a path is more than %d levels deep", MaxDepth)
	}
	return nil
}
