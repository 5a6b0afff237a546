//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
)

// In a cluster the catalog says what a name means. The store writes its own changes there, drops what
// others have replaced or removed, and fetches the rest when it is wanted.

// Cluster is the other nodes' stores.
type Cluster interface {
	// Copy passes take what Offer returns at each node that Holds the image, until that succeeds.
	Copy(ctx context.Context, name, id string, take func(*Parcel, LayerSource) error) error
	// Keeps reports whether this node is one of those that keep an image for all. It does no I/O.
	Keeps(name string) bool
}

// ErrNoCopy is what Copy wraps if no node has the image.
var ErrNoCopy = errors.New("no node that answers has a copy")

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
	lease, err := s.pull(ctx, ref, anonymous, progress, func(rec *record) error {
		if e := s.catalog.Get(catalog.Image, rec.Name); e.Stands() && e.Digest != rec.origins[0].Digest {
			return errNameMoved
		}
		return nil
	})
	if ref.at == "" || api.CodeOf(err) != api.CodeImageNotFound {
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

// leaseCopy fetches an image that another node has made. It returns nil if the name means no such image.
func (s *Store) leaseCopy(ctx context.Context, name string) (*Lease, error) {
	for {
		e := s.catalog.Get(catalog.Image, name)
		if !e.IsMade() {
			return nil, nil
		}
		lease, err := s.copyOnce(ctx, name, e.ID, func(ctx context.Context, p *Parcel, from LayerSource) (*Lease, error) {
			return s.receive(ctx, p, from, func() error {
				if now := s.catalog.Get(catalog.Image, name); !now.IsMade() || now.ID != e.ID {
					return errNameMoved
				}
				return nil
			})
		})
		if err == nil || ctx.Err() != nil || s.catalog.Get(catalog.Image, name) == e {
			return lease, err
		}
	}
}

// copyOnce shares the transfer among all who want that image.
func (s *Store) copyOnce(ctx context.Context, name, id string, store func(context.Context, *Parcel, LayerSource) (*Lease, error)) (*Lease, error) {
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	flight, _ := s.imageWork.join("copy "+name+" "+id, func(ctx context.Context, _ *meter) (lease *Lease, err error) {
		if lease, err = s.leaseExactly(name, id); lease != nil || err != nil {
			return lease, err // a copy ended just now
		}
		err = s.cluster.Copy(ctx, name, id, func(p *Parcel, from LayerSource) (err error) {
			if p.Image == nil || p.Image.Name != name || p.Image.ID != id {
				return errNameMoved
			}
			lease, err = store(ctx, p, from)
			return err
		})
		return lease, err
	})
	defer flight.leave()
	shared, err := flight.wait(ctx)
	if err != nil {
		return nil, fmt.Errorf("copy it from another node: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease(shared.record), nil
}

// Holds reports whether Offer would find an image, which with no ID is whatever the name stands for here.
func (s *Store) Holds(name, id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	rec := s.named(name)
	return rec != nil && rec.Source != sourceStep && (id == "" || rec.ID == id) || s.formerOf(name, id) != nil
}

// Offer describes an image for another node. Its layers are not held, but count as just used.
func (s *Store) Offer(ctx context.Context, name, id string) (*Parcel, error) {
	lease, err := s.leaseExactly(name, id)
	if lease == nil && err == nil {
		lease, err = s.leaseOwn(ctx, name)
	}
	if err != nil {
		return nil, typed("image "+name, err)
	} else if lease == nil {
		return nil, typed("image "+name, errNotStored)
	}
	defer lease.Release()
	return lease.Parcel(), nil
}

// Secure gives the store a copy of an image that another node has made, unless it has one or has had to evict that.
func (s *Store) Secure(ctx context.Context, name string) error {
	s.mu.Lock()
	settled := s.named(name) != nil || s.evicted[name]
	s.mu.Unlock()
	if settled {
		return nil
	}
	lease, err := s.leaseCopy(ctx, name)
	if err != nil {
		return typed("image "+name, err)
	} else if lease != nil {
		lease.Release()
	}
	return nil
}

// isPrecious reports whether an image may be had from nowhere else. The copy of a node that is no keeper goes as a pulled image does.
func (s *Store) isPrecious(rec *record) bool {
	return rec.Source == sourceImport && (!rec.Copied || s.cluster == nil || s.cluster.Keeps(rec.Name))
}

// Knows reports whether a name, spelt as in listings, is of an image here or in the cluster.
func (s *Store) Knows(name string) bool {
	return s.Holds(name, "") || s.catalog.Get(catalog.Image, name).Stands()
}
