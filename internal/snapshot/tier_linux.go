package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/snapshot/part"
)

const (
	// spillPause keeps a busy node from surveying its snapshots all the time.
	spillPause         = 100 * time.Millisecond
	spillRetryInterval = 5 * time.Second
	parallelRecalls    = 4
)

// tiering moves the parts of cold snapshots to a registry, to keep the rest within a budget.
type tiering struct {
	shelf  *tier.Shelf
	budget int64
	soon   chan struct{}
	stop   context.CancelFunc
	work   sync.WaitGroup
}

func (s *Store) openTier(opts Options) (err error) {
	s.tier.budget, s.tier.soon, s.tier.stop = opts.BudgetBytes, make(chan struct{}, 1), func() {}
	if s.tier.budget == 0 {
		var fs unix.Statfs_t
		if err := unix.Statfs(opts.Dir, &fs); err != nil {
			return fmt.Errorf("measure the filesystem: %w", err)
		}
		s.tier.budget = int64(fs.Blocks) * fs.Frsize / 4
	}
	s.tier.shelf, err = tier.Open(filepath.Join(opts.Dir, "tier"), opts.Tier, s.log)
	return err
}

// startSpilling comes once the sandboxes of an earlier run hold their snapshots.
func (s *Store) startSpilling() {
	if !s.tier.shelf.Accepts() {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	s.tier.stop = stop
	s.tier.work.Go(func() {
		for ctx.Err() == nil {
			pause := spillPause
			if err := s.spill(ctx); err != nil && ctx.Err() == nil {
				s.log.Warn("cannot move a snapshot to the tier repository", "error", err)
				pause = spillRetryInterval
				s.spillSoon()
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
			select {
			case <-s.tier.soon:
			case <-ctx.Done():
			}
		}
	})
}

func (s *Store) stopSpilling() {
	s.tier.stop()
	s.tier.work.Wait()
}

// spillSoon takes nil.
func (s *Store) spillSoon() {
	if s != nil {
		select {
		case s.tier.soon <- struct{}{}:
		default:
		}
	}
}

// resting reports whether only its listing keeps it. It needs store.mu.
func (s *Snapshot) resting() bool { return s.listed && s.holds == 0 }

// noteRest needs store.mu. A mere look at the record is no use of the snapshot.
func (s *Snapshot) noteRest() {
	if s.resting() {
		if s.inUse {
			s.inUse, s.lastUse = false, time.Now()
		}
		s.store.spillSoon()
	}
}

// stored is a part on disk, and the resting snapshots that have it.
type stored struct {
	piece
	owners  []*Snapshot
	lastUse time.Time
}

// canLeave needs store.mu, under which only a holder could add a hold. The caller has own holds on the part.
func (p *stored) canLeave(own int64) bool {
	for _, owner := range p.owners {
		if !owner.resting() || owner.lastUse.After(p.lastUse) {
			return false
		}
	}
	return len(p.owners) > 0 && p.part.Holds() == int64(len(p.owners))+own
}

// survey returns, held, the coldest parts that must leave for the rest to fit.
func (s *Store) survey() (leaving []*stored) {
	var caches pieces
	defer func() { caches.release() }()
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []*stored
	byPart, excess := map[*part.Part]*stored{}, -s.tier.budget
	for _, snap := range s.byID {
		r := snap.Record()
		for _, piece := range slices.Concat(r.Stack, r.Dumps) {
			if piece.part.Away() {
				continue
			}
			p := byPart[piece.part]
			if p == nil {
				p = &stored{piece: piece}
				byPart[piece.part], all, excess = p, append(all, p), excess+piece.Bytes
			}
			if snap.resting() && (!r.Encrypted || s.tier.shelf.Seals()) {
				if p.owners = append(p.owners, snap); snap.lastUse.After(p.lastUse) {
					p.lastUse = snap.lastUse
				}
			}
		}
	}
	if excess <= 0 {
		return nil
	}
	for _, snap := range s.byID {
		if snap.resting() && snap.flattened != nil { // it holds parts, and can be made again
			caches, snap.flattened = append(caches, snap.flattened...), nil
			s.spillSoon()
		}
	}
	slices.SortFunc(all, func(a, b *stored) int { return a.lastUse.Compare(b.lastUse) })
	for _, p := range all {
		if excess > 0 && p.canLeave(0) {
			p.part.Hold()
			leaving, excess = append(leaving, p), excess-p.Bytes
		}
	}
	return leaving
}

func (s *Store) spill(ctx context.Context) (errs error) {
	halted := false
	for _, p := range s.survey() {
		if !halted {
			err := p.part.Spill(ctx, func(leave func()) {
				s.mu.Lock()
				defer s.mu.Unlock()
				if p.canLeave(1) {
					leave()
				}
			})
			errs, halted = errors.Join(errs, err), tier.IsOutage(err) || ctx.Err() != nil
		}
		p.part.Release()
	}
	return errs
}

// tier says where the snapshot is: in the registry if any of it is.
func (r *Record) tier() api.Tier {
	isAway := func(p piece) bool { return p.part.Away() }
	if slices.ContainsFunc(r.Stack, isAway) || slices.ContainsFunc(r.Dumps, isAway) {
		return api.TierRegistry
	}
	return api.TierDisk
}

// Recall counts as a use of a held snapshot, and returns once all of it is on disk, where it stays while it is held. It takes nil.
func (s *Snapshot) Recall(ctx context.Context) error {
	if s == nil {
		return nil
	}
	s.store.mu.Lock()
	first := !s.inUse
	s.inUse = true
	s.store.mu.Unlock()
	r := s.Record()
	if first && s.store.tier.shelf.Accepts() { // the order of leaving outlasts a restart
		_ = os.Chtimes(s.store.files.path(r.ID, listedSuffix), time.Time{}, time.Now()) // it may be unlisted
	}
	if r.tier() == api.TierDisk {
		return nil
	}
	defer s.store.spillSoon()
	ctx, stop := s.store.guardSpace(ctx)
	defer stop()
	recalls, ctx := errgroup.WithContext(ctx)
	recalls.SetLimit(parallelRecalls)
	for _, p := range slices.Concat(r.Stack, r.Dumps) {
		recalls.Go(func() error { return p.part.Recall(ctx) })
	}
	if err := recalls.Wait(); err != nil {
		return fmt.Errorf("bring snapshot %s back from the registry: %w", r.ID, typed(err))
	}
	return nil
}
