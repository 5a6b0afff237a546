package bench

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/bench/tempregistry"
)

const shelfBytesPerSecond = 100e6

// shelf is a registry that is stocked with generated images.
type shelf struct{ *tempregistry.Registry }

// startShelf replaces the node with one on that data directory, which pulls from a new registry.
func (r *rig) startShelf(ctx context.Context, dataDir string, flags ...string) (s shelf, _ error) {
	dir, err := os.MkdirTemp(r.dir, "registry")
	if err := errors.Join(err, r.stop()); err != nil {
		return s, err
	}
	if s.Registry, err = tempregistry.Start(ctx, dir, shelfBytesPerSecond); err != nil {
		return s, err
	}
	r.stopOthers = append(r.stopOthers, s.Close)
	if r.node, err = tempnode.Start(ctx, s.nodeConfig(r, dataDir, flags...)); err != nil {
		return s, err
	}
	return s, r.node.AwaitFullPool(ctx)
}

func (s shelf) nodeConfig(r *rig, dataDir string, flags ...string) tempnode.Config {
	return tempnode.Config{Binary: r.Binary, DataDir: dataDir, PoolSize: r.PoolSize, Flags: append(flags, "--no-pull=false", "--default-registry", s.Host)}
}

// noiseLayer is files that do not compress, a hundred to a directory.
type noiseLayer struct {
	dir              string
	files, fileBytes int
}

func (l noiseLayer) path(file int) string { return fmt.Sprintf("%s/%d/%d", l.dir, file/100, file) }

func (l noiseLayer) content(file int) []byte {
	data := make([]byte, l.fileBytes)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(l.path(file)))).Read(data) // it cannot fail
	return data
}

func (l noiseLayer) writeTar(w io.Writer) error {
	archive := tar.NewWriter(w)
	for file := range l.files {
		if err := archive.WriteHeader(&tar.Header{Name: l.path(file), Mode: 0o644, Size: int64(l.fileBytes)}); err != nil {
			return err
		}
		if _, err := archive.Write(l.content(file)); err != nil {
			return err
		}
	}
	return archive.Close()
}

// check reads the layer's last file in a sandbox that has it beneath root.
func (l noiseLayer) check(ctx context.Context, node *tempnode.Node, id, root string) error {
	path := filepath.Join(root, l.path(l.files-1))
	file, err := node.ReadFile(ctx, id, path)
	if err != nil {
		return err
	}
	defer file.Close()
	got, err := io.ReadAll(file)
	if err == nil && !bytes.Equal(got, l.content(l.files-1)) {
		err = fmt.Errorf("%s has the wrong contents", path)
	}
	return err
}

type object = map[string]any

// stock stores an image as repository:latest. It returns the digest of its top layer, for Uproot.
func (s shelf) stock(ctx context.Context, repository string, layers ...noiseLayer) (top string, _ error) {
	var diffIDs []string
	var blobs []object
	for _, l := range layers {
		blob, plain := bytes.NewBuffer(make([]byte, 0, l.files*(l.fileBytes+2048))), sha256.New()
		zipped, err := gzip.NewWriterLevel(blob, gzip.NoCompression) // all that any level makes of noise
		if err == nil {
			err = errors.Join(l.writeTar(io.MultiWriter(zipped, plain)), zipped.Close())
		}
		if err == nil {
			top, err = s.Plant(repository, blob.Bytes())
		}
		if err != nil {
			return "", err
		}
		diffIDs = append(diffIDs, fmt.Sprintf("sha256:%x", plain.Sum(nil)))
		blobs = append(blobs, object{"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": top, "size": blob.Len()})
	}
	config, _ := json.Marshal(object{"architecture": runtime.GOARCH, "os": "linux", "rootfs": object{"type": "layers", "diff_ids": diffIDs}})
	return top, s.putManifest(ctx, repository, "latest", config, blobs)
}

const manifestType = "application/vnd.oci.image.manifest.v1+json"

func (s shelf) putManifest(ctx context.Context, repository, tag string, config []byte, layers []object) error {
	digest, err := s.Plant(repository, config)
	if err != nil {
		return err
	}
	manifest, _ := json.Marshal(object{
		"schemaVersion": 2, "mediaType": manifestType, "layers": layers,
		"config": object{"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": len(config)},
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://"+s.Host+"/v2/"+repository+"/manifests/"+tag, bytes.NewReader(manifest))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", manifestType)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	said, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusCreated {
		return fmt.Errorf("the registry refused %s: %s: %.300s", repository, reply.Status, said)
	}
	return err
}
