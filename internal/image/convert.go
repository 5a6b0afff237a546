//go:build linux

package image

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
	"github.com/sandlot-rl/sandlot/internal/image/seekable"
)

// lookupLimit is how long a pull waits for the lazy repository before it takes a layer whole.
const lookupLimit = 5 * time.Second

// The lazy repository has, for each layer that was converted, an image of its seekable form alone. The
// tag has the original's diff ID, so images keep their names and digests, and share what they shared.
func convertedTag(diffID string) string { return "lazy-v1-" + layerID(diffID) }

func (s *Store) openLazyRepository(text string) error {
	if text == "" {
		return nil
	}
	repository, err := name.NewRepository(text, name.WithDefaultRegistry(s.names.defaultRegistry))
	if err != nil || !repositoryPattern().MatchString(repository.RepositoryStr()) {
		return api.Errorf(api.CodeInvalidRequest, "the lazy repository %.200q must have the form registry/lower-case/path, with no tag", text)
	}
	s.lazyRepository = &repository
	return nil
}

// findConverted returns a blob with no index if there is none to be had.
func (s *Store) findConverted(ctx context.Context, diffID string) (found seekableBlob) {
	if s.lazyRepository == nil {
		return found
	}
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	repo, err := s.registry.Open(ctx, *s.lazyRepository, false)
	if err == nil {
		found, err = s.lookUpConverted(ctx, repo, diffID)
	}
	if err != nil && api.CodeOf(err) != api.CodeImageNotFound {
		s.log.Warn("cannot ask the lazy repository for a layer", "layer", diffID, "error", err)
	}
	return found
}

func (s *Store) lookUpConverted(ctx context.Context, repo *registry.Repository, diffID string) (seekableBlob, error) {
	document, err := repo.Manifest(ctx, convertedTag(diffID))
	if err != nil {
		return seekableBlob{}, err
	}
	var m manifest
	if json.Unmarshal(document, &m) != nil || len(m.Layers) != 1 || m.Layers[0].check() != nil || m.Layers[0].Size <= seekable.FooterBytes {
		return seekableBlob{}, api.Errorf(api.CodeImageNotFound, "its tag is on something else")
	}
	found := seekableBlob{Blob: fetch.Blob{Repository: s.lazyRepository.Name(), Digest: m.Layers[0].Digest, Size: m.Layers[0].Size}}
	if digest := m.Layers[0].Annotations[seekable.Annotation]; diffIDPattern().MatchString(digest) {
		found.indexDigest = digest
	}
	return found, nil
}

// Convert puts the seekable form of each of an image's layers into the lazy repository, unless it is there.
// It unpacks nothing, and leaves the image and the store as they are.
func (s *Store) Convert(ctx context.Context, name string, progress func(api.PullProgress)) (*api.Converted, error) {
	result, err := s.convert(ctx, name, progress)
	if err != nil {
		return nil, typed("convert image "+name, err)
	}
	return result, nil
}

func (s *Store) convert(ctx context.Context, name string, progress func(api.PullProgress)) (*api.Converted, error) {
	ref, err := s.names.parseUnreserved(name)
	if err != nil {
		return nil, err
	} else if s.lazyRepository == nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "the node has nowhere to put it: set --lazy-repository or SANDLOT_LAZY_REPOSITORY")
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	b, _, err := s.resolve(ctx, ref, false)
	if err != nil {
		return nil, err
	}
	target, err := s.registry.OpenToPush(ctx, *s.lazyRepository)
	if err != nil {
		return nil, err
	}
	outcomes, counted := make([]conversion, len(b.layers)), &meter{}
	err = watched(ctx, counted, progress, func() error {
		group, ctx := errgroup.WithContext(ctx)
		for i, from := range b.layers {
			if !worthLoadingLazily(from.size) || from.indexDigest != "" {
				continue
			}
			counted.total.Add(from.size)
			group.Go(func() (err error) {
				if outcomes[i], err = s.convertOnce(ctx, target, b.diffIDs[i], from, counted); err != nil {
					return fmt.Errorf("layer %d of %d: %w", i+1, len(b.layers), err)
				}
				return nil
			})
		}
		return group.Wait()
	})
	result := &api.Converted{Image: ref.short, Layers: len(b.layers)}
	for _, outcome := range outcomes {
		if outcome.made {
			result.Converted++
		}
		if outcome.whole {
			result.Unsuited++
		}
	}
	return result, err
}

// conversion is what became of one layer: whether the work was done now, and whether it must still be pulled whole.
type conversion struct{ made, whole bool }

// convertOnce shares the work with any other image that has the layer.
func (s *Store) convertOnce(ctx context.Context, target *registry.Repository, diffID string, from blob, counted *meter) (conversion, error) {
	for {
		flight, ours := s.conversions.join(diffID, func(ctx context.Context, progress *meter) (conversion, error) {
			return s.convertLayer(ctx, target, diffID, from, progress)
		})
		counted.parts.Store(&flight.progress, nil)
		outcome, err := flight.wait(ctx)
		counted.parts.Delete(&flight.progress)
		if flight.leave(); err == nil {
			counted.done.Add(from.size)
		}
		if err == nil || ours || ctx.Err() != nil {
			return conversion{outcome.made && ours, outcome.whole}, err
		}
	}
}

func (s *Store) convertLayer(ctx context.Context, target *registry.Repository, diffID string, from blob, progress *meter) (conversion, error) {
	if present, err := s.lookUpConverted(ctx, target, diffID); api.CodeOf(err) != api.CodeImageNotFound {
		return conversion{whole: present.indexDigest == ""}, err
	}
	if err := s.converting.Acquire(ctx, 1); err != nil {
		return conversion{}, err
	}
	defer s.converting.Release(1)
	packed, err := s.pushLayer(ctx, target, func(w io.Writer) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		source, err := from.openVerified(ctx)
		if err != nil {
			return err
		}
		stream := layer.NewStream(ctx, meteredReader{source, progress})
		defer stream.Close()
		if _, err := io.Copy(w, stream); err != nil {
			return err
		}
		// Every image with this diff ID will get the result.
		return checkDiffID(stream, diffID)
	})
	if err != nil {
		return conversion{}, err
	}
	_, err = putImage(ctx, target, convertedTag(diffID), Config{}, []seekable.Packed{packed})
	return conversion{made: packed.IndexDigest != "", whole: packed.IndexDigest == ""}, err
}
