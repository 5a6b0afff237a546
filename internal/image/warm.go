//go:build linux

package image

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/lazy"
)

// Warm fetches what a sandbox is likely to read of the image, or the whole of it. Unpacked layers are whole already.
func (l *Lease) Warm(ctx context.Context, whole bool) error {
	ctx, end, err := l.store.begin(ctx)
	if err == nil {
		defer end()
		err = warm(ctx, l.lazyLayers(), whole, &meter{})
	}
	if err != nil {
		return typed("image "+l.Name, err)
	}
	return nil
}

// fetchRest makes the image whole. Its progress goes on from that of the pull.
func (l *Lease) fetchRest(ctx context.Context, pulled api.PullProgress, progress func(api.PullProgress)) error {
	ctx, end, err := l.store.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	rest := &meter{}
	rest.done.Store(pulled.DoneBytes)
	rest.total.Store(pulled.TotalBytes)
	return watched(ctx, rest, progress, func() error { return warm(ctx, l.lazyLayers(), true, rest) })
}

// warm takes layers that stay pinned.
func warm(ctx context.Context, layers []*storedLayer, whole bool, progress *meter) error {
	var plans []lazy.Prefetch
	for _, l := range layers {
		plan, err := l.lazy.Plan(whole)
		if err != nil {
			return err
		}
		plans = append(plans, plan)
		progress.total.Add(plan.Bytes)
	}
	for _, plan := range plans {
		if err := plan.Run(ctx, func(bytes int64) { progress.done.Add(bytes) }); err != nil {
			return err
		}
	}
	return nil
}

// prefetchSoon fetches what is likely to be read of a pinned layer. A failure is left for a reader to meet.
func (s *Store) prefetchSoon(l *storedLayer) {
	if l.lazy == nil {
		return
	}
	ctx, end, err := s.begin(context.Background())
	if err != nil {
		return
	}
	s.pin(l.ID)
	go func() {
		defer end()
		defer s.unpin(l)
		if err := warm(ctx, []*storedLayer{l}, false, &meter{}); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot prefetch a layer's files", "layer", l.ID, "error", err)
		}
	}()
}
