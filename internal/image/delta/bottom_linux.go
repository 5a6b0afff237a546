package delta

import (
	"archive/tar"
	"context"
	"io"
	"path"
)

// WriteBottomTar is WriteTar from nothing to one layer, but with its whiteouts and opaque marks. They
// hide nothing in its own image, but do once that is stacked on another.
func WriteBottomTar(ctx context.Context, w io.Writer, dir string) error {
	t := &tarWriter{Writer: tar.NewWriter(w), links: map[fileID]string{}}
	var o opener
	defer o.close()
	s := o.over(stack{}, dir)
	if o.err != nil {
		return o.err
	}
	root, err := s.root()
	if err == nil {
		err = t.writeContents(ctx, s, root)
	}
	if err != nil {
		return err
	}
	return t.Close()
}

func (t *tarWriter) writeContents(ctx context.Context, s stack, dir *node) error {
	hide := func(name string) error {
		return t.WriteHeader(&tar.Header{Name: path.Join(dir.shownAt, whiteoutPrefix+name)[1:], Typeflag: tar.TypeReg})
	}
	writeEntry := func(name string) error {
		n, err := s.lookup(dir, name)
		if err != nil {
			return err
		} else if n == nil {
			return hide(name)
		}
		if err := t.write(n); err != nil || !n.isDir() {
			return err
		}
		return t.writeContents(ctx, s, n)
	}
	opaque, _, err := dir.overlayMarks()
	if err == nil && opaque {
		err = hide(whiteoutPrefix + ".opq")
	}
	if err != nil {
		return pathError(dir.shownAt, err)
	}
	names, err := differing(nil, dir)
	for i := 0; err == nil && i < len(names); i++ {
		if err = ctx.Err(); err == nil {
			err = pathError(join(dir.shownAt, names[i]), writeEntry(names[i]))
		}
	}
	return err
}
