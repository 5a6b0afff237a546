//go:build linux

package image

import (
	"cmp"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// noteIfUnused needs s.mu.
func (s *Store) noteIfUnused(l *storedLayer) {
	if l.pins > 0 || l.images > 0 {
		return
	}
	s.unused[l] = true
	nudge(s.sweepSoon)
}

// evict moves or drops images until the layers that are still wanted fit the budget. A sweep follows.
func (s *Store) evict() {
	if s.tier.shelf.Accepts() {
		s.spill()
	}
	defer s.tendTierSoon()
	s.disk.Lock()
	defer s.disk.Unlock()
	s.mu.Lock()
	for _, l := range s.layers {
		s.noteIfUnused(l) // also those that Open found and nobody has held
	}
	victims := s.chooseVictims(s.budget.Load(), false)
	lost := map[*record]bool{}
	for _, rec := range victims {
		s.uninstall(rec)
		if lost[rec] = s.isPrecious(rec); lost[rec] {
			s.evicted[rec.Name] = true
		}
	}
	s.mu.Unlock()
	if len(victims) > 0 {
		s.dropDossiers() // they take disk too
	}
	for _, rec := range victims {
		s.log.Info("evicting an image", "image", rec.Name, "source", rec.Source)
		var err error
		if file := s.dir.recordFile(rec.Name); lost[rec] {
			err = os.Rename(file, file+evictedSuffix) // needs no room on a full disk
		} else {
			err = os.Remove(file)
		}
		if err != nil {
			s.log.Warn("cannot drop an evicted image's record", "image", rec.Name, "error", err)
		}
	}
}

// wantedBytes returns the size of the layers that are wanted or being written, and of the committed ones among them. It needs s.mu.
func (s *Store) wantedBytes() (all, finished int64) {
	all = s.bytes.staged
	for _, l := range s.layers {
		if l.pins == 0 && l.images == 0 {
			continue
		}
		if all += l.facts.Bytes; l.durable {
			finished += l.facts.Bytes
		}
	}
	return all, finished
}

// chooseVictims needs s.mu. Pulled images make way for work in progress, and imports that are moving
// to a registry do so alike. With none to move to, imports are lost, so they go last and only for
// finished images: a pull that fails never costs one.
func (s *Store) chooseVictims(budget int64, moving bool) []*record {
	all, finished := s.wantedBytes()
	if all <= budget {
		return nil
	}
	finished -= s.bytesOfRunningBuilds()
	loses := map[*record]bool{}
	mayLose := !s.tier.shelf.Accepts() && finished > budget
	var candidates []*record
	for _, rec := range s.images {
		if loses[rec] = !moving && s.isPrecious(rec); s.leases[rec.ID] == 0 && rec.Source != sourceBuiltin && (!loses[rec] || mayLose) {
			candidates = append(candidates, rec)
		}
	}
	rank := map[bool]int{false: 0, true: 1}
	slices.SortFunc(candidates, func(a, b *record) int {
		return cmp.Or(rank[loses[a]]-rank[loses[b]], a.lastUse.Compare(b.lastUse))
	})

	var victims []*record
	dropped := map[*storedLayer]int{}
	freed := func(l *storedLayer) bool {
		return dropped[l] == l.images && (l.pins == 0 || moving && s.isOnlyCopied(l))
	}
	for _, rec := range candidates {
		if all <= budget || loses[rec] && finished <= budget {
			break
		}
		victims = append(victims, rec)
		for _, l := range rec.stack {
			if dropped[l]++; freed(l) {
				all -= l.facts.Bytes
				finished -= l.facts.Bytes
			}
		}
	}
	// A base whose layers all stay for another image costs nothing to keep.
	return slices.DeleteFunc(victims, func(rec *record) bool { return !slices.ContainsFunc(rec.stack, freed) })
}

// sweep returns once the unused layers are deleted. Only renaming them holds up other work.
func (s *Store) sweep() {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	trash, err := s.trashUnused()
	if err != nil {
		s.log.Warn("cannot discard unused layers", "error", err)
	}
	s.delete(trash...)
}

func (s *Store) trashUnused() (trash []string, err error) {
	s.disk.Lock()
	defer s.disk.Unlock()
	s.mu.Lock()
	unused := slices.Collect(maps.Keys(s.unused))
	clear(s.unused)
	for _, l := range unused {
		delete(s.layers, l.ID)
		s.bytes.stored -= l.facts.Bytes
	}
	s.mu.Unlock()
	if len(unused) == 0 {
		return nil, nil
	}
	for _, l := range unused {
		err = errors.Join(err, removeIfPresent(s.dir.factsFile(l.ID)))
	}
	// After a power cut, nothing may vouch for a layer that was partly deleted.
	if err = errors.Join(err, syncPaths(s.dir.images(), s.dir.facts())); err != nil {
		return nil, err
	}
	for _, l := range unused {
		moved, moveErr := s.moveToTrash(l)
		trash, err = append(trash, moved), errors.Join(err, moveErr)
	}
	return trash, err
}

func (s *Store) moveToTrash(l *storedLayer) (string, error) {
	trash := filepath.Join(s.dir.tmp(), "trash-"+rand.Text())
	dir := l.Dir
	if l.lazy != nil {
		dir = l.lazy.Retire()
	}
	if err := os.Rename(dir, trash); err != nil {
		// A full disk may have no room even for the new name.
		return trash, os.RemoveAll(dir)
	}
	return trash, nil
}

// delete only logs failures, since the next Open tries again.
func (s *Store) delete(paths ...string) {
	for _, path := range paths {
		if err := os.RemoveAll(path); err != nil {
			s.log.Warn("cannot delete from the image store", "error", err)
		}
	}
}
