package snapshot

import (
	"cmp"
	"time"
)

// In a cluster one node keeps a snapshot. Others list a copy while they use it, which Find finds and Records leaves out.

// List lists a held snapshot with the name, expiry and keeper that like has. A copy that has the name gives way.
func (s *Store) List(snap *Snapshot, like *Record) error {
	s.listing.Lock()
	defer s.listing.Unlock()
	old := snap.Record()
	s.mu.Lock()
	snap.lastUse = time.Now()
	s.mu.Unlock()
	if snap.listed && old.Name == like.Name && old.ExpiresAt.Equal(like.ExpiresAt) && old.Keeper == like.Keeper {
		return nil
	}
	r := *old
	if !snap.listed { // with no name yet, so that it takes that from another in one step
		r.Name, r.ExpiresAt, r.Keeper = "", like.ExpiresAt, cmp.Or(like.Keeper, "-")
		if err := s.files.write(&r, hiddenSuffix, false); err != nil {
			return typed(err)
		}
		snap.record.Store(new(r))
		if err := s.publish(snap); err != nil {
			return typed(err)
		}
	}
	r.Name, r.ExpiresAt, r.ChosenTTL, r.Keeper = like.Name, like.ExpiresAt, like.ChosenTTL, like.Keeper
	return typed(s.rewrite(snap, &r, func(rival *Record) bool { return rival.Keeper != "" }))
}

// DropCopies unlists those that have not been used for that long.
func (s *Store) DropCopies(unused time.Duration) error {
	s.listing.Lock()
	defer s.listing.Unlock()
	return typed(s.unlist(s.matching(func(snap *Snapshot) bool {
		return snap.Record().Keeper != "" && snap.resting() && time.Since(snap.lastUse) > unused
	})))
}
