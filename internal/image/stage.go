//go:build linux

package image

import (
	"os"

	"github.com/dustin/go-humanize"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

// evictStepBytes is how much a layer grows between looks for something to evict.
const evictStepBytes = 1 << 20

// bookkeepingBytes is a block for a layer's facts, one each for an image's record and dossier, and room for their names.
const bookkeepingBytes = 4 * 4096

// fillFunc writes a layer into an empty directory, verifies it, and returns its digest.
type fillFunc func(dir string, reserve layer.Reserve) (digest string, _ layer.Facts, _ error)

// addLayer makes a layer and returns it pinned. It outlasts a restart only once it is committed.
func (s *Store) addLayer(fill fillFunc) (*storedLayer, error) {
	return s.stageLayer(fill, func(dir string, l *storedLayer) error { return os.Rename(dir, l.Dir) })
}

func (s *Store) stageLayer(fill fillFunc, publish func(dir string, _ *storedLayer) error) (*storedLayer, error) {
	dir, err := os.MkdirTemp(s.dir.tmp(), "layer-")
	if err != nil {
		return nil, err
	}
	room := &reservation{store: s}
	defer func() {
		s.delete(dir) // gone already if it was published
		s.mu.Lock()
		defer s.mu.Unlock()
		room.cancel()
	}()
	digest, facts, err := fill(dir, room.grow)
	if err == nil && room.bytes > 0 { // the host image takes none of the budget
		facts.Bytes, err = facts.Bytes+bookkeepingBytes, room.grow(bookkeepingBytes)
	}
	if err != nil {
		return nil, err
	}

	s.disk.Lock()
	defer s.disk.Unlock()
	if present := s.pin(layerID(digest)); present != nil {
		return present, nil
	}
	l := &storedLayer{Layer: s.dir.layer(layerID(digest)), facts: facts}
	if err := publish(dir, l); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	room.cancel()
	s.layers[l.ID] = l
	s.bytes.stored += facts.Bytes
	s.addPin(l)
	return l, nil
}

// reservation is the part of the budget that one growing layer has taken.
type reservation struct {
	store               *Store
	bytes, nextEviction int64
}

func (r *reservation) grow(bytes int64) error {
	s := r.store
	s.mu.Lock()
	r.bytes += bytes
	s.bytes.staged += bytes
	s.makeRoom()
	needed, wanted := s.busyBytes(), s.bytes.stored+s.bytes.staged
	s.mu.Unlock()
	if needed > s.budget.Load() {
		return api.Errorf(api.CodeNodeDiskFull, "it does not fit in the image store's budget of %s, of which %s is in use or being fetched",
			humanize.IBytes(uint64(s.budget.Load())), humanize.IBytes(uint64(needed-r.bytes)))
	}
	if wanted > s.budget.Load() && r.bytes >= r.nextEviction {
		r.nextEviction = r.bytes + evictStepBytes
		s.evict()
		s.sweep() // writing must not outrun deleting
		return s.checkRoom()
	}
	return nil
}

// cancel needs Store.mu.
func (r *reservation) cancel() {
	r.store.bytes.staged -= r.bytes
	r.bytes = 0
}
