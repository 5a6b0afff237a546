// Package snapshot keeps a node's snapshots: which parts make each, what it is called and how long it stays.
//
// A snapshot is listed from when it is taken until it is deleted or expires. One that sandboxes hold
// stays on disk unlisted, as does the one behind a fork or a hibernation from the start.
package snapshot

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/seal"
	"github.com/sandlot-rl/sandlot/internal/snapshot/part"
)

// Options configures a Store.
type Options struct {
	Dir    string
	Images *image.Store
	// PlatformLayer lies between every image and its snapshots' layers.
	PlatformLayer string
	// Key encrypts new snapshots, unless it is nil.
	Key    *seal.Key
	Logger *slog.Logger
	// Tier says where cold snapshots go once all take more than BudgetBytes. With 0 that is a quarter of Dir's filesystem.
	Tier        tier.Options
	BudgetBytes int64
}

// Store is safe for concurrent use.
type Store struct {
	files    recordFiles
	parts    *part.Store
	images   *image.Store
	platform string
	log      *slog.Logger
	tier     tiering
	encrypts bool

	receiving sync.Map // by ID, a channel that is closed at the end of its transfer

	// listing orders the changes to listed records. Take it before mu.
	listing sync.Mutex

	mu       sync.Mutex
	closed   bool
	byID     map[string]*Snapshot
	byName   map[string]*Snapshot // also those about to be listed
	byOrigin map[string]*Snapshot
}

// Open loads a store, making it if need be. Call Hold for what sandboxes had, and then Collect.
func Open(opts Options) (_ *Store, err error) {
	s := &Store{
		files: recordFiles(filepath.Join(opts.Dir, "records")), images: opts.Images, platform: opts.PlatformLayer, log: opts.Logger, encrypts: opts.Key != nil,
		byID: map[string]*Snapshot{}, byName: map[string]*Snapshot{}, byOrigin: map[string]*Snapshot{},
	}
	_, missing := os.Stat(string(s.files))
	if err := os.MkdirAll(string(s.files), 0o700); err != nil {
		return nil, err
	}
	if err := s.openTier(opts); err != nil {
		return nil, err
	}
	if s.parts, err = part.Open(filepath.Join(opts.Dir, "parts"), opts.Key, s.tier.shelf, s.log); err != nil {
		s.tier.shelf.Close()
		return nil, err
	}
	if missing != nil {
		err = errors.Join(durable.Sync(opts.Dir), durable.Sync(filepath.Dir(opts.Dir)))
	}
	if err := errors.Join(err, s.loadAll()); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) loadAll() error {
	entries, err := os.ReadDir(string(s.files))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(string(s.files), entry.Name())
		if err = s.load(path); errors.Is(err, errTorn) {
			s.log.Warn("dropping a snapshot", "record", entry.Name(), "error", err)
			err = os.Remove(path)
		}
		if err != nil {
			return err
		}
	}
	return s.finishReplacements()
}

func (s *Store) load(path string) error {
	r, err := readRecord(path)
	if err != nil {
		return err
	}
	listed := filepath.Ext(path) == listedSuffix
	for _, ps := range [...]pieces{r.Stack, r.Dumps} {
		for i := range ps {
			if ps[i].part = s.parts.Hold(ps[i].PartID); ps[i].part == nil {
				slices.Concat(r.Stack, r.Dumps).release()
				return fmt.Errorf("%w: its part %s is missing", errTorn, ps[i].PartID)
			}
			if listed {
				ps[i].part.MarkSynced()
			}
		}
	}
	snap := s.add(r)
	if info, err := os.Stat(path); err == nil {
		snap.inUse, snap.lastUse = false, info.ModTime()
	}
	if listed {
		s.list(snap)
	}
	return nil
}

// add takes over the holds on the record's parts, and returns a snapshot with one hold.
func (s *Store) add(r *Record) *Snapshot {
	snap := &Snapshot{store: s, image: s.images.Hold(r.ImageID, r.ImageLayers), layers: r.Stack, dumps: r.Dumps, holds: 1}
	_ = snap.image.Regain(r.Parts) // a create from it meets any error
	snap.record.Store(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byID[r.ID], snap.inUse = snap, true
	return snap
}

// Hold returns the snapshot with that ID, listed or not, or nil.
func (s *Store) Hold(id string) *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap := s.byID[id]
	if snap != nil {
		snap.holds++
	}
	return snap
}

// Collect deletes what Open found and nothing wants. Call it once, before any snapshot is taken.
func (s *Store) Collect() {
	for _, snap := range s.matching(func(*Snapshot) bool { return true }) {
		snap.Release()
	}
	s.parts.Collect()
	s.startSpilling()
}

func (s *Store) matching(keep func(*Snapshot) bool) (found []*Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, snap := range s.byID {
		if keep(snap) {
			found = append(found, snap)
		}
	}
	return found
}

// Close leaves everything that is listed or held for the next Open.
func (s *Store) Close() {
	s.stopSpilling()
	defer s.tier.shelf.Close()
	s.listing.Lock()
	defer s.listing.Unlock()
	s.mu.Lock()
	s.closed = true
	for _, snap := range s.byID {
		if snap.expiry != nil {
			snap.expiry.Stop()
		}
	}
	s.mu.Unlock()
	s.parts.Wait()
}

func typed(err error) error {
	if api.CodeOf(err) == "" && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) {
		return api.Errorf(api.CodeNodeDiskFull, "the node's disk is full: %w", err)
	}
	return err
}
