package tempregistry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Plant puts a blob straight into a repository's storage, which spares the machine an upload and its sync.
func (r *Registry) Plant(repository string, blob []byte) (digest string, _ error) {
	digest = fmt.Sprintf("sha256:%x", sha256.Sum256(blob))
	data, link := r.places(repository, digest)
	return digest, errors.Join(
		os.MkdirAll(data, 0o700), os.WriteFile(filepath.Join(data, "data"), blob, 0o600),
		os.MkdirAll(link, 0o700), os.WriteFile(filepath.Join(link, "link"), []byte(digest), 0o600),
	)
}

// Uproot frees the disk of a planted blob at once. The registry itself does that only while it is stopped.
func (r *Registry) Uproot(repository, digest string) error {
	data, link := r.places(repository, digest)
	return errors.Join(os.RemoveAll(link), os.RemoveAll(data))
}

func (r *Registry) places(repository, digest string) (data, link string) {
	root, hex := filepath.Join(r.storageDir(), "docker/registry/v2"), strings.TrimPrefix(digest, "sha256:")
	return filepath.Join(root, "blobs/sha256", hex[:2], hex), filepath.Join(root, "repositories", repository, "_layers/sha256", hex)
}
