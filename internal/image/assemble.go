//go:build linux

package image

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

const parallelLayers = 4

// assembly is one image on its way into the store. It pins the layers that it has so far.
type assembly struct {
	store    *Store
	progress *meter

	mu     sync.Mutex
	pinned []*storedLayer
}

// assemble commits the image that build returns, and evicts others to make up for it.
// If it fails, the layers that only it wanted are deleted.
func (s *Store) assemble(progress *meter, build func(*assembly) (*record, error)) (lease *Lease, err error) {
	a := &assembly{store: s, progress: progress}
	rec, err := build(a)
	if err == nil {
		lease, err = s.commit(rec)
	}
	s.unpin(a.pinned...)
	if err == nil {
		s.evict()
	} else if len(a.pinned) > 0 {
		s.sweep()
	}
	return lease, err
}

// keep takes over a pin, if l is not nil.
func (a *assembly) keep(l *storedLayer) *storedLayer {
	if l != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.pinned = append(a.pinned, l)
	}
	return l
}

// ensure makes a layer unless the store has it.
func (a *assembly) ensure(digest string, write func(dir string, reserve layer.Reserve) (layer.Facts, error)) (*storedLayer, error) {
	if l := a.keep(a.store.pin(layerID(digest))); l != nil {
		return l, nil
	}
	l, err := a.store.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
		facts, err := write(dir, reserve)
		return digest, facts, err
	})
	return a.keep(l), err
}

// fromBlueprint fetches the layers that the store lacks, and stacks them.
func (a *assembly) fromBlueprint(ctx context.Context, name, source string, b *blueprint) (*record, error) {
	missing := map[string]blob{}
	var order []string
	for i, diffID := range b.diffIDs {
		// Pinning them first keeps the fetches from evicting them.
		if _, listed := missing[diffID]; !listed && a.keep(a.store.pin(layerID(diffID))) == nil {
			missing[diffID], order = b.layers[i], append(order, diffID)
			a.progress.total.Add(b.layers[i].size)
		}
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for _, diffID := range order {
		group.Go(func() error {
			if err := a.fetch(groupCtx, diffID, missing[diffID]); err != nil {
				return fmt.Errorf("layer %d of %d: %w", slices.Index(b.diffIDs, diffID)+1, len(b.diffIDs), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return a.stack(ctx, name, source, b)
}

func (a *assembly) fetch(ctx context.Context, diffID string, from blob) error {
	return a.share(ctx, diffID, from.size, func(ctx context.Context, progress *meter) (*storedLayer, error) {
		return a.store.unpackShared(ctx, diffID, from, progress)
	})
}

// share has a layer made once for all the images that want it.
func (a *assembly) share(ctx context.Context, diffID string, size int64, add func(context.Context, *meter) (*storedLayer, error)) error {
	s := a.store
	for ctx.Err() == nil {
		flight, ours := s.layerFetch.join(diffID, func(ctx context.Context, progress *meter) (*storedLayer, error) {
			if l := s.pin(layerID(diffID)); l != nil {
				return l, nil
			}
			return add(ctx, progress)
		})
		a.progress.parts.Store(&flight.progress, nil)
		l, err := flight.wait(ctx)
		a.progress.parts.Delete(&flight.progress)
		if err == nil {
			a.keep(s.pin(l.ID))
			a.progress.done.Add(size)
		}
		if flight.leave() {
			<-flight.done // so that a failed image has left nothing when it returns
		}
		// Another image's copy may be corrupt, or its registry down, and ours be fine.
		if err == nil || ours {
			return err
		}
	}
	return context.Cause(ctx)
}

func (s *Store) unpackBlob(ctx context.Context, diffID string, from blob, progress *meter) (*storedLayer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if from.digest == diffID {
		from.digest = "" // not compressed: the check below is the same
	}
	source, err := from.openVerified(ctx)
	if err != nil {
		return nil, err
	}
	stream := layer.NewStream(ctx, meteredReader{source, progress})
	defer stream.Close()
	return s.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
		facts, err := layer.Unpack(ctx, dir, stream, reserve)
		if err != nil {
			return "", facts, err
		}
		return diffID, facts, checkDiffID(stream, diffID)
	})
}

func checkDiffID(stream *layer.Stream, diffID string) error {
	actual, err := stream.Finish()
	if err == nil && actual != diffID {
		err = invalid("its tar has the digest %s where the image's configuration says %s", actual, diffID)
	}
	return err
}

// stack orders an image's layers, all pinned already, for overlayfs.
func (a *assembly) stack(ctx context.Context, name, source string, b *blueprint) (*record, error) {
	var stack []*storedLayer
	// Overlayfs refuses a directory twice. The upper use hides all that the lower one did.
	push := func(l *storedLayer) {
		stack = append(slices.DeleteFunc(stack, func(lower *storedLayer) bool { return lower == l }), l)
	}
	for i, diffID := range b.diffIDs {
		l := a.keep(a.store.pin(layerID(diffID)))
		if err := a.store.arm(l); err != nil {
			return nil, err
		}
		began := time.Now()
		patch, err := a.patchFor(ctx, stack, l)
		if err != nil {
			return nil, fmt.Errorf("layer %d of %d: %w", i+1, len(b.diffIDs), ExplainRead(err, began, &Lease{pinned: append(stack, l)}))
		}
		if l.facts.HidesLower {
			stack = nil
		}
		if push(l); patch != nil {
			push(patch)
		}
	}
	if len(stack) > maxLayers {
		return nil, api.Errorf(api.CodeTooLarge, "with its patch layers it has %d layers, and the most is %d", len(stack), maxLayers)
	}
	if len(stack) == 0 { // overlayfs needs one
		emptyTar := make([]byte, 1024)
		empty, err := a.ensure(digestOf(emptyTar), func(dir string, reserve layer.Reserve) (layer.Facts, error) {
			return layer.Unpack(ctx, dir, bytes.NewReader(emptyTar), reserve)
		})
		if err != nil {
			return nil, err
		}
		push(empty)
	}
	rec := &record{Name: name, ID: b.id, Source: source, Config: b.config, LayerCount: len(b.diffIDs)}
	a.store.setStack(rec, stack)
	return rec, context.Cause(ctx)
}

// patchFor returns nil if l is complete on top of lower.
func (a *assembly) patchFor(ctx context.Context, lower []*storedLayer, l *storedLayer) (*storedLayer, error) {
	dirs := make([]string, len(lower))
	for i, below := range lower {
		dirs[i] = below.Dir
	}
	patch, err := layer.PlanPatch(ctx, dirs, l.Dir, a.store.factsOf(l))
	if err != nil || patch == nil {
		return nil, err
	}
	return a.ensure(patch.Digest(), func(dir string, reserve layer.Reserve) (layer.Facts, error) {
		return patch.Write(ctx, dir, reserve)
	})
}
