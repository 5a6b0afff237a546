//go:build linux

package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// commit makes an image durable, points its name at it and leases it. The caller has its layers pinned.
func (s *Store) commit(rec *record) (*Lease, error) {
	admitted, err := s.admit(rec)
	if err != nil {
		return nil, err
	}
	defer admitted()
	if rec.returns == nil && !rec.Copied {
		rec.AddedAt = time.Now().UTC()
	}
	var fresh []*storedLayer
	s.mu.Lock()
	if old := s.images[rec.Name]; old != nil && old.ID == rec.ID && !rec.Copied {
		rec.AddedAt = old.AddedAt
	}
	for _, l := range rec.stack {
		if !l.durable {
			fresh = append(fresh, l)
		}
	}
	s.mu.Unlock()

	drafts, err := os.MkdirTemp(s.dir.tmp(), "commit-")
	if err != nil {
		return nil, err
	}
	defer s.delete(drafts)
	if err := s.writeDrafts(drafts, rec, fresh); err != nil {
		return nil, err
	}

	s.disk.Lock()
	defer s.disk.Unlock()
	if err := s.checkStillAway(rec); err != nil {
		return nil, err
	}
	if rec.wanted != nil {
		if err := rec.wanted(rec); err != nil {
			return nil, err
		}
	}
	for _, l := range fresh {
		if err := os.Rename(filepath.Join(drafts, l.ID), s.dir.factsFile(l.ID)); err != nil {
			return nil, err
		}
	}
	file := s.dir.recordFile(rec.Name)
	if err := syncPaths(s.dir.facts()); err != nil {
		return nil, err
	}
	if err := os.Rename(filepath.Join(drafts, draftRecord), file); err != nil {
		return nil, err
	}
	// The name has moved on disk, so it moves in memory whatever follows.
	err = errors.Join(removeIfPresent(file+evictedSuffix), syncPaths(s.dir.images()), s.shareImport(rec))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range fresh {
		l.durable = true
	}
	delete(s.evicted, rec.Name)
	s.install(rec)
	if err != nil {
		return nil, err
	}
	return s.lease(rec), nil
}

const draftRecord = "record"

// writeDrafts syncs the files that commit renames into place, and the fresh layers with them.
func (s *Store) writeDrafts(dir string, rec *record, fresh []*storedLayer) error {
	if err := writeJSON(filepath.Join(dir, draftRecord), rec); err != nil {
		return err
	}
	if len(fresh) == 0 {
		return syncPaths(filepath.Join(dir, draftRecord))
	}
	return s.syncAll(dir, fresh)
}

// syncAll drafts the facts of fresh layers in dir, and syncs them with the layers.
func (s *Store) syncAll(dir string, fresh []*storedLayer) error {
	for _, l := range fresh {
		if err := writeJSON(filepath.Join(dir, l.ID), s.factsOf(l)); err != nil {
			return err
		}
	}
	// One sync of the filesystem is far quicker than one for each file of an image.
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := unix.Syncfs(int(handle.Fd())); err != nil {
		return fmt.Errorf("sync the layers: %w", err)
	}
	return nil
}

func writeJSON(file string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

// makeDurable is commit for pinned layers that belong to no image.
func (s *Store) makeDurable(layers []*storedLayer, writeFacts func(dir string, fresh []*storedLayer) error) error {
	s.mu.Lock()
	fresh := slices.DeleteFunc(slices.Clone(layers), func(l *storedLayer) bool { return l.durable })
	s.mu.Unlock()
	if len(fresh) == 0 {
		return nil
	}
	drafts, err := os.MkdirTemp(s.dir.tmp(), "commit-")
	if err != nil {
		return err
	}
	defer s.delete(drafts)
	if err := writeFacts(drafts, fresh); err != nil {
		return err
	}
	s.disk.Lock()
	defer s.disk.Unlock()
	for _, l := range fresh {
		if err := os.Rename(filepath.Join(drafts, l.ID), s.dir.factsFile(l.ID)); err != nil {
			return err
		}
	}
	if err := syncPaths(s.dir.facts()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range fresh {
		l.durable = true
	}
	return nil
}

// syncEach is syncAll for patches. They are small, and a create waits: one sync of the filesystem would
// also write out what all sandboxes have written.
func (s *Store) syncEach(drafts string, fresh []*storedLayer) error {
	paths := []string{s.dir.layers()}
	for _, l := range fresh {
		draft := filepath.Join(drafts, l.ID)
		paths = append(paths, draft)
		if err := errors.Join(writeJSON(draft, l.facts), syncTree(l.Dir)); err != nil {
			return err
		}
	}
	return syncPaths(paths...)
}

// syncTree goes by descriptor, as a layer's paths may be too long to follow the store's own.
func syncTree(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return syncBeneath(root, ".")
}

func syncBeneath(root *os.Root, name string) error {
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	entries, err := file.ReadDir(0)
	if errors.Is(err, unix.ENOTDIR) {
		err = nil
	}
	for _, entry := range entries {
		if entry.IsDir() || entry.Type().IsRegular() { // the others are all in their directory's metadata
			err = errors.Join(err, syncBeneath(root, filepath.Join(name, entry.Name())))
		}
	}
	return errors.Join(err, file.Sync())
}
