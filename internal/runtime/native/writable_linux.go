package native

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/runtime/native/disk"
)

// Writable is a box's writable layer, with the image's own IDs.
type Writable struct {
	Upper string
	// Index is overlayfs's directory of copied hard links, or "" without Spec.KeepLinks.
	Index string
	mount int
}

// OpenWritable reaches the writable layer, which the caller closes before it destroys the box.
func (b *Box) OpenWritable() (_ *Writable, err error) {
	w, dir := &Writable{mount: -1}, b.plainDiskDir()
	if b.diskID != nil {
		if w.mount, err = disk.Reopen(*b.diskID); err != nil {
			return nil, fmt.Errorf("open the sandbox's disk: %w", err)
		}
		dir = procFD(w.mount)
	}
	if w.Upper = dir + "/upper"; unix.Access(dir+"/work/index", unix.F_OK) == nil {
		w.Index = dir + "/work/index"
	}
	return w, nil
}

// Close may be repeated.
func (w *Writable) Close() { closeFD(&w.mount) }
