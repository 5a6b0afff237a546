//go:build linux

package image

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/image/lazy"
)

const (
	// maxIdleArmed bounds the lazy layers that stay ready in memory though nothing uses them.
	maxIdleArmed = 64
	// spoolShare is the part of the budget that keeps fetched blocks for peers.
	spoolShare = 10
)

// openLazy comes before load.
func (s *Store) openLazy(opts Options) (err error) {
	if err := s.openLazyRepository(opts.LazyRepository); err != nil {
		return err
	}
	s.noLazy, s.mounted = opts.NoLazy, opts.Mounted
	s.evictSoon, s.disarmSoon, s.settled = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	s.settle = sync.OnceFunc(func() { close(s.settled) })
	s.fetcher = fetch.New(fetch.Options{Registry: s.registry, NodeID: opts.NodeID, Peers: opts.Peers, Dir: s.dir.newSpool(), Logger: s.log})
	s.spoolForPeers()
	if opts.Waiting == nil {
		opts.Waiting = func(int) func(error) { return func(error) {} }
	}
	s.lazy, err = lazy.Open(lazy.Options{
		Dir: string(s.dir), Layers: s.dir.layers(), Guest: opts.Guest, Fetcher: s.fetcher, Waiting: opts.Waiting, Logger: s.log,
	})
	return err
}

func (s *Store) closeLazy(mounted bool) error {
	err := s.lazy.Close(mounted)
	for _, l := range s.lazyLayers() {
		err = errors.Join(err, l.lazy.Close(!mounted))
	}
	s.fetcher.Close()
	return err
}

func (s *Store) lazyLayers() (layers []*storedLayer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.layers {
		if l.lazy != nil {
			layers = append(layers, l)
		}
	}
	return layers
}

func (s *Store) loadLazyLayers() error {
	ids, err := s.lazy.IDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		l := &storedLayer{Layer: s.dir.layer(id), durable: true}
		l.lazy, l.filled, err = s.lazy.Load(id, s.grower(l))
		switch err = errors.Join(err, readJSON(s.dir.factsFile(id), &l.facts)); {
		case err == nil:
			l.facts.Bytes += l.filled
			s.layers[id] = l
			s.bytes.stored += l.facts.Bytes
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, errDamaged), errors.Is(err, lazy.ErrDamaged):
			if err := removeIfPresent(s.dir.factsFile(id)); err != nil {
				return err
			} else if _, err := s.moveToTrash(l); err != nil {
				return err
			}
		default:
			return err
		}
	}
	return nil
}

// grower counts a lazy layer's files as they are filled. Eviction follows by itself: the reader may hold what that needs.
func (s *Store) grower(l *storedLayer) func(int64) error {
	return func(bytes int64) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.layers[l.ID] != l {
			return api.Errorf(api.CodeImageNotFound, "its layer has left the store")
		}
		if !s.makeRoomFor(bytes) {
			return api.Errorf(api.CodeNodeDiskFull, "the image store's budget of %s is all in use", humanize.IBytes(uint64(s.budget.Load())))
		}
		l.filled, l.facts.Bytes, s.bytes.stored = l.filled+bytes, l.facts.Bytes+bytes, s.bytes.stored+bytes
		if l.pins > 0 {
			s.bytes.pinned += bytes
		}
		if s.bytes.stored+s.bytes.staged > s.budget.Load() {
			nudge(s.evictSoon)
		}
		return nil
	}
}

// makeRoomFor needs s.mu.
func (s *Store) makeRoomFor(bytes int64) bool {
	s.bytes.staged += bytes
	defer func() { s.bytes.staged -= bytes }()
	s.makeRoom()
	return s.busyBytes() <= s.budget.Load()
}

// factsOf returns the facts as they are stored. A lazy layer's size changes, so they are not read without s.mu.
func (s *Store) factsOf(l *storedLayer) layer.Facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	facts := l.facts
	facts.Bytes -= l.filled
	return facts
}

func nudge(soon chan<- struct{}) {
	select {
	case soon <- struct{}{}:
	default:
	}
}

// arm readies pinned layers to be read.
func (s *Store) arm(layers ...*storedLayer) error {
	for _, l := range layers {
		if l.lazy == nil {
			continue
		}
		if l.lastArmed.Store(time.Now().UnixNano()); l.lazy.IsArmed() {
			continue
		}
		if err := l.lazy.Arm(); err != nil {
			s.log.Error("cannot ready a lazy layer", "layer", l.ID, "error", err)
			return err
		}
		nudge(s.disarmSoon)
	}
	return nil
}

// disarmIdle keeps the layers that were wanted last.
func (s *Store) disarmIdle() {
	isIdle := func(l *storedLayer) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return l.pins == 0
	}
	idle := slices.DeleteFunc(s.lazyLayers(), func(l *storedLayer) bool { return !isIdle(l) || !l.lazy.IsArmed() })
	slices.SortFunc(idle, func(a, b *storedLayer) int { return int(a.lastArmed.Load() - b.lastArmed.Load()) })
	for _, l := range idle[:max(0, len(idle)-maxIdleArmed)] {
		if err := l.lazy.Disarm(func() bool { return isIdle(l) }); err != nil {
			s.log.Warn("cannot put a lazy layer aside", "layer", l.ID, "error", err)
		}
	}
}

// Unwatched reports whether sandboxes of an earlier run may have read zeros from one of those layers, as
// their relay died with the node. Once those sandboxes are gone, call Recovered.
func (s *Store) Unwatched(layerIDs []string) bool {
	s.mu.Lock()
	// A layer that is missing may have been a lazy one.
	suspect := slices.ContainsFunc(layerIDs, func(id string) bool { return id != usrLayer.ID && (s.layers[id] == nil || s.layers[id].lazy != nil) })
	s.mu.Unlock()
	return suspect && s.lazy.Interrupted()
}

// Recovered ends what Unwatched reports.
func (s *Store) Recovered() error { return s.lazy.Recovered() }

func lazyAmong(all []*storedLayer) (layers []*storedLayer) {
	for _, l := range all {
		if l.lazy != nil {
			layers = append(layers, l)
		}
	}
	return layers
}

// lazyLayers returns those that the lease has, its data sets' included.
func (l *Lease) lazyLayers() []*storedLayer {
	layers := lazyAmong(l.pinned)
	for _, part := range l.parts {
		if part.Dataset {
			layers = append(layers, part.lease.lazyLayers()...)
		}
	}
	return layers
}

// IsLazy reports whether some of the lease's files are fetched as they are read.
func (l *Lease) IsLazy() bool { return l != nil && len(l.lazyLayers()) > 0 }

// Explain returns, in place of an error, why one of the lease's files could not be loaded, if that happened since began.
func (l *Lease) Explain(err error, began time.Time) error {
	if err == nil || l == nil {
		return err
	}
	for _, stored := range l.lazyLayers() {
		if cause := stored.lazy.FailureSince(began); cause != nil {
			return cause
		}
	}
	return err
}

// Stalled reports whether one of the lease's layers waits for a registry or a peer that has fallen silent.
func (l *Lease) Stalled() bool {
	return l != nil && slices.ContainsFunc(l.lazyLayers(), func(stored *storedLayer) bool { return stored.lazy.Stalled() })
}
