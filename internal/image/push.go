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

// Push sends base to a registry as an OCI image of seekable layers, with the layer that top writes unless that is nil.
// Layers are packed the same each time, so the registry is sent only those that it lacks.
func (s *Store) Push(ctx context.Context, base *Lease, config Config, top func(io.Writer) error, reference string) (*api.Pushed, error) {
	digest, err := s.push(ctx, base, config, top, reference)
	if err != nil {
		return nil, typed("push to "+reference, err)
	}
	return &api.Pushed{Reference: reference, Digest: digest}, nil
}

type object = map[string]any

func (s *Store) push(ctx context.Context, base *Lease, config Config, top func(io.Writer) error, reference string) (string, error) {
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
	var writers []func(io.Writer) error
	var dirs []string
	for i, l := range base.Layers {
		dirs = append(dirs, l.Dir)
		writers = append(writers, func(w io.Writer) error { return delta.WriteTar(ctx, w, dirs[:i], dirs[:i+1]) })
	}
	writers[0] = func(w io.Writer) error { return delta.WriteBottomTar(ctx, w, dirs[0]) }
	if top != nil {
		writers = append(writers, top)
	}
	layers := make([]seekable.Packed, len(writers))
	for i, write := range writers {
		if layers[i], err = s.pushLayer(ctx, repo, write); err != nil {
			return "", fmt.Errorf("layer %d of %d: %w", i+1, len(writers), err)
		}
	}
	return putImage(ctx, repo, ref.Identifier(), config, layers)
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
