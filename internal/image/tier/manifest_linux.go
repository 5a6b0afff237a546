package tier

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

const (
	pieceBytes     = 16 << 20
	piecesInFlight = 2
	// maxPieces keeps a manifest under the 4 MiB that registries take.
	maxPieces = 20 << 10

	configType      = "application/vnd.sandlot.tier.config.v1+json"
	pieceType       = "application/vnd.sandlot.tier.pack.v1+zstd"
	sealedPieceType = pieceType + "+encrypted"
	tagAnnotation   = "org.opencontainers.image.ref.name"

	sealPurpose = "tier copy"
)

type manifest struct {
	SchemaVersion int               `json:"schemaVersion"`
	MediaType     types.MediaType   `json:"mediaType"`
	Config        descriptor        `json:"config"`
	Layers        []descriptor      `json:"layers"`
	Annotations   map[string]string `json:"annotations"`
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int64             `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func describe(mediaType string, data []byte) descriptor {
	return descriptor{mediaType, digestOf(data), int64(len(data)), nil}
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func checkDigest(data []byte, want string) error {
	if got := digestOf(data); got != want {
		return api.Errorf(api.CodeInvalidImage, "the data has the digest %s where %s was expected", got, want)
	}
	return nil
}

func readManifest(ctx context.Context, repo *registry.Repository, r *receipt) (m manifest, _ error) {
	document, err := repo.Manifest(ctx, r.Digest)
	if err == nil {
		err = checkDigest(document, r.Digest)
	}
	if err == nil {
		err = json.Unmarshal(document, &m)
	}
	return m, err
}

func connect(ctx context.Context, repository string, open func(context.Context, name.Repository) (*registry.Repository, error)) (*registry.Repository, error) {
	repo, err := name.NewRepository(repository, name.StrictValidation)
	if err != nil {
		return nil, err
	}
	return open(ctx, repo)
}

func isLoss(err error) bool {
	return api.CodeOf(err) == api.CodeImageNotFound || api.CodeOf(err) == api.CodeInvalidImage
}

// explain blames the platform for what, in a pull, would be the caller's mistake.
func explain(ctx context.Context, repository string, err error) error {
	switch code := api.CodeOf(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case isLoss(err):
		return api.Errorf(api.CodeTierDamaged, "the tier repository %s has lost or changed the node's copy: %w", repository, err)
	case code == api.CodeRegistryDenied, code == api.CodeRegistryUnavailable:
		return api.Errorf(api.CodeRegistryUnavailable, "the tier repository %s: %w", repository, err)
	}
	return err
}

// IsOutage tells a fault of the registry from one of the directory or the disk.
func IsOutage(err error) bool {
	return api.CodeOf(err) == api.CodeRegistryUnavailable || api.CodeOf(err) == api.CodeTierDamaged
}
