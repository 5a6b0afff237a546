package fetch

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

const (
	// patience bounds one request with its retries. After a failure the next ones get outagePatience,
	// so that a program which goes on to other files does not wait as long for each.
	patience       = 30 * time.Second
	outagePatience = 2 * time.Second

	requestsPerRepository = 16
	maxRepositories       = 4096
)

// origin is the registries.
type origin struct {
	client   *registry.Client
	sessions *lru.Cache[sessionID, *session]
}

type sessionID struct {
	repository string
	anonymous  bool
}

type session struct {
	slots chan struct{}

	mu       sync.Mutex
	repo     *registry.Repository // nil until it has signed in, and after a failure
	failedAt time.Time
}

func newOrigin(client *registry.Client) *origin {
	sessions, _ := lru.New[sessionID, *session](maxRepositories) // the size is valid
	return &origin{client: client, sessions: sessions}
}

func (o *origin) read(ctx context.Context, b Blob, offset int64, buffers [][]byte) error {
	id := sessionID{b.Repository, b.Anonymous}
	s, found := o.sessions.Get(id)
	if !found {
		s = &session{slots: make(chan struct{}, requestsPerRepository)}
		o.sessions.Add(id, s)
	}
	s.slots <- struct{}{}
	defer func() { <-s.slots }()
	s.mu.Lock()
	repo, limit := s.repo, patience
	if time.Since(s.failedAt) < patience {
		limit = outagePatience
	}
	s.mu.Unlock()

	limited, cancel := context.WithTimeoutCause(ctx, limit, api.Errorf(api.CodeRegistryUnavailable, "registry %s did not deliver within %v", registryOf(b), limit))
	defer cancel()
	var err error
	if repo == nil {
		repo, err = o.signIn(limited, id)
	}
	if err == nil {
		err = repo.ReadRange(limited, b.Digest, offset, buffers)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.repo, s.failedAt = repo, time.Time{}
	case errors.Is(ctx.Err(), context.Canceled):
		return errClosed
	case limit == patience && api.CodeOf(err) == api.CodeRegistryUnavailable:
		s.repo, s.failedAt = nil, time.Now()
	default:
		s.repo = nil
	}
	return err
}

func registryOf(b Blob) string {
	host, _, _ := strings.Cut(b.Repository, "/")
	return host
}

func (o *origin) signIn(ctx context.Context, id sessionID) (*registry.Repository, error) {
	repository, err := name.NewRepository(id.repository)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%.300w", err)
	}
	return o.client.Open(ctx, repository, id.anonymous)
}
