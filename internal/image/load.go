//go:build linux

package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// errDamaged marks a file to be dropped. A failure to read one is not that, and stops Open.
var errDamaged = errors.New("damaged")

// load fills the maps from disk, and returns half-made work for deletion.
func (s *Store) load() (leftovers []string, err error) {
	if err := s.loadLayers(); err != nil {
		return nil, err
	}
	if err := s.loadImages(); err != nil {
		return nil, err
	}
	names, err := listDir(s.dir.tmp())
	for _, name := range names {
		leftovers = append(leftovers, filepath.Join(s.dir.tmp(), name))
	}
	return leftovers, err
}

func (s *Store) loadLayers() error {
	if err := s.loadLazyLayers(); err != nil {
		return err
	}
	ids, err := listDir(s.dir.layers())
	if err != nil {
		return err
	}
	for _, id := range ids {
		if s.layers[id] != nil {
			continue
		}
		l := &storedLayer{Layer: s.dir.layer(id), durable: true}
		switch err := readJSON(s.dir.factsFile(id), &l.facts); {
		case err == nil:
			s.layers[id] = l
			s.bytes.stored += l.facts.Bytes
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, errDamaged):
			if _, err := s.moveToTrash(l); err != nil {
				return err
			}
		default:
			return err
		}
	}
	if ids, err = listDir(s.dir.facts()); err != nil {
		return err
	}
	for _, id := range ids {
		if s.layers[id] == nil {
			// Left here, they would vouch for the next, unsynced layer of that ID.
			if err := errors.Join(os.Remove(s.dir.factsFile(id)), syncPaths(s.dir.facts())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) loadImages() error {
	names, err := listDir(s.dir.images())
	if err != nil {
		return err
	}
	for _, name := range names {
		file := filepath.Join(s.dir.images(), name)
		err := s.loadImage(file)
		if errors.Is(err, errDamaged) {
			s.log.Warn("dropping an image", "error", err)
			err = os.Remove(file)
		}
		if err != nil {
			return err
		}
	}
	for name := range s.images {
		delete(s.evicted, name)
	}
	return nil
}

func (s *Store) loadImage(file string) error {
	rec := &record{}
	if err := readJSON(file, rec); err != nil {
		return err
	}
	if strings.HasSuffix(file, evictedSuffix) {
		s.evicted[rec.Name] = true
		return nil
	}
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	var stack []*storedLayer
	for _, id := range rec.LayerIDs {
		if s.layers[id] == nil {
			if s.loadAway(rec) {
				return nil
			}
			return fmt.Errorf("%s is %w: its layer %s is missing", rec.Name, errDamaged, id)
		}
		stack = append(stack, s.layers[id])
	}
	s.setStack(rec, stack)
	rec.lastUse, rec.savedUse = info.ModTime(), info.ModTime()
	rec.unchecked = rec.Source == sourceBuiltin
	s.install(rec)
	return nil
}

func readJSON(file string, into any) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s is %w: %w", file, errDamaged, err)
	}
	return nil
}
