//go:build linux

package image

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
)

const tierRetryInterval = 5 * time.Second

// tiering moves the images that exist only on this node to a registry. The record of one that is
// away stays on disk as it was: it is away if some of its layers are missing and all have copies.
type tiering struct {
	shelf *tier.Shelf
	soon  chan struct{}

	// moving is held to make or discard copies. Take it before Store.sweeping.
	moving sync.Mutex

	// Guarded by Store.mu.
	away    map[string]*awayImage // by name
	copying string                // the ID of a layer that may have a pin only for that
	outage  error                 // while it is set, only tendTier waits for the registry
}

type awayImage struct {
	record record // with no stack
	bytes  int64
}

// copyNote is kept with a layer's copy.
type copyNote struct {
	layer.Facts
	// Sources have a lazy layer, whose copy is therefore empty.
	Sources []fetch.Blob `json:"sources,omitempty"`
}

// spill moves the coldest imports away, as far as the budget asks.
func (s *Store) spill() {
	next := func() (rec *record, lastUse time.Time) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.tier.outage != nil || s.ctx.Err() != nil {
			return nil, lastUse
		}
		for _, rec := range s.chooseVictims(s.budget.Load(), true) {
			if s.isPrecious(rec) {
				return rec, rec.lastUse
			}
		}
		return nil, lastUse
	}
	if rec, _ := next(); rec == nil {
		return // without waiting for another's upload
	}
	s.tier.moving.Lock()
	defer s.tier.moving.Unlock()
	tried := map[*record]bool{}
	for rec, lastUse := next(); rec != nil && !tried[rec]; rec, lastUse = next() {
		if tried[rec] = true; s.copyOut(rec) {
			s.sendAway(rec, lastUse)
		}
	}
}

// copyOut reports whether the registry has all of an image's layers. The caller holds s.tier.moving.
func (s *Store) copyOut(rec *record) bool {
	var err error
	for i := 0; err == nil && i < len(rec.LayerIDs); i++ {
		err = s.copyLayerOut(rec.LayerIDs[i])
	}
	if err == nil || s.ctx.Err() != nil {
		return err == nil
	}
	s.log.Warn("cannot copy an image to the tier repository", "image", rec.Name, "error", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if tier.IsOutage(err) {
		s.tier.outage = err
		s.tendTierSoon()
	} else {
		rec.lastUse = time.Now() // so that it does not stand in the others' way
	}
	return false
}

func (s *Store) copyLayerOut(id string) error {
	setCopying := func(id string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tier.copying = id
	}
	setCopying(id)
	defer setCopying("")
	lease := s.Hold("", []string{id})
	defer lease.Release()
	if len(lease.Layers) == 0 {
		return errors.New("it was removed meanwhile")
	}
	l := lease.pinned[0]
	note, dir := s.noteOf(l), l.Dir
	if l.lazy != nil {
		empty, err := os.MkdirTemp(s.dir.tmp(), "empty-")
		if err != nil {
			return err
		}
		defer s.delete(empty)
		dir = empty
	}
	return s.tier.shelf.Put(s.ctx, id, delta.PackSource{Dir: dir, ReadHoles: true}, note)
}

// isOnlyCopied reports whether a layer's one pin is that of its copying, which makes room rather than takes it. It needs s.mu.
func (s *Store) isOnlyCopied(l *storedLayer) bool {
	return l != nil && l.pins == 1 && l.ID == s.tier.copying
}

// busyBytes is how much of the budget no eviction can free. It needs s.mu.
func (s *Store) busyBytes() int64 {
	busy := s.bytes.pinned + s.bytes.staged
	if l := s.layers[s.tier.copying]; s.isOnlyCopied(l) {
		busy -= l.facts.Bytes
	}
	return busy
}

// sendAway leaves an image that has been used since it was chosen.
func (s *Store) sendAway(rec *record, lastUse time.Time) {
	s.disk.Lock()
	defer s.disk.Unlock()
	s.mu.Lock()
	gone := s.images[rec.Name] == rec && s.leases[rec.ID] == 0 && rec.lastUse.Equal(lastUse)
	if gone {
		s.setAway(*rec, s.describe(rec).SizeBytes)
		s.uninstall(rec)
	}
	s.mu.Unlock()
	if gone {
		s.log.Info("moved an image to the tier repository", "image", rec.Name)
	}
}

// setAway needs s.mu.
func (s *Store) setAway(rec record, bytes int64) {
	rec.stack, rec.layers, rec.returns, rec.wanted = nil, nil, nil, nil
	s.tier.away[rec.Name] = &awayImage{rec, bytes}
}

// checkRoom fails if the store is over its budget because images cannot leave.
func (s *Store) checkRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tier.outage == nil {
		return nil
	}
	if wanted, _ := s.wantedBytes(); wanted <= s.budget.Load() {
		return nil
	}
	return api.Errorf(api.CodeNodeDiskFull, "the image store is full, and no image can make way: %w", s.tier.outage)
}

func (s *Store) tendTierSoon() { nudge(s.tier.soon) }

// tendTier waits out an outage, and does ahead of time what an eviction would have to wait for.
func (s *Store) tendTier() {
	s.discardCopies()
	var retry <-chan time.Time
	for {
		if retry == nil && s.tierIsOut() {
			retry = time.After(tierRetryInterval)
		}
		select {
		case <-s.tier.soon:
		case <-retry:
			s.retryTier()
			retry = nil
		case <-s.ctx.Done():
			return
		}
		s.discardCopies()
		s.copyAhead()
	}
}

func (s *Store) tierIsOut() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tier.outage != nil
}

func (s *Store) retryTier() {
	err := s.tier.shelf.Reach(s.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tier.outage = err
}

// copyAhead copies the imports that would leave if the budget were a quarter less.
func (s *Store) copyAhead() {
	if !s.tier.shelf.Accepts() {
		return
	}
	s.mu.Lock()
	next := s.chooseVictims(s.budget.Load()/4*3, true)
	s.mu.Unlock()
	for _, rec := range next {
		s.tier.moving.Lock()
		if s.isPrecious(rec) && !s.hasCopies(rec) && !s.tierIsOut() {
			s.copyOut(rec)
		}
		s.tier.moving.Unlock()
	}
}

func (s *Store) hasCopies(rec *record) bool {
	return !slices.ContainsFunc(rec.LayerIDs, func(id string) bool { return !s.tier.shelf.Has(id) })
}

// discardCopies discards those of layers that no import has any more.
func (s *Store) discardCopies() {
	s.tier.moving.Lock()
	defer s.tier.moving.Unlock()
	ids := s.tier.shelf.IDs()
	if len(ids) == 0 {
		return
	}
	wanted := map[string]bool{}
	want := func(rec *record) {
		for _, id := range rec.LayerIDs {
			wanted[id] = true
		}
	}
	s.disk.Lock() // a removal is then on disk too
	s.mu.Lock()
	for _, rec := range s.images {
		if rec.Source == sourceImport {
			want(rec)
		}
	}
	for _, away := range s.tier.away {
		want(&away.record)
	}
	s.mu.Unlock()
	s.disk.Unlock()
	for _, id := range ids {
		if !wanted[id] {
			s.tier.shelf.Discard(id)
		}
	}
}
