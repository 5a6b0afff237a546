package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/snapshot/part"
)

// maxDumps bounds a chain of incremental dumps, each of which keeps all before it on disk.
const maxDumps = 8

// Chain is what one root's next snapshot builds on. It lives in memory, so after a restart of the
// node the first snapshot copies the whole writable layer. It is not safe for concurrent use.
type Chain struct {
	store *Store
	image *image.Lease
	base  *Snapshot // what the root was made from, or nil

	saved pieces // show, over base, what the writable layer did at since
	since *delta.Baseline
	dumps pieces
}

// NewChain holds base, which may be nil. The image's lease must outlast the chain.
func (s *Store) NewChain(image *image.Lease, base *Snapshot) *Chain {
	return &Chain{store: s, image: image, base: base.Hold()}
}

// Release may be repeated.
func (c *Chain) Release() {
	slices.Concat(c.saved, c.dumps).release()
	c.base.Release()
	c.store.spillSoon()
	*c = Chain{}
}

// Source is a sandbox to be saved.
type Source struct {
	// Upper and Index are as in delta.Source.
	Upper, Index string
	// DiskBytes and MemoryBytes are its limits.
	DiskBytes, MemoryBytes int64
	// Stop calls capture while nothing runs. Unless dumpDir is "", it first dumps the processes there,
	// and reports whether that dump needs the parents.
	Stop func(ctx context.Context, dumpDir string, parents []Place, capture func() error) (incremental bool, err error)
}

// Take saves the source as r describes, and returns the snapshot held. A failure leaves nothing.
func (c *Chain) Take(ctx context.Context, src Source, r Record, listed bool) (_ *Snapshot, err error) {
	ctx, stop := c.store.guardSpace(ctx)
	defer stop()
	next, began := Chain{saved: c.saved.hold()}, time.Now()
	defer func() {
		if next.Release(); err != nil {
			c.store.Wait()
			if cause := context.Cause(ctx); api.CodeOf(cause) != "" {
				err = cause
			}
			err = typed(c.image.Explain(err, began))
		}
	}()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if r.CopiedBytes, err = c.capture(ctx, src, r.Memory, &next); err != nil {
		return nil, err
	}
	if r.Stack, err = c.stack(ctx, &next); err != nil {
		return nil, err
	}
	for _, layer := range c.image.Layers {
		r.ImageLayers = append(r.ImageLayers, layer.ID)
	}
	r.Parts = c.image.Parts()
	r.Dumps = next.dumps.hold()
	snap, err := c.store.finish(&r, listed)
	if err != nil {
		return nil, err
	}
	c.saved, next.saved, c.since = next.saved, c.saved, next.since
	if r.Memory {
		c.dumps, next.dumps = next.dumps, c.dumps
	}
	return snap, nil
}

// Files saves another snapshot's layers as r describes, without its processes.
func (s *Snapshot) Files(r Record, listed bool) (*Snapshot, error) {
	r.Parts = s.Record().Parts
	r.ImageLayers, r.Stack = s.Record().ImageLayers, s.layers.hold()
	snap, err := s.store.finish(&r, listed)
	if err != nil {
		return nil, typed(err)
	}
	return snap, nil
}

// finish takes over the holds on the record's parts, and returns the snapshot held.
func (s *Store) finish(r *Record, listed bool) (*Snapshot, error) {
	if r.Memory {
		r.MemoryBytes = r.Dumps[0].Bytes
	}
	r.Layers, r.SizeBytes = len(r.Stack), r.Stack.bytes()+r.Dumps.bytes()
	err := s.files.write(r, hiddenSuffix, false)
	snap := s.add(r)
	if err == nil && listed {
		err = s.publish(snap)
	}
	if err != nil {
		snap.Release()
		return nil, err
	}
	return snap, nil
}

// capture adds to next what has changed, and returns how many bytes of files that took.
func (c *Chain) capture(ctx context.Context, src Source, memory bool, next *Chain) (copied int64, err error) {
	var parents pieces
	if memory {
		// Any dump restarts the kernel's tracking, so after one that is not kept the next is whole.
		parents, c.dumps = c.dumps, nil
		defer parents.release()
	}
	var r reader
	defer r.close()
	from := delta.Source{Lower: c.store.stackDirs(&r, c.image, c.base), Upper: src.Upper, Index: src.Index, Saved: r.dirs(c.saved), Since: c.since}
	var parentDirs []Place
	if len(parents) < maxDumps {
		parentDirs = parents.places()
	}
	if r.err != nil {
		return 0, r.err
	}
	files, err := c.store.parts.Begin(roomFor(src.DiskBytes))
	if err != nil {
		return 0, err
	}
	defer files.Abort()
	var dump *part.Draft
	var dumpDir string
	if memory {
		if dump, err = c.store.parts.Begin(roomFor(2*src.MemoryBytes + src.DiskBytes)); err != nil { // deleted files go there too
			return 0, err
		}
		defer dump.Abort()
		dumpDir = dump.Dir()
	}
	var stats delta.Stats
	incremental, err := src.Stop(ctx, dumpDir, parentDirs, func() (err error) {
		next.since, stats, err = delta.Capture(ctx, files.Dir(), from)
		return err
	})
	if err == nil && stats.Entries > 0 {
		err = next.saved.commit(files, piece{Bytes: stats.DiskBytes, HasLinks: stats.HasLinks})
	}
	if err == nil && memory {
		size, errSize := treeBytes(dumpDir)
		if err = errors.Join(errSize, next.dumps.commit(dump, piece{Bytes: size})); incremental {
			next.dumps = append(next.dumps, parents.hold()...)
		}
	}
	return stats.DataBytes, err
}

// roomFor is a bound for a part, which costs nothing until it is used.
func roomFor(bytes int64) int64 { return 2*bytes + 1<<30 }

func (ps *pieces) commit(draft *part.Draft, p piece) (err error) {
	if p.part, err = draft.Commit(); err == nil {
		p.PartID = p.part.ID()
		*ps = append(*ps, p)
	}
	return err
}

func treeBytes(dir string) (total int64, err error) {
	err = filepath.WalkDir(dir+"/", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			total += info.Size()
		}
		return err
	})
	return total, err
}
