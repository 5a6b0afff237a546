package registry

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// ErrKeepsAll is the answer of a registry that is set to delete nothing.
var ErrKeepsAll = errors.New("the registry does not delete")

// CheckBlob fails unless the repository has the blob.
func (r *Repository) CheckBlob(ctx context.Context, digest string) error {
	return r.retrying(ctx, func() error {
		_, err := r.send(ctx, http.MethodHead, r.address("blobs/"+digest), "", nil, http.StatusOK)
		return err
	})
}

// OpenToDelete is Open with the right to delete.
func (c *Client) OpenToDelete(ctx context.Context, repo name.Repository) (*Repository, error) {
	return c.open(ctx, repo, authn.DefaultKeychain, transport.DeleteScope)
}

// DeleteManifest also removes its tags. One that is gone already is no error.
func (r *Repository) DeleteManifest(ctx context.Context, digest string) (err error) {
	refused := false
	err = r.retrying(ctx, func() error {
		_, err := r.send(ctx, http.MethodDelete, r.address("manifests/"+digest), "", nil, http.StatusAccepted, http.StatusOK, http.StatusNotFound)
		refused = statusOf(err) == http.StatusMethodNotAllowed
		return err
	})
	if refused {
		return ErrKeepsAll
	}
	return err
}

// Referrers returns the index of the manifests that refer to one, or nil if the registry keeps no such index.
func (r *Repository) Referrers(ctx context.Context, digest string) (index []byte, err error) {
	err = r.retrying(ctx, func() error {
		response, err := r.get(ctx, "referrers/"+digest, http.Header{"Accept": {manifestTypes}})
		switch statusOf(err) {
		case http.StatusNotFound, http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable:
			return nil
		}
		if err != nil {
			return err
		}
		defer response.Body.Close()
		index, err = io.ReadAll(io.LimitReader(response.Body, MaxDocumentBytes))
		return err
	})
	return index, err
}

func statusOf(err error) int {
	if refusal, answered := errors.AsType[*transport.Error](err); answered {
		return refusal.StatusCode
	}
	return 0
}
