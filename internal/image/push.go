//go:build linux

package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
	"github.com/sandlot-rl/sandlot/internal/image/seekable"
)

// AcquirePresent is Acquire that never pulls.
func (s *Store) AcquirePresent(name string) (*Lease, error) {
	ref, err := s.names.parse(name)
	if err != nil {
		return nil, typed("image "+name, err)
	}
	if ref.short == hostName {
		return s.Acquire(s.ctx, hostName)
	}
	if lease, err := s.leaseVetted(s.ctx, ref.short); err != nil {
		return nil, typed("image "+name, err)
	} else if lease != nil {
		return lease, nil
	}
	return nil, typed("image "+name, api.Errorf(api.CodeImageNotFound, "it is not in the store"))
}

// PushWatch follows a push. The zero value does not.
type PushWatch struct {
	Progress func(api.PullProgress)
	// TopBytes is about the size of the top layer's files.
	TopBytes int64
}

// Push sends base to a registry as an OCI image of seekable layers, with the layer that top writes unless that is nil.
// Layers are packed the same each time, so the registry is sent only those that it lacks.
func (s *Store) Push(ctx context.Context, base *Lease, config Config, top func(io.Writer) error, reference string, watch PushWatch) (*api.Pushed, error) {
	var progress meter
	var sampling sync.WaitGroup
	ended := make(chan struct{})
	if watch.Progress != nil {
		sampling.Go(func() { sample(ctx, &progress, ended, watch.Progress) })
	}
	digest, err := s.push(ctx, base, config, pushedLayer{top, watch.TopBytes}, reference, &progress)
	close(ended)
	if sampling.Wait(); err != nil {
		return nil, typed("push to "+reference, err)
	}
	return &api.Pushed{Reference: reference, Digest: digest}, nil
}

type object = map[string]any

// pushedLayer writes a tar of about this many bytes.
type pushedLayer struct {
	write func(io.Writer) error
	bytes int64
}

// meteredWriter counts no more than left, so that a layer keeps to its share of the progress.
type meteredWriter struct {
	io.Writer
	meter *meter
	left  int64
}

func (w *meteredWriter) Write(p []byte) (int, error) {
	w.count(min(int64(len(p)), w.left))
	return w.Writer.Write(p)
}

func (w *meteredWriter) count(bytes int64) {
	w.left -= bytes
	w.meter.done.Add(bytes)
}

func (s *Store) push(ctx context.Context, base *Lease, config Config, top pushedLayer, reference string, progress *meter) (string, error) {
	ref, err := s.names.parseUnreserved(reference)
	switch {
	case err != nil:
		return "", err
	case ref.byDigest():
		return "", api.Errorf(api.CodeInvalidRequest, "a push goes to a tag, not a digest")
	case base.onHost():
		return "", api.Errorf(api.CodeInvalidRequest, "it is built on the host image, and would publish this machine's /usr: start from a container image")
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return "", err
	}
	defer end()
	repo, err := s.registry.OpenToPush(ctx, ref.Context())
	if err != nil {
		return "", err
	}
	// Many files at a time, where packing would wait for each in turn.
	if err := warm(ctx, lazyAmong(base.pinned), true, &meter{}); err != nil {
		return "", err
	}
	parts := s.layersToPush(ctx, base)
	if top.write != nil {
		parts = append(parts, top)
	}
	var total int64
	for _, part := range parts {
		total += part.bytes
	}
	progress.total.Store(total)
	layers := make([]seekable.Packed, len(parts))
	for i, part := range parts {
		metered := &meteredWriter{meter: progress, left: part.bytes}
		layers[i], err = s.pushLayer(ctx, repo, func(w io.Writer) error {
			metered.Writer = w
			return part.write(metered)
		})
		if err != nil {
			return "", fmt.Errorf("layer %d of %d: %w", i+1, len(parts), err)
		}
		metered.count(metered.left)
	}
	return putImage(ctx, repo, ref.Identifier(), config, layers)
}

func (s *Store) layersToPush(ctx context.Context, base *Lease) (parts []pushedLayer) {
	sizes := map[string]int64{}
	s.mu.Lock()
	for _, l := range base.pinned {
		sizes[l.ID] = l.facts.Bytes
	}
	s.mu.Unlock()
	dirs := base.Dirs()
	for i, l := range base.Layers {
		parts = append(parts, pushedLayer{func(w io.Writer) error { return delta.WriteTar(ctx, w, dirs[:i], dirs[:i+1]) }, sizes[l.ID]})
	}
	parts[0].write = func(w io.Writer) error { return delta.WriteBottomTar(ctx, w, dirs[0]) }
	return parts
}

// putImage tags layers that the repository has, and returns the manifest's digest.
func putImage(ctx context.Context, repo *registry.Repository, tag string, config Config, packed []seekable.Packed) (string, error) {
	layers, diffIDs := make([]object, len(packed)), make([]string, len(packed))
	for i, p := range packed {
		if layers[i], diffIDs[i] = (object{"mediaType": types.OCILayer, "digest": p.Digest, "size": p.Size}), p.DiffID; p.IndexDigest != "" {
			layers[i]["annotations"] = object{seekable.Annotation: p.IndexDigest}
		}
	}
	// Neither holds anything that JSON cannot.
	document, _ := json.Marshal(object{
		"architecture": runtime.GOARCH, "os": "linux", "config": config, "rootfs": object{"type": "layers", "diff_ids": diffIDs},
	})
	manifest, _ := json.Marshal(object{
		"schemaVersion": 2, "mediaType": types.OCIManifestSchema1, "layers": layers,
		"config": object{"mediaType": types.OCIConfigJSON, "digest": digestOf(document), "size": len(document)},
	})
	if err := repo.PutBlob(ctx, digestOf(document), strings.NewReader(string(document)), int64(len(document))); err != nil {
		return "", err
	}
	return digestOf(manifest), repo.PutManifest(ctx, tag, manifest)
}

// pushLayer packs a tar to a file first, as a registry is asked by digest whether it has the layer.
func (s *Store) pushLayer(ctx context.Context, repo *registry.Repository, write func(io.Writer) error) (packed seekable.Packed, _ error) {
	spool, err := os.CreateTemp(s.dir.tmp(), "push-")
	if err != nil {
		return packed, err
	}
	defer s.delete(spool.Name())
	defer spool.Close()
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(writer, 256<<10)
		err := cmp.Or(write(buffered), buffered.Flush())
		writer.CloseWithError(err)
		written <- err
	}()
	buffered := bufio.NewWriterSize(spool, 1<<20)
	if packed, err = seekable.Pack(buffered, reader); err == nil {
		_, err = io.Copy(io.Discard, reader) // the padding after the tar's end
	} else if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = invalid("not a tar, or a damaged one: %w", err)
	}
	reader.Close()
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		err = cause
	}
	if err := cmp.Or(err, buffered.Flush()); err != nil {
		return packed, err
	}
	return packed, repo.PutBlob(ctx, packed.Digest, spool, packed.Size)
}
