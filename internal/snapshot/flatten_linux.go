package snapshot

import (
	"context"
	"slices"

	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// A snapshot has the layers that its sandbox started from, then those of that sandbox's own snapshots.
// Each run is flattened by itself, so that all the forks of one snapshot share the work.
const (
	maxInherited = 16
	maxOwn       = 8
	// maxStack is what overlayfs takes, less the platform's layers.
	maxStack = 498
)

// stack returns, held, the layers of the snapshot that next describes, and flattens next's own.
func (c *Chain) stack(ctx context.Context, next *Chain) (pieces, error) {
	room := maxStack - len(c.image.Layers)
	var inherited pieces
	var err error
	if c.base != nil {
		if inherited, err = c.base.within(ctx, min(maxInherited, room*2/3)); err != nil {
			return nil, err
		}
	}
	if limit := min(maxOwn, room/3); len(next.saved) > limit {
		var r reader
		defer r.close()
		fewer, err := c.store.flatten(ctx, &r, c.store.stackDirs(&r, c.image, c.base), next.saved, limit/2)
		if err != nil {
			return nil, err
		}
		next.saved.release()
		next.saved = fewer
	}
	return slices.Concat(inherited, next.saved).hold(), nil
}

// within returns at most limit layers that show what the snapshot's do. They last as long as it does.
func (s *Snapshot) within(ctx context.Context, limit int) (_ pieces, err error) {
	if len(s.layers) <= limit {
		return s.layers, nil
	}
	s.flattening.Lock()
	defer s.flattening.Unlock()
	if s.flattened == nil {
		var r reader
		defer r.close()
		s.flattened, err = s.store.flatten(ctx, &r, s.store.stackDirs(&r, s.image, nil), s.layers, limit/2)
	}
	return s.flattened, err
}

// flatten returns, held, at most target layers that show over lower what those do.
func (s *Store) flatten(ctx context.Context, r *reader, lower []string, layers pieces, target int) (pieces, error) {
	// A layer is copied again only once those above it have grown to half its size, so a large one rests.
	kept := target - 1
	for kept > 0 && layers[kept-1].Bytes <= 2*layers[kept:].bytes() {
		kept--
	}
	dirs := r.dirs(layers)
	if r.err != nil {
		return nil, r.err
	}
	draft, err := s.parts.Begin(roomFor(layers[kept:].bytes()))
	if err != nil {
		return nil, err
	}
	defer draft.Abort()
	stats, err := delta.Flatten(ctx, draft.Dir(), slices.Concat(lower, dirs[:kept]), dirs[kept:])
	var top pieces
	if err == nil {
		err = top.commit(draft, piece{Bytes: stats.DiskBytes, HasLinks: stats.HasLinks})
	}
	if err != nil {
		return nil, err
	}
	return append(layers[:kept].hold(), top...), nil
}
