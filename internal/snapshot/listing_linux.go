package snapshot

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/snapshot/part"
)

// expiryRetryDelay is the pause before a deletion that failed is tried again.
const expiryRetryDelay = time.Minute

func (r *Record) expired() bool { return !r.ExpiresAt.IsZero() && !time.Now().Before(r.ExpiresAt) }

// visible needs store.mu.
func (s *Snapshot) visible() bool { return s != nil && s.listed && !s.record.Load().expired() }

// Find holds and returns the listed snapshot with that ID or name.
func (s *Store) Find(ref string) (*Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, snap := range [...]*Snapshot{s.byID[ref], s.byName[ref]} {
		if snap.visible() {
			snap.holds++
			return snap, nil
		}
	}
	return nil, errNotFound(ref)
}

func errNotFound(ref string) error {
	return api.Errorf(api.CodeSnapshotNotFound, "there is no snapshot %.64q: it was deleted, has expired or never existed", ref)
}

// TakenBy returns the listed snapshot that the call took, or nil. A crash may have kept it from
// being synced, which this makes up for.
func (s *Store) TakenBy(origin []byte) (*api.Snapshot, error) {
	s.mu.Lock()
	snap := s.byOrigin[string(origin)]
	if !snap.visible() {
		s.mu.Unlock()
		return nil, nil
	}
	snap.holds++
	s.mu.Unlock()
	defer snap.Release()
	if err := s.files.sync(); err != nil {
		return nil, typed(err)
	}
	return snap.View(), nil
}

// Records returns those of the listed snapshots but for copies, in no order. The caller must not change them.
func (s *Store) Records() (records []*Record) {
	for _, snap := range s.matching(func(snap *Snapshot) bool { return snap.visible() && snap.Record().Keeper == "" }) {
		records = append(records, snap.Record())
	}
	return records
}

// CheckName fails if a new snapshot could not have the name now.
func (s *Store) CheckName(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkName(name, nil)
}

// checkName needs s.mu.
func (s *Store) checkName(name string, claimant *Snapshot) error {
	if other := s.byName[name]; (other != nil && other != claimant && !other.Record().expired()) || s.byID[name] != nil {
		return api.Errorf(api.CodeSnapshotExists, "there is a snapshot %q already: delete it, or choose another name", name)
	}
	return nil
}

func (s *Store) claimName(name string, snap *Snapshot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.checkName(name, snap)
	if err == nil && name != "" {
		s.byName[name] = snap
	}
	return err
}

func (s *Store) dropName(name string, snap *Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[name] == snap {
		delete(s.byName, name)
	}
}

// publish lists a new snapshot, once it would survive a power cut.
func (s *Store) publish(snap *Snapshot) error {
	r := snap.Record()
	if err := s.claimName(r.Name, snap); err != nil {
		return err
	}
	err := s.sync(snap)
	if err == nil {
		err = os.Rename(s.files.path(r.ID, hiddenSuffix), s.files.path(r.ID, listedSuffix))
	}
	if err == nil {
		if err = s.files.sync(); err != nil {
			err = errors.Join(err, s.files.hide(r.ID))
		}
	}
	if err != nil {
		s.dropName(r.Name, snap)
		return err
	}
	s.list(snap)
	return nil
}

// sync comes before the rename that lists a snapshot, so a listed one is whole.
func (s *Store) sync(snap *Snapshot) error {
	var parts []*part.Part
	for _, p := range slices.Concat(snap.layers, snap.dumps) {
		parts = append(parts, p.part)
	}
	var syncs errgroup.Group
	syncs.Go(func() error { return part.Sync(parts...) })
	syncs.Go(func() error { return durable.Sync(s.files.path(snap.ID(), hiddenSuffix)) })
	return syncs.Wait()
}

// list makes a snapshot known as its record says. It may be repeated.
func (s *Store) list(snap *Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := snap.Record()
	if snap.listed = true; r.Name != "" && !r.expired() {
		s.byName[r.Name] = snap
	}
	if len(r.Origin) > 0 {
		s.byOrigin[string(r.Origin)] = snap
	}
	if snap.expiry != nil {
		snap.expiry.Stop()
	}
	if !r.ExpiresAt.IsZero() {
		snap.expiry = time.AfterFunc(time.Until(r.ExpiresAt), func() { s.expire(snap) })
	}
}

func (s *Store) expire(snap *Snapshot) {
	s.listing.Lock()
	defer s.listing.Unlock()
	if s.closed || !snap.listed || snap.Record().ExpiresAt.IsZero() {
		return
	}
	wait := time.Until(snap.Record().ExpiresAt)
	if wait <= 0 {
		err := s.unlist([]*Snapshot{snap})
		if err == nil {
			return
		}
		s.log.Warn("could not delete an expired snapshot", "snapshot", snap.ID(), "error", err)
		wait = expiryRetryDelay
	}
	snap.expiry.Reset(wait)
}

// Update has change rewrite a listed snapshot's name or expiry. With replace, another that has the name is deleted.
func (s *Store) Update(ref string, replace bool, change func(*Record)) (*api.Snapshot, error) {
	s.listing.Lock()
	defer s.listing.Unlock()
	snap, err := s.Find(ref)
	if err != nil {
		return nil, err
	}
	defer snap.Release()
	r := *snap.Record()
	change(&r)
	if err := s.rewrite(snap, &r, func(*Record) bool { return replace }); err != nil {
		return nil, typed(err)
	}
	return snap.View(), nil
}

// rewrite deletes another that has the name, if that yields. It needs s.listing.
func (s *Store) rewrite(snap *Snapshot, r *Record, yields func(*Record) bool) (err error) {
	rivals := s.matching(func(other *Snapshot) bool {
		return other != snap && other.listed && s.byName[r.Name] == other && yields(other.Record())
	})
	if len(rivals) > 0 {
		r.Replaced = rivals[0].ID()
	} else if err := s.claimName(r.Name, snap); err != nil {
		return err
	}
	old, unused := snap.Record(), r.Name
	if err = s.files.write(r, listedSuffix, true); err == nil {
		snap.record.Store(r)
		s.list(snap)
		unused, err = old.Name, s.files.sync()
	}
	if r.Name != old.Name {
		s.dropName(unused, snap)
	}
	if err == nil {
		err = s.unlist(rivals)
	}
	return err
}

// finishReplacements deletes each snapshot that has lost its name to another, and is listed still.
func (s *Store) finishReplacements() error {
	s.listing.Lock()
	defer s.listing.Unlock()
	var losers []*Snapshot
	for _, snap := range s.matching((*Snapshot).visible) {
		r := snap.Record()
		if loser := s.byID[r.Replaced]; loser.visible() && loser.Record().Name == r.Name {
			s.list(snap)
			losers = append(losers, loser)
		}
	}
	return s.unlist(losers)
}

// Delete unlists the snapshots that match. Their disk is freed in the background, once nothing holds them.
func (s *Store) Delete(matches func(*Record) bool) error {
	s.listing.Lock()
	defer s.listing.Unlock()
	return typed(s.unlist(s.matching(func(snap *Snapshot) bool { return snap.listed && matches(snap.Record()) })))
}

// Wait returns once the disk of what has been deleted, and is not held, is free.
func (s *Store) Wait() { s.parts.Wait() }

// unlist needs s.listing.
func (s *Store) unlist(snaps []*Snapshot) (errs error) {
	for _, snap := range snaps {
		r := snap.Record()
		if err := s.files.hide(r.ID); err != nil {
			errs = errors.Join(errs, err)
			continue
		}
		s.dropName(r.Name, snap)
		s.mu.Lock()
		snap.holds++
		if snap.listed = false; snap.expiry != nil {
			snap.expiry.Stop()
		}
		if s.byOrigin[string(r.Origin)] == snap {
			delete(s.byOrigin, string(r.Origin))
		}
		s.mu.Unlock()
		defer snap.Release() // after the sync: a power cut must not bring back a record without its parts
	}
	if len(snaps) == 0 {
		return nil
	}
	return errors.Join(errs, s.files.sync())
}
