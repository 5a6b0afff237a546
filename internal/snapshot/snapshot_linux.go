package snapshot

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/snapshot/part"
)

// Snapshot is a stack of layers over an image, and maybe a dump of processes. It stays while it is
// listed or held.
type Snapshot struct {
	store  *Store
	record atomic.Pointer[Record]
	image  *image.Lease
	layers pieces // bottom first
	dumps  pieces // newest first: each but the last lacks the pages that it shares with the next

	// Guarded by store.mu.
	holds  int
	listed bool
	expiry *time.Timer

	// Likewise. A use lasts until the last hold is gone.
	inUse   bool
	lastUse time.Time

	flattening sync.Mutex
	flattened  pieces // shows what layers does, in fewer; nil until a fork's snapshot needs it
}

// piece is a part, and what is known of its contents.
type piece struct {
	PartID   string `json:"part"`
	Bytes    int64  `json:"bytes"`
	HasLinks bool   `json:"has_links,omitempty"`
	// CopyOf is the part's ID on the node that made it, if that is another.
	CopyOf string `json:"copy_of,omitempty"`

	part *part.Part
}

type pieces []piece

// hold returns a copy for the caller to release.
func (ps pieces) hold() pieces {
	for _, p := range ps {
		p.part.Hold()
	}
	return slices.Clone(ps)
}

func (ps pieces) release() {
	for _, p := range ps {
		if p.part != nil {
			p.part.Release()
		}
	}
}

func (ps pieces) bytes() (total int64) {
	for _, p := range ps {
		total += p.Bytes
	}
	return total
}

// reader keeps parts readable until it is closed, and remembers the first error.
type reader struct {
	closers []func()
	err     error
}

func (r *reader) dirs(ps pieces) (dirs []string) {
	for _, p := range ps {
		dir, done, err := p.part.Open()
		if err != nil {
			r.err = errors.Join(r.err, err)
			return nil
		}
		dirs, r.closers = append(dirs, dir), append(r.closers, done)
	}
	return dirs
}

func (r *reader) close() {
	for _, done := range r.closers {
		done()
	}
}

// ID never changes.
func (s *Snapshot) ID() string { return s.record.Load().ID }

// Record returns what is stored, which the caller must not change.
func (s *Snapshot) Record() *Record { return s.record.Load() }

// View returns a copy that the caller may keep.
func (s *Snapshot) View() *api.Snapshot { return s.record.Load().View() }

// View returns a copy that the caller may keep.
func (r *Record) View() *api.Snapshot {
	view := r.Snapshot
	view.Labels, view.Tier = maps.Clone(view.Labels), r.tier()
	return &view
}

// Image returns a lease that lasts while the snapshot is held.
func (s *Snapshot) Image() *image.Lease { return s.image }

// HasLinks reports whether any of its layers has hard links.
func (s *Snapshot) HasLinks() bool {
	return slices.ContainsFunc(s.layers, func(p piece) bool { return p.HasLinks })
}

// Place is where a layer or a dump is: the results of part.Part.Layer.
type Place struct {
	Dir   string
	Mount func() (int, error)
}

func (ps pieces) places() []Place {
	places := make([]Place, len(ps))
	for i, p := range ps {
		places[i].Dir, places[i].Mount = p.part.Layer()
	}
	return places
}

// Layers returns its layers from the bottom up.
func (s *Snapshot) Layers() []Place { return s.layers.places() }

// DumpBytes returns how much a restore may have to read.
func (s *Snapshot) DumpBytes() int64 { return s.dumps.bytes() }

// Dumps returns its dump and those that that needs, newest first.
func (s *Snapshot) Dumps() []Place { return s.dumps.places() }

// Hold adds a hold to one that the caller has. Like Release, it takes nil.
func (s *Snapshot) Hold() *Snapshot {
	if s != nil {
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		s.holds++
	}
	return s
}

// Release gives up one hold.
func (s *Snapshot) Release() {
	if s == nil {
		return
	}
	s.store.mu.Lock()
	s.holds--
	s.noteRest()
	unwanted := s.holds == 0 && !s.listed
	if unwanted {
		delete(s.store.byID, s.ID())
	}
	s.store.mu.Unlock()
	if unwanted {
		s.discard()
	}
}

func (s *Snapshot) discard() {
	if err := s.store.files.remove(s.ID()); err != nil {
		s.store.log.Warn("could not remove a snapshot's record", "snapshot", s.ID(), "error", err)
	}
	slices.Concat(s.layers, s.dumps, s.flattened).release()
	s.image.Release()
}

// DropDumps frees the dump of an unlisted snapshot that only the caller holds.
func (s *Snapshot) DropDumps() error {
	r := *s.record.Load()
	r.Memory, r.Dumps = false, nil
	if err := s.store.files.write(&r, hiddenSuffix, false); err != nil {
		return err
	}
	s.record.Store(&r)
	s.dumps.release()
	s.dumps = nil
	return nil
}
