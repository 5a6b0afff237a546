//go:build linux

package image

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandlot-rl/sandlot/internal/catalog"
)

// Version is what a name stood for at some time.
type Version struct {
	ID string `json:"id"`
	// Digest is that of a pulled image's manifest. Its ID also depends on which layers a node loads lazily.
	Digest string `json:"digest,omitempty"`
}

// Is reports whether both are the same image.
func (v Version) Is(other Version) bool {
	return v.Digest == other.Digest && (v.Digest != "" || v.ID == other.ID)
}

// versionOf needs s.mu.
func (s *Store) versionOf(rec *record) Version {
	v := Version{ID: rec.ID}
	if d := s.trust.dossiers[rec.ID]; rec.Source == sourceRegistry && d != nil && len(d.Origins[rec.Name]) > 0 {
		v.Digest = d.Origins[rec.Name][0].Digest
	}
	return v
}

// Version is that of a lease from Acquire.
func (l *Lease) Version() Version {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	return l.store.versionOf(l.record)
}

// Versions is what names mean to one job, whatever becomes of them. It should Retain each that it returns.
type Versions interface {
	// Settle returns the version that a name has. If it has none it takes the offer, which may be the zero one.
	Settle(ctx context.Context, name string, offer Version) (Version, error)
}

type versionsKey struct{}

// WithVersions holds Acquire, and so Add, to those versions.
func WithVersions(ctx context.Context, versions Versions) context.Context {
	return context.WithValue(ctx, versionsKey{}, versions)
}

func (s *Store) acquireSettled(ctx context.Context, name string, versions Versions) (*Lease, error) {
	ref, err := s.names.parse(name)
	if err != nil || ref.byDigest() || ref.short == hostName {
		return s.acquire(ctx, name)
	}
	v, err := versions.Settle(ctx, ref.short, Version{})
	if err != nil {
		return nil, err
	} else if v.ID != "" {
		return s.acquireVersion(ctx, ref, v)
	}
	lease, err := s.acquire(ctx, name)
	if err != nil {
		return nil, err
	}
	if v, err = versions.Settle(ctx, ref.short, lease.Version()); err == nil && v.Is(lease.Version()) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.images[ref.short] != lease.record { // before the version was retained
			s.retire(lease.record)
		}
		return lease, nil
	}
	if lease.Release(); err != nil {
		return nil, err
	}
	return s.acquireVersion(ctx, ref, v)
}

func (s *Store) acquireVersion(ctx context.Context, ref reference, v Version) (*Lease, error) {
	e := s.catalog.Get(catalog.Image, ref.short)
	s.mu.Lock()
	rec := s.named(ref.short)
	current := rec != nil && s.versionOf(rec).Is(v) || e.Stands() && v.Is(Version{e.ID, e.Digest})
	s.mu.Unlock()
	if isNew := rec == nil && e.Stamp == 0 && v.Digest != ""; current || isNew {
		if isNew { // so the tag may as well mean here what it does on another node
			ref.at = v.Digest
		}
		lease, err := s.acquireParsed(ctx, ref)
		if err != nil || lease.Version().Is(v) {
			return lease, err
		}
		lease.Release()
	}
	acquire := s.acquireFormer
	if v.Digest != "" {
		acquire = s.acquireDigest
	}
	lease, err := acquire(ctx, ref, v)
	if err != nil {
		return nil, fmt.Errorf("the job's version, %.19s: %w", cmp.Or(v.Digest, v.ID), err)
	}
	return lease, nil
}

// acquireDigest stores an image under its digest, and leases it under its tag.
func (s *Store) acquireDigest(ctx context.Context, ref reference, v Version) (*Lease, error) {
	if err := s.checkPull(ref); err != nil {
		return nil, err
	}
	lease, err := s.acquire(ctx, ref.Context().Digest(v.Digest).String())
	if err != nil {
		return nil, err
	}
	if d := s.dossierOf(lease.ID); d.Origins[ref.short] == nil { // by which the policy judges a lease
		tagged := record{Name: ref.short, ID: lease.ID, LayerIDs: d.LayerIDs}
		err = s.changeDossier(lease.ID, func(now *dossier) (*dossier, error) { return now.with(&tagged, d.Origins[lease.Name]), nil })
	}
	if lease.Name = ref.short; err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

// former is an import that a job would still want if it lost its name. It is guarded by Store.mu.
type former struct {
	retains int
	record  *record // once it has: with its layers pinned, and on no disk
}

type formerKey struct{ name, id string }

// Retain keeps an import for Versions if its name moves or goes, until release is called or the store is closed.
func (s *Store) Retain(name string, v Version) (release func()) {
	if v.Digest != "" {
		return func() {} // its registry has it
	}
	key, done := formerKey{name, v.ID}, s.retainDossier(v.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	f := cmp.Or(s.formers[key], new(former))
	s.formers[key] = f
	f.retains++
	return func() {
		done()
		s.mu.Lock()
		defer s.mu.Unlock()
		if f.retains--; f.retains > 0 {
			return
		}
		if delete(s.formers, key); f.record != nil {
			s.dropPins(f.record.stack)
		}
	}
}

// retire comes before a record loses its name. It needs s.mu.
func (s *Store) retire(rec *record) {
	if f := s.formers[formerKey{rec.Name, rec.ID}]; f != nil && f.record == nil {
		f.record = rec
		for _, l := range rec.stack {
			s.addPin(l)
		}
	}
}

// formerOf needs s.mu.
func (s *Store) formerOf(name, id string) *record {
	if f := s.formers[formerKey{name, id}]; f != nil {
		return f.record
	}
	return nil
}

// leaseExactly returns nil unless the image is on disk, with that name or retired from it.
func (s *Store) leaseExactly(name, id string) (*Lease, error) {
	var lease *Lease
	s.mu.Lock()
	if rec := s.images[name]; rec != nil && rec.ID == id {
		lease = s.lease(rec)
	} else if rec := s.formerOf(name, id); rec != nil {
		lease = s.lease(rec)
	}
	s.mu.Unlock()
	return s.armed(lease)
}

func (s *Store) acquireFormer(ctx context.Context, ref reference, v Version) (*Lease, error) {
	return s.copyOnce(ctx, ref.short, v.ID, func(ctx context.Context, p *Parcel, from LayerSource) (*Lease, error) {
		held, err := s.receiveLayers(ctx, p, from)
		if err != nil {
			return nil, err
		}
		defer held.Release()
		rec := *p.Image
		if err := s.stackFrom(&rec, held.pinned); err != nil {
			return nil, err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.retire(&rec)
		return s.lease(&rec), nil
	})
}
