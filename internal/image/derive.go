//go:build linux

package image

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

// Derive stores, as an import, an image with base's layers and one more. The tar must have an entry
// for each of its directories, and for each target of a hard link.
func (s *Store) Derive(ctx context.Context, name string, base *Lease, config Config, writeTar func(io.Writer) error) (*api.Image, error) {
	lease, err := s.derive(ctx, name, base, config, writeTar)
	if err != nil {
		return nil, typed("make image "+name, err)
	}
	lease.Release()
	return s.describeAdded(lease.record), nil
}

func (s *Store) derive(ctx context.Context, name string, base *Lease, config Config, writeTar func(io.Writer) error) (*Lease, error) {
	ref, err := s.names.parseUnreserved(name)
	switch {
	case err != nil:
		return nil, err
	case ref.byDigest():
		return nil, api.Errorf(api.CodeInvalidRequest, "it is named by a tag, not a digest")
	case len(base.Layers) >= maxLayers:
		return nil, api.Errorf(api.CodeTooLarge, "it would have more than %d layers", maxLayers)
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	origins, err := s.inherit(ctx, base)
	if err != nil {
		return nil, err
	}
	return s.assemble(&meter{}, func(a *assembly) (*record, error) {
		top, err := s.unpackWritten(ctx, writeTar)
		if a.keep(top); err != nil {
			return nil, err
		}
		identity, err := json.Marshal([]any{base.StackID(), top.ID, config})
		rec := &record{Name: ref.short, ID: digestOf(identity), Source: sourceImport, Config: config, OnHost: base.onHost()}
		s.setStack(rec, append(slices.DeleteFunc(slices.Clone(base.pinned), func(l *storedLayer) bool { return l == top }), top))
		rec.LayerCount, rec.origins = len(rec.layers), origins
		return rec, err
	})
}

func (s *Store) unpackWritten(ctx context.Context, writeTar func(io.Writer) error) (*storedLayer, error) {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeTar(writer)
		writer.CloseWithError(err)
		written <- err
	}()
	stream := layer.NewStream(ctx, reader)
	top, err := s.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
		facts, err := layer.Unpack(ctx, dir, stream, reserve)
		if err != nil {
			return "", facts, err
		}
		digest, err := stream.Finish()
		return digest, facts, err
	})
	reader.Close()
	stream.Close()
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		err = cause
	}
	return top, err
}

// OwnDirs is Dirs without the host's /usr.
func (l *Lease) OwnDirs() []string {
	if l.onHost() {
		return l.Dirs()[1:]
	}
	return l.Dirs()
}

func (l *Lease) onHost() bool { return len(l.Layers) > 0 && l.Layers[0].ID == usrLayer.ID }
