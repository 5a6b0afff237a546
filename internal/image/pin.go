//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
)

const pinsVersion = 1

// pinList is the file of the names that are never evicted.
type pinList struct {
	Version int      `json:"version"`
	Names   []string `json:"names"`
}

func (l layout) pinsFile() string { return filepath.Join(string(l), "pins.json") }

// loadPins comes before anything else can use the store.
func (s *Store) loadPins() error {
	var list pinList
	if err := readJSON(s.dir.pinsFile(), &list); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the pins: %w", err)
	}
	if list.Version > pinsVersion {
		return api.Errorf(api.CodeHostUnsupported, "%s has format %d and this release reads format %d: use a newer release", s.dir.pinsFile(), list.Version, pinsVersion)
	}
	s.keeping.pinned = map[string]bool{}
	for _, name := range list.Names {
		s.keeping.pinned[name] = true
		s.syncKeeping(name)
	}
	return nil
}

// Pin fetches the whole of an image, unless it is present, and keeps what its name stands for until Unpin.
// Progress is as for Pull.
func (s *Store) Pin(ctx context.Context, name string, progress func(api.PullProgress)) (*api.Image, error) {
	if _, err := s.names.parseUnreserved(name); err != nil {
		return nil, typed("pin image "+name, err)
	}
	var pulled api.PullProgress
	lease, err := s.AcquireWatched(ctx, name, func(now api.PullProgress) {
		if pulled = now; progress != nil {
			progress(now)
		}
	})
	if err != nil {
		return nil, err
	}
	if err = lease.fetchRest(ctx, pulled, progress); err == nil {
		err = lease.Share()
	}
	if err == nil {
		err = s.setPin(lease.Name, true)
	}
	if lease.Release(); err != nil {
		return nil, typed("pin image "+name, err)
	}
	return s.describeAdded(lease.record), nil
}

// Unpin lets an image be evicted again. One that is not pinned is no error.
func (s *Store) Unpin(name string) error {
	ref, err := s.names.parseUnreserved(name)
	if err == nil {
		err = s.setPin(ref.short, false)
	}
	if err != nil {
		return typed("unpin image "+name, err)
	}
	return nil
}

// setPin returns once the change would survive a power cut.
func (s *Store) setPin(name string, pinned bool) error {
	_, end, err := s.begin(context.Background())
	if err != nil {
		return err
	}
	defer end()
	s.disk.Lock()
	defer s.disk.Unlock()
	if e := s.catalog.Get(catalog.Pin, name); e.Stands() != pinned {
		e.Gone = !pinned
		if err := s.catalog.Set(e); err != nil {
			return err
		}
	}
	return s.writePins(map[string]bool{name: pinned})
}

// writePins needs the caller to hold s.disk.
func (s *Store) writePins(changes map[string]bool) error {
	s.mu.Lock()
	before := s.keeping.pinned // which is replaced, never changed
	s.mu.Unlock()
	names := maps.Clone(before)
	maps.Copy(names, changes)
	if maps.DeleteFunc(names, func(_ string, pinned bool) bool { return !pinned }); maps.Equal(names, before) {
		return nil
	}
	drafts, err := os.MkdirTemp(s.dir.tmp(), "pins-")
	if err != nil {
		return err
	}
	defer s.delete(drafts)
	draft := filepath.Join(drafts, "pins")
	if err := errors.Join(writeJSON(draft, pinList{pinsVersion, slices.Sorted(maps.Keys(names))}), syncPaths(draft)); err != nil {
		return err
	}
	if err := os.Rename(draft, s.dir.pinsFile()); err != nil {
		return err
	}
	s.mu.Lock()
	s.keeping.pinned = names
	for name := range changes {
		s.syncKeeping(name)
	}
	s.mu.Unlock()
	return syncPaths(string(s.dir))
}

var errPinned = api.Errorf(api.CodeImageInUse, "it is pinned: unpin it first")
