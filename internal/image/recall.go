//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

// loadAway takes a record that lacks a layer, and reports whether all have copies.
func (s *Store) loadAway(rec *record) bool {
	var bytes int64
	for _, id := range rec.LayerIDs {
		var facts layer.Facts
		if s.tier.shelf.Note(id, &facts) != nil {
			return false
		}
		bytes += facts.Bytes
	}
	s.setAway(*rec, bytes)
	return true
}

// describeAway needs s.mu.
func (s *Store) describeAway(away *awayImage) api.Image {
	image := s.describe(&away.record)
	image.Tier, image.SizeBytes = api.TierRegistry, away.bytes
	return image
}

// errMoved says that a name was removed or given to another image while its own was on the way back.
var errMoved = errors.New("the name has moved")

// checkStillAway keeps a return from undoing what came after it began. The caller holds s.disk.
func (s *Store) checkStillAway(rec *record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rec.returns != nil && s.tier.away[rec.Name] != rec.returns {
		return errMoved
	}
	return nil
}

// leaseKnown leases an image that is on disk, away or made by another node, whatever the policy says of it. It returns nil if there is none.
func (s *Store) leaseKnown(ctx context.Context, short string) (*Lease, error) {
	if lease, err := s.leaseOwn(ctx, short); lease != nil || err != nil {
		return lease, err
	}
	lease, err := s.leaseCopy(ctx, short)
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, ErrNoCopy) && s.evicted[short] {
		return nil, nil
	}
	return lease, err
}

func (s *Store) leaseOwn(ctx context.Context, short string) (*Lease, error) {
	for {
		s.mu.Lock()
		rec, away := s.images[short], s.tier.away[short]
		if away != nil {
			rec = &away.record
		}
		var lease *Lease
		if rec == nil || rec.unchecked || rec.Restricted && isAnonymous(ctx) {
			away = nil
		} else if away == nil {
			lease = s.lease(rec)
		}
		s.mu.Unlock()
		if away == nil {
			return s.armed(lease)
		}
		lease, err := s.recall(ctx, away)
		s.mu.Lock()
		moved := s.tier.away[short] != away
		s.mu.Unlock()
		if err == nil || !moved || ctx.Err() != nil {
			return lease, err
		}
	}
}

func (s *Store) recall(ctx context.Context, away *awayImage) (*Lease, error) {
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	flight, _ := s.imageWork.join(fmt.Sprintf("recall %p", away), func(ctx context.Context, progress *meter) (*Lease, error) {
		return s.assemble(progress, func(a *assembly) (*record, error) { return a.fromTier(ctx, away) })
	})
	defer flight.leave()
	shared, err := flight.wait(ctx)
	if err != nil {
		return nil, fmt.Errorf("bring it back from the registry: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease(shared.record), nil
}

func (a *assembly) fromTier(ctx context.Context, away *awayImage) (*record, error) {
	rec := away.record
	stack := make([]*storedLayer, len(rec.LayerIDs))
	for i, id := range rec.LayerIDs { // first, so that making room for the others does not cost these
		stack[i] = a.keep(a.store.pin(id))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, id := range rec.LayerIDs {
		group.Go(func() (err error) {
			stack[i], err = a.recallLayer(ctx, id)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	rec.returns = away
	a.store.setStack(&rec, stack)
	return &rec, nil
}

func (a *assembly) recallLayer(ctx context.Context, id string) (*storedLayer, error) {
	s := a.store
	if l := a.keep(s.pin(id)); l != nil {
		return l, s.arm(l)
	}
	var note copyNote
	if err := s.tier.shelf.Note(id, &note); err != nil {
		return nil, err
	}
	if len(note.Sources) > 0 {
		return a.regainLazy(ctx, id, note)
	}
	return a.ensure(id, func(dir string, reserve layer.Reserve) (layer.Facts, error) {
		note.Bytes -= bookkeepingBytes // which is added again
		return note.Facts, s.tier.shelf.Get(ctx, id, dir, func() error { return reserve(note.Bytes) })
	})
}

// regainLazy makes a lazy layer again from one of its sources.
func (a *assembly) regainLazy(ctx context.Context, id string, note copyNote) (_ *storedLayer, err error) {
	for _, source := range note.Sources {
		if err = a.addLazy(ctx, seekableBlob{source, note.IndexDigest}); err == nil {
			return a.keep(a.store.pin(id)), nil
		}
	}
	switch api.CodeOf(err) {
	case api.CodeImageNotFound, api.CodeRegistryDenied, api.CodeInvalidImage: // no fault of the caller: it was there when the image left
		err = api.Errorf(api.CodeRegistryUnavailable, "%w", err)
	}
	return nil, fmt.Errorf("its lazy base: %w", err)
}
