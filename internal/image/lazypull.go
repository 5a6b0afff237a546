//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/image/lazy"
	"github.com/sandlot-rl/sandlot/internal/image/seekable"
)

// seekableBlob is a layer that can be read in parts.
type seekableBlob struct {
	fetch.Blob
	indexDigest string
}

// digest names the lazy layer. It is not the diff ID: nothing checks that the index describes that tar, so
// a manifest could otherwise put its own files into other images.
func (b seekableBlob) digest() string {
	return digestOf(fmt.Appendf(nil, "lazy %s %d %s", b.Digest, b.Size, b.indexDigest))
}

// worthLoadingLazily is false of a blob that one request fetches whole.
func worthLoadingLazily(size int64) bool { return size > fetch.BlockBytes }

// takeLazily adds the layers of b that the store lacks and can load lazily, and has b name them.
// The rest, those whose index is of no use included, are left to be pulled whole.
func (a *assembly) takeLazily(ctx context.Context, b *blueprint, mayConvert bool) (converted bool, _ error) {
	s := a.store
	if s.noLazy {
		return false, nil
	}
	digests := slices.Clone(b.diffIDs)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(2 * parallelLayers)
	for i, from := range b.layers {
		if !worthLoadingLazily(from.size) || a.keep(s.pin(layerID(digests[i]))) != nil {
			continue
		}
		group.Go(func() error {
			source := seekableBlob{from.source, from.indexDigest}
			if !isSeekable(from) {
				if !mayConvert {
					return nil
				}
				if source = s.findConverted(groupCtx, digests[i]); source.indexDigest == "" {
					return nil
				}
			}
			switch err := a.addLazy(groupCtx, source); {
			case err == nil:
				digests[i] = source.digest()
			case groupCtx.Err() != nil, api.CodeOf(err) == api.CodeNodeDiskFull:
				return fmt.Errorf("layer %d of %d: %w", i+1, len(digests), err)
			default:
				s.log.Warn("pulling a layer whole, as it cannot be loaded lazily", "layer", from.digest, "error", err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return false, err
	}
	for i, from := range b.layers {
		converted = converted || digests[i] != b.diffIDs[i] && !isSeekable(from)
	}
	if !slices.Equal(digests, b.diffIDs) {
		b.diffIDs, b.id = digests, digestOf(fmt.Append(nil, b.id, digests))
	}
	return converted, nil
}

func isSeekable(b blob) bool { return diffIDPattern().MatchString(b.indexDigest) }

func (a *assembly) addLazy(ctx context.Context, source seekableBlob) error {
	s, id := a.store, layerID(source.digest())
	if err := s.lazy.Supported(); err != nil {
		return err
	}
	for {
		flight, ours := s.layerFetch.join(source.digest(), func(ctx context.Context, _ *meter) (*storedLayer, error) {
			if l := s.pin(id); l != nil {
				return l, nil
			}
			return s.makeLazy(ctx, source)
		})
		l, err := flight.wait(ctx)
		if err == nil {
			if a.keep(s.pin(id)); l.lazy != nil {
				err = errors.Join(l.lazy.AddSource(source.Blob), s.arm(l))
			}
		}
		if flight.leave() {
			<-flight.done
		}
		if err == nil || ours || ctx.Err() != nil { // another image's registry may be down, and ours be fine
			return err
		}
	}
}

// makeLazy returns the layer pinned, and begins to fetch what is likely to be read of it.
func (s *Store) makeLazy(ctx context.Context, source seekableBlob) (*storedLayer, error) {
	id := layerID(source.digest())
	index, err := s.readIndex(ctx, source)
	if err != nil {
		return nil, err
	}
	if s.lazy.Reads(id) == nil {
		if record := s.fetcher.Reads(ctx, source.digest(), lazy.MaxRecordBytes); record != nil {
			s.lazy.SetReads(id, record)
		}
	}
	l, err := s.stageLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
		root, indexBytes, err := lazy.Draft(dir, index, source.Blob)
		if err = errors.Join(err, reserve(indexBytes)); err != nil {
			return "", layer.Facts{}, err
		}
		facts, err := layer.Hollow(ctx, root, index.Headers, reserve)
		facts.Bytes, facts.IndexDigest = facts.Bytes+indexBytes, source.indexDigest
		return source.digest(), facts, err
	}, func(dir string, l *storedLayer) (err error) {
		if l.lazy, err = s.lazy.Adopt(dir, id, s.grower(l)); err != nil && l.lazy != nil {
			err = errors.Join(err, os.RemoveAll(l.lazy.Retire()))
		}
		return err
	})
	if err == nil {
		s.prefetchSoon(l)
	}
	return l, err
}

func (s *Store) readIndex(ctx context.Context, source seekableBlob) (*seekable.Index, error) {
	var offset int64
	err := s.fetcher.Read(ctx, source.Blob, source.Size-seekable.FooterBytes, source.Size, func(footer []byte) (err error) {
		offset, err = seekable.IndexOffset(footer, source.Size)
		return err
	})
	if err != nil {
		return nil, err
	}
	var document []byte
	if err := s.fetcher.Read(ctx, source.Blob, offset, source.Size, func(tail []byte) (err error) {
		document, err = seekable.Unwrap(tail, source.indexDigest)
		return err
	}); err != nil {
		return nil, err
	}
	return seekable.Parse(document, source.Size)
}
