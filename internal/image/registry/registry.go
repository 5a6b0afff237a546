// Package registry reads and writes manifests and blobs in OCI registries, riding out their passing faults.
package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandlot-rl/sandlot/api"
)

// MaxDocumentBytes bounds a manifest, an index or an image's configuration.
const MaxDocumentBytes = 8 << 20

const (
	dialTimeout      = 5 * time.Second
	blobsPerRegistry = 16
)

var manifestTypes = strings.Join([]string{
	string(types.OCIImageIndex), string(types.DockerManifestList),
	string(types.OCIManifestSchema1), string(types.DockerManifestSchema2),
}, ",")

// Client holds the connections to all registries. Set its fields before using it.
type Client struct {
	// StallTimeout is how long a registry may send nothing before the request is made again.
	StallTimeout time.Duration
	// FirstBackoff is the wait before the first retry. It doubles with each further one.
	FirstBackoff time.Duration

	transport *http.Transport
	slots     sync.Map // by registry, a channel that counts its open blobs
}

// NewClient returns a Client with the default timing.
func NewClient() *Client {
	return &Client{
		StallTimeout: 20 * time.Second,
		FirstBackoff: 250 * time.Millisecond,
		// HTTP/2 is left off: layers would share one connection's bandwidth, and its stalls.
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
			MaxIdleConnsPerHost: blobsPerRegistry,
			IdleConnTimeout:     time.Minute,
			DisableCompression:  true,
		},
	}
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Repository is an authenticated session with one repository.
type Repository struct {
	// SignedIn is false if there were no credentials to send.
	SignedIn bool

	client *Client
	name   name.Repository
	http   *http.Client
	slots  chan struct{}
}

// Open signs in to a repository with the credentials that Docker would use, unless it is to be anonymous.
func (c *Client) Open(ctx context.Context, repo name.Repository, anonymous bool) (*Repository, error) {
	if anonymous {
		return c.open(ctx, repo, authn.NewMultiKeychain(), transport.PullScope)
	}
	return c.open(ctx, repo, authn.DefaultKeychain, transport.PullScope)
}

func (c *Client) open(ctx context.Context, repo name.Repository, keys authn.Keychain, scope string) (*Repository, error) {
	host := repo.RegistryStr()
	local := isLoopback(host)
	if local {
		registry, err := name.NewRegistry(host, name.Insecure)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalidRequest, "%w", err)
		}
		repo.Registry = registry
	}
	credentials, err := authn.Resolve(ctx, keys, repo)
	if err != nil {
		return nil, api.Errorf(api.CodeRegistryDenied, "find the credentials for %s: %w", host, err)
	}
	slots, _ := c.slots.LoadOrStore(host, make(chan struct{}, blobsPerRegistry))
	r := &Repository{SignedIn: credentials != authn.Anonymous, client: c, name: repo, slots: slots.(chan struct{})}
	guarded := transport.NewUserAgent(&guard{next: c.transport, local: local, stallTimeout: c.StallTimeout}, "sandlot")
	for retry := (retrier{repo: r, firstContact: true}); ; {
		session, err := transport.NewWithContext(ctx, repo.Registry, credentials, guarded, []string{repo.Scope(scope)})
		if err == nil {
			r.http = &http.Client{Transport: session}
			return r, nil
		}
		if err := retry.after(ctx, err); err != nil {
			return nil, err
		}
	}
}

// Manifest returns the manifest or index with that tag or digest. The caller checks the digest.
func (r *Repository) Manifest(ctx context.Context, identifier string) (document []byte, err error) {
	err = r.retrying(ctx, func() error {
		document, err = r.readManifest(ctx, identifier)
		return err
	})
	return document, err
}

func (r *Repository) retrying(ctx context.Context, try func() error) error {
	for retry := (retrier{repo: r}); ; {
		err := try()
		if err == nil {
			return nil
		}
		if err := retry.after(ctx, err); err != nil {
			return err
		}
	}
}

func (r *Repository) readManifest(ctx context.Context, identifier string) ([]byte, error) {
	response, err := r.get(ctx, "manifests/"+identifier, http.Header{"Accept": {manifestTypes}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	document, err := io.ReadAll(io.LimitReader(response.Body, MaxDocumentBytes+1))
	if len(document) > MaxDocumentBytes {
		return nil, api.Errorf(api.CodeTooLarge, "the manifest is larger than %d MiB", MaxDocumentBytes>>20)
	}
	return document, err
}

// address is always HTTPS: the session lowers the scheme where its handshake found plain HTTP.
func (r *Repository) address(resource string) string {
	return fmt.Sprintf("https://%s/v2/%s/%s", r.name.RegistryStr(), r.name.RepositoryStr(), resource)
}

func (r *Repository) get(ctx context.Context, resource string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.address(resource), nil)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%w", err)
	}
	request.Header = header
	response, err := r.http.Do(request)
	if err != nil {
		return nil, withoutQuery(err)
	}
	if err := transport.CheckError(response, http.StatusOK, http.StatusPartialContent); err != nil {
		return nil, errors.Join(withRetryAfter(err, response.Header), response.Body.Close())
	}
	return response, nil
}
