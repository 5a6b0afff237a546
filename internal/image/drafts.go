//go:build linux

package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

// A draft is a stack that only its lease keeps. It counts towards the budget, and no restart finds it.

// Extend returns a draft of base's layers and one more, whose tar is as for Derive. Base may be nil.
func (s *Store) Extend(ctx context.Context, base *Lease, writeTar func(io.Writer) error) (*Lease, error) {
	return s.draft(ctx, "store its files", base, func(ctx context.Context) (*storedLayer, error) { return s.unpackWritten(ctx, writeTar) })
}

// DraftTar returns a draft of an uploaded tar, compressed or not. No bytes at all are an empty one.
// When it fails, it may return while a read of r is pending.
func (s *Store) DraftTar(ctx context.Context, r io.Reader, mostBytes int64) (*Lease, error) {
	return s.draft(ctx, "unpack it", nil, func(ctx context.Context) (*storedLayer, error) {
		stream := layer.NewStream(ctx, upload{r})
		defer stream.Close()
		return s.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
			_, nothing := stream.Peek()
			facts, err := layer.Unpack(ctx, dir, stream, atMost(mostBytes, reserve))
			if err != nil {
				return "", facts, err
			}
			if nothing == nil && stream.Exhausted() {
				return "", facts, invalid("the tar is cut short: it has no end marker")
			}
			digest, err := stream.Finish()
			return digest, facts, err
		})
	})
}

// DraftFile returns a draft of one file, with that file's path and digest.
func (s *Store) DraftFile(ctx context.Context, r io.Reader, mostBytes int64) (_ *Lease, path, digest string, _ error) {
	const name = "file"
	lease, err := s.draft(ctx, "store it", nil, func(context.Context) (*storedLayer, error) {
		return s.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
			file, err := os.Create(filepath.Join(dir, name))
			if err != nil {
				return "", layer.Facts{}, err
			}
			hash := sha256.New()
			size, err := io.Copy(io.MultiWriter(reserving(atMost(mostBytes, reserve)), file, hash), r)
			digest = fmt.Sprintf("sha256:%x", hash.Sum(nil))
			// Not its own digest, which would name the layer of a tar with those bytes.
			return digestOf([]byte(name + digest)), layer.Facts{Bytes: size}, errors.Join(err, file.Close())
		})
	})
	if err != nil {
		return nil, "", "", err
	}
	return lease, filepath.Join(lease.Layers[0].Dir, name), digest, nil
}

type reserving layer.Reserve

func (r reserving) Write(p []byte) (int, error) { return len(p), r(int64(len(p))) }

func atMost(limit int64, reserve layer.Reserve) layer.Reserve {
	var total int64
	return func(bytes int64) error {
		if total += bytes; total > limit {
			return api.Errorf(api.CodeTooLarge, "it takes more than %s", humanize.IBytes(uint64(limit)))
		}
		return reserve(bytes)
	}
}

func (s *Store) draft(ctx context.Context, doing string, base *Lease, add func(context.Context) (*storedLayer, error)) (*Lease, error) {
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, typed(doing, err)
	}
	defer end()
	top, err := add(ctx)
	if top != nil {
		defer s.unpin(top)
	}
	if err != nil {
		return nil, typed(doing, err)
	}
	if links := top.facts.LowerLinks; len(links) > 0 {
		return nil, typed(doing, invalid("the hard link %.200q leads to no file of its tar", links[0].Path))
	}
	rec, stack := &record{}, []*storedLayer{top}
	if base != nil {
		if rec.OnHost, stack = base.onHost(), base.pinned; top.facts.Bytes > 0 {
			stack = append(slices.DeleteFunc(slices.Clone(stack), func(l *storedLayer) bool { return l == top }), top)
		}
	}
	if s.setStack(rec, stack); len(rec.layers) > maxLayers {
		return nil, api.Errorf(api.CodeTooLarge, "the image would have more than %d layers", maxLayers)
	}
	rec.ID = digestOf([]byte("draft " + strings.Join(rec.LayerIDs, " ")))
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease(rec), nil
}
