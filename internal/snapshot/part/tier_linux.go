package part

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// whereabouts says whether a part's contents are in the registry. An encrypted part's key never goes
// there, so deleting the part still makes every copy unreadable.
type whereabouts struct {
	away    atomic.Bool
	moving  chan struct{} // has an element while it leaves or returns
	failure atomic.Pointer[error]
}

// contents is what leaves the disk.
func (p *Part) contents() string {
	if p.vault != nil {
		return p.vault.Path
	}
	return p.path()
}

// findAway adds the parts that have a copy and no contents.
func (s *Store) findAway() error {
	for _, id := range s.shelf.IDs() {
		if s.found[id] == nil {
			s.found[id] = s.newPart(id, false)
		}
		_, err := os.Lstat(s.found[id].contents())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.found[id].away.Store(err != nil)
	}
	return nil
}

// Away reports whether the part must be recalled before it is read.
func (p *Part) Away() bool { return p.away.Load() }

// Holds returns how many it has.
func (p *Part) Holds() int64 { return p.holds.Load() }

// Spill copies a synced part to the registry, and then asks confirm whether it may leave the disk. That
// calls leave if so, at a moment when nobody reads the part, and all who later do will first Recall it.
func (p *Part) Spill(ctx context.Context, confirm func(leave func())) error {
	tree := delta.PackSource{Dir: p.path()}
	if p.vault != nil {
		tree.Omit = keyFile
	}
	if err := p.store.shelf.Put(ctx, p.id, tree, nil); err != nil {
		return err
	}
	p.moving <- struct{}{}
	defer func() { <-p.moving }()
	if confirm(func() { p.away.Store(true) }); !p.Away() {
		return nil
	}
	// It goes whole, even in a power cut: half of a directory would pass for the part.
	trash := p.spareName()
	if err := os.Rename(p.contents(), trash); err != nil {
		p.away.Store(false)
		return err
	}
	if err := errors.Join(onFile(filepath.Dir(p.contents()), unix.Fsync), onFile(filepath.Dir(trash), unix.Fsync)); err != nil {
		return err
	}
	return os.RemoveAll(trash)
}

// spareName is one that the next Collect deletes.
func (p *Part) spareName() string { return p.store.path(plainDir, "spare-"+rand.Text()) }

// Recall returns once the part is on disk. Callers that wait for another's attempt share its failure.
func (p *Part) Recall(ctx context.Context) error {
	earlier := p.failure.Load()
	select {
	case p.moving <- struct{}{}:
		defer func() { <-p.moving }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if !p.Away() {
		return nil
	}
	if latest := p.failure.Load(); latest != earlier {
		return *latest
	}
	err := p.fetch(ctx)
	if err == nil {
		p.away.Store(false)
	} else if ctx.Err() == nil {
		p.failure.Store(&err)
	}
	return err
}

func (p *Part) fetch(ctx context.Context) error {
	draft := p.spareName()
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	defer p.store.delete(draft)
	if err := p.store.shelf.Get(ctx, p.id, draft, nil); err != nil {
		return err
	}
	// Before the rename, as contents that are there are taken to be whole.
	if err := syncTree(draft); err != nil {
		return err
	}
	if p.vault != nil {
		return os.Rename(filepath.Join(draft, vaultFile), p.contents())
	}
	return os.Rename(draft, p.contents())
}

func syncTree(dir string) error {
	paths := map[string]bool{}
	if listTree(dir, paths) != nil {
		return onFile(dir, unix.Syncfs)
	}
	return syncEach(paths)
}
