package registry

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandlot-rl/sandlot/api"
)

// OpenToPush is Open with the right to write.
func (c *Client) OpenToPush(ctx context.Context, repo name.Repository) (*Repository, error) {
	return c.open(ctx, repo, authn.DefaultKeychain, transport.PushScope)
}

// PutBlob uploads a blob, unless the repository has it.
func (r *Repository) PutBlob(ctx context.Context, digest string, content io.ReaderAt, size int64) error {
	return r.retrying(ctx, func() error {
		if _, err := r.send(ctx, http.MethodHead, r.address("blobs/"+digest), "", nil, http.StatusOK); err == nil {
			return nil
		}
		location, err := r.send(ctx, http.MethodPost, r.address("blobs/uploads/"), "", nil, http.StatusAccepted)
		if err != nil {
			return err
		}
		if location == nil {
			return http.ErrNoLocation
		}
		if location.RawQuery != "" {
			location.RawQuery += "&"
		}
		location.RawQuery += "digest=" + url.QueryEscape(digest)
		_, err = r.send(ctx, http.MethodPut, location.String(), "application/octet-stream", io.NewSectionReader(content, 0, size), http.StatusCreated)
		return err
	})
}

// PutManifest points a tag at an OCI image whose blobs the repository has.
func (r *Repository) PutManifest(ctx context.Context, tag string, manifest []byte) error {
	return r.retrying(ctx, func() error {
		body := io.NewSectionReader(bytes.NewReader(manifest), 0, int64(len(manifest)))
		_, err := r.send(ctx, http.MethodPut, r.address("manifests/"+tag), string(types.OCIManifestSchema1), body, http.StatusCreated, http.StatusOK)
		return err
	})
}

// send returns the reply's Location, if it has one.
func (r *Repository) send(ctx context.Context, method, address, contentType string, body *io.SectionReader, wanted ...int) (*url.URL, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%w", withoutQuery(err))
	}
	if body != nil {
		request.Header.Set("Content-Type", contentType)
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(body.Outer())), nil }
		request.Body, request.ContentLength = io.NopCloser(body), body.Size()
	}
	response, err := r.http.Do(request)
	if err != nil {
		return nil, withoutQuery(err)
	}
	defer response.Body.Close()
	if err := transport.CheckError(response, wanted...); err != nil {
		return nil, withRetryAfter(err, response.Header)
	}
	location, _ := response.Location()
	return location, nil
}
