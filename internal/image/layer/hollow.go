//go:build linux

package layer

import (
	"archive/tar"
	"context"
	"errors"
)

// ErrTangled is for a tar whose files do not all end up where their entries say.
var ErrTangled = errors.New("it replaces one of its own entries, or writes through one of its own links")

// Hollow is Unpack without contents: each file has its size and attributes, and is one hole.
func Hollow(ctx context.Context, dir string, headers []*tar.Header, reserve Reserve) (Facts, error) {
	w, err := newWriter(ctx, dir, reserve)
	if err != nil {
		return Facts{}, err
	}
	defer w.close()
	w.hollow = true
	for _, header := range headers {
		if err := w.unpackEntry(header, nil); err != nil {
			return Facts{}, entryError(header.Name, err)
		}
	}
	return w.finish()
}
