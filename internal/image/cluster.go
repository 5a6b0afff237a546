//go:build linux

package image

import (
	"context"
	"errors"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
)

// In a cluster the catalog says what a name means. The store writes its own changes there, drops what
// others have replaced or removed, and fetches the rest when it is wanted.

var errNameMoved = api.Errorf(api.CodeUnavailable, "its name was removed or given to another image meanwhile")

// named returns what a name stands for here, on disk or away, or nil. It needs s.mu.
func (s *Store) named(name string) *record {
	if away := s.tier.away[name]; away != nil {
		return &away.record
	}
	return s.images[name]
}

// entryOf needs s.mu.
func (s *Store) entryOf(rec *record) catalog.Entry {
	v := s.versionOf(rec)
	return catalog.Entry{Key: catalog.Key{Kind: catalog.Image, Name: rec.Name}, ID: v.ID, Digest: v.Digest}
}

// isCurrent reports whether the catalog lets a record have its name. It needs s.mu.
func (s *Store) isCurrent(rec *record) bool {
	e := s.catalog.Get(catalog.Image, rec.Name)
	if e.Gone {
		return rec.Source == sourceRegistry && rec.AddedAt.After(time.Unix(0, e.Stamp))
	}
	return !e.Stands() || s.versionOf(rec).Is(Version{e.ID, e.Digest})
}

// Obey follows changes to the catalog, but fetches nothing. Sandboxes keep the layers of an image that it drops.
func (s *Store) Obey(changes []catalog.Entry) error {
	_, end, err := s.begin(context.Background())
	if err != nil {
		return err
	}
	defer end()
	s.disk.Lock()
	defer s.disk.Unlock()
	pins := map[string]bool{}
	for _, e := range changes {
		switch e.Kind {
		case catalog.Image:
			err = errors.Join(err, s.dropIfStale(e.Name))
		case catalog.Pin:
			pins[e.Name] = s.catalog.Get(catalog.Pin, e.Name).Stands()
		case catalog.Task, catalog.TaskUse:
		}
	}
	return errors.Join(err, s.writePins(pins))
}

// dropIfStale syncs nothing, as a start obeys the catalog again. The caller holds s.disk.
func (s *Store) dropIfStale(name string) error {
	s.mu.Lock()
	rec := s.named(name)
	stale := rec != nil && !s.isCurrent(rec) || s.evicted[name] && !s.catalog.Get(catalog.Image, name).IsMade()
	if stale {
		delete(s.evicted, name)
		delete(s.tier.away, name)
		if rec := s.images[name]; rec != nil {
			s.retire(rec)
			s.uninstall(rec)
		}
	}
	s.mu.Unlock()
	if !stale {
		return nil
	}
	s.log.Info("dropping an image that the cluster has replaced or removed", "image", name)
	s.tendTierSoon()
	file := s.dir.recordFile(name)
	return errors.Join(removeIfPresent(file+evictedSuffix), removeIfPresent(file))
}

// ShareOwn gives the cluster the imports and pins that it knows nothing of, as from before the node joined.
func (s *Store) ShareOwn() error {
	s.disk.Lock()
	defer s.disk.Unlock()
	var entries []catalog.Entry
	for _, image := range s.List() {
		if e := s.catalog.Get(catalog.Image, image.Name); e.Stamp == 0 && image.Source == sourceImport {
			e.ID = image.ID
			entries = append(entries, e)
		}
		if e := s.catalog.Get(catalog.Pin, image.Name); e.Stamp == 0 && image.Pinned {
			entries = append(entries, e)
		}
	}
	return s.catalog.Set(entries...)
}

// Share has a pulled tag mean on every node what it means in a lease, unless it has moved on here.
func (l *Lease) Share() error {
	s, rec := l.store, l.record
	if rec == nil || rec.Source != sourceRegistry || !s.catalog.IsShared() {
		return nil
	}
	s.disk.Lock()
	defer s.disk.Unlock()
	s.mu.Lock()
	e, installed := s.entryOf(rec), s.images[rec.Name] == rec
	s.mu.Unlock()
	if old := s.catalog.Get(catalog.Image, rec.Name); !installed || e.Digest == "" || old.Stands() && old.Digest == e.Digest {
		return nil
	}
	return s.catalog.Set(e)
}

// shareImport comes with its commit. The caller holds s.disk.
func (s *Store) shareImport(rec *record) error {
	if rec.Source != sourceImport || rec.Copied || rec.returns != nil {
		return nil
	}
	return s.catalog.Set(catalog.Entry{Key: catalog.Key{Kind: catalog.Image, Name: rec.Name}, ID: rec.ID})
}

// located gives a tag the digest that the cluster has for it, if any.
func (s *Store) located(ref reference) reference {
	if e := s.catalog.Get(catalog.Image, ref.short); e.Stands() {
		ref.at = e.Digest
	}
	return ref
}

// pullMissing is a pull that nobody asked for by name, so it changes no name's meaning while a registry can serve that.
func (s *Store) pullMissing(ctx context.Context, ref reference, anonymous bool, progress *meter) (*Lease, error) {
	lease, err := s.pullOrCopy(ctx, ref, anonymous, progress, func(rec *record) error {
		if e := s.catalog.Get(catalog.Image, rec.Name); e.Stands() && e.Digest != rec.origins[0].Digest {
			return errNameMoved
		}
		return nil
	})
	if !s.catalog.Get(catalog.Image, ref.short).Stands() || ref.at == "" || api.CodeOf(err) != api.CodeImageNotFound {
		return lease, err
	}
	ref.at = ""
	if lease, err = s.pull(ctx, ref, anonymous, progress, nil); err == nil {
		if err = lease.Share(); err != nil {
			lease.Release()
		}
	}
	return lease, err
}

// Knows reports whether a name, spelt as in listings, is of an image here or in the cluster.
func (s *Store) Knows(name string) bool {
	return s.Holds(name, Version{}) || s.catalog.Get(catalog.Image, name).Stands()
}
