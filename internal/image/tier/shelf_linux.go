// Package tier keeps copies of immutable directories in a registry, so that they can leave the disk.
//
// A copy is a manifest of its own whose blobs are the pieces of one compressed pack. The node keeps a
// receipt with that manifest's digest, which vouches for every byte that comes back.
package tier

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

const (
	stallTimeout  = 10 * time.Second
	purgeInterval = time.Minute
)

// Sealer encrypts under the node's key.
type Sealer interface {
	Seal(purpose string, plain []byte) []byte
	Open(purpose string, sealed []byte) ([]byte, error)
}

// Options configures a Shelf.
type Options struct {
	// Repository takes new copies. With "" none are made, and earlier ones still return.
	Repository string
	// Owner starts each tag, so that an operator can tell whose it is.
	Owner string
	// Key seals new copies, unless it is nil.
	Key Sealer
	// StallTimeout and FirstBackoff are as in registry.Client, and have defaults.
	StallTimeout, FirstBackoff time.Duration
}

// Check fails if the repository is misspelt.
func (o Options) Check() error {
	// With no default, or a name without a host would send private data to Docker Hub.
	repo, err := name.NewRepository(o.Repository, name.StrictValidation, name.WithDefaultRegistry(""))
	if o.Repository != "" && (err != nil || repo.RegistryStr() == "" || strings.Contains(o.Repository, "//") || strings.HasSuffix(o.Repository, "/")) {
		return api.Errorf(api.CodeInvalidRequest, "the tier repository has the form HOST/lower-case/path, with no scheme or tag, not %.200q", o.Repository)
	}
	return nil
}

// Shelf is one store's copies, by ID. It is safe for concurrent use, but for two Puts of one ID.
type Shelf struct {
	opts   Options
	dir    string
	log    *slog.Logger
	client *registry.Client

	stop      context.CancelFunc
	purging   sync.WaitGroup
	purgeSoon chan struct{}

	mu       sync.Mutex
	receipts map[string]*receipt
}

const receiptVersion = 1

// A receipt's suffix is the state of its copy.
const (
	liveSuffix      = ".json" // after the ID: the registry has it
	draftSuffix     = ".new"  // after the tag: the registry may have it
	discardedSuffix = ".gone" // after the tag: the registry is to delete it
)

type receipt struct {
	Version    int    `json:"version"`
	ID         string `json:"id"`
	Repository string `json:"repository"`
	Tag        string `json:"tag"`
	Digest     string `json:"digest"`
	// Proof is the ID sealed like the copy, if that is sealed.
	Proof []byte          `json:"proof,omitempty"`
	Note  json.RawMessage `json:"note,omitempty"`
}

// Open loads the receipts in dir, which it makes when the first is due.
func Open(dir string, opts Options, log *slog.Logger) (*Shelf, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	s := &Shelf{opts: opts, dir: dir, log: log, client: registry.NewClient(), purgeSoon: make(chan struct{}, 1), receipts: map[string]*receipt{}}
	s.client.StallTimeout, s.client.FirstBackoff = cmp.Or(opts.StallTimeout, stallTimeout), cmp.Or(opts.FirstBackoff, s.client.FirstBackoff)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if err := s.load(entry.Name()); err != nil {
			return nil, err
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.purging.Go(func() { s.purgeUntil(ctx) })
	return s, nil
}

func (s *Shelf) load(file string) error {
	switch path := filepath.Join(s.dir, file); filepath.Ext(file) {
	case draftSuffix:
		return os.Rename(path, path[:len(path)-len(draftSuffix)]+discardedSuffix)
	case liveSuffix:
		r, err := readReceipt(path)
		if err != nil {
			return err
		}
		s.receipts[r.ID] = r
	}
	return nil
}

var errTorn = errors.New("is damaged")

func readReceipt(path string) (*receipt, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(receipt)
	if err = json.Unmarshal(data, r); r.Version > receiptVersion {
		return nil, api.Errorf(api.CodeHostUnsupported, "%s has format %d and this release reads format %d: use a newer release", path, r.Version, receiptVersion)
	} else if err != nil {
		return nil, fmt.Errorf("%s %w: %w", path, errTorn, err)
	}
	return r, nil
}

// Close leaves what is still to be deleted from the registry to the next Open.
func (s *Shelf) Close() {
	s.stop()
	s.purging.Wait()
	s.client.Close()
}

// Accepts reports whether there is a repository for new copies.
func (s *Shelf) Accepts() bool { return s.opts.Repository != "" }

// Seals reports whether new copies are encrypted.
func (s *Shelf) Seals() bool { return s.opts.Key != nil }

func (s *Shelf) receipt(id string) *receipt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.receipts[id]
}

// Has reports whether a copy was made, and not discarded.
func (s *Shelf) Has(id string) bool { return s.receipt(id) != nil }

// IDs returns those that it Has.
func (s *Shelf) IDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.receipts))
}

// Note reads what Put was given with a copy.
func (s *Shelf) Note(id string, into any) error {
	r := s.receipt(id)
	if r == nil {
		return errNoCopy
	}
	return json.Unmarshal(r.Note, into)
}

func (s *Shelf) path(name, suffix string) string { return filepath.Join(s.dir, name+suffix) }

// write returns once the file would survive a power cut, if its name does.
func (s *Shelf) write(r *receipt, suffix string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err = os.Mkdir(s.dir, 0o700); err == nil || errors.Is(err, fs.ErrExist) {
		err = os.WriteFile(s.path(r.Tag, suffix), data, 0o600)
	}
	if err != nil {
		return err
	}
	return errors.Join(durable.Sync(s.path(r.Tag, suffix)), durable.Sync(filepath.Dir(s.dir)))
}

// accept turns a draft into the ID's receipt, and discards any earlier copy.
func (s *Shelf) accept(r *receipt) error {
	if err := os.Rename(s.path(r.Tag, draftSuffix), s.path(r.ID, liveSuffix)); err != nil {
		return err
	}
	s.mu.Lock()
	old := s.receipts[r.ID]
	s.receipts[r.ID] = r
	s.mu.Unlock()
	if err := durable.Sync(s.dir); err != nil || old == nil {
		return err
	}
	if err := s.write(old, draftSuffix); err != nil {
		return err
	}
	s.condemn(s.path(old.Tag, draftSuffix), old)
	return nil
}

// Discard forgets a copy, if there is one. The registry is told in the background, until it has heard.
func (s *Shelf) Discard(id string) {
	s.mu.Lock()
	r := s.receipts[id]
	delete(s.receipts, id)
	s.mu.Unlock()
	if r != nil {
		s.condemn(s.path(id, liveSuffix), r)
	}
}

func (s *Shelf) condemn(path string, r *receipt) {
	if err := os.Rename(path, s.path(r.Tag, discardedSuffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.log.Warn("cannot discard a copy in the registry", "tag", r.Tag, "error", err)
	}
	select {
	case s.purgeSoon <- struct{}{}:
	default:
	}
}

func (s *Shelf) purgeUntil(ctx context.Context) {
	for ctx.Err() == nil {
		var again <-chan time.Time
		soon := s.purgeSoon
		if err := s.purge(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot delete discarded copies from the registry", "error", err)
			again, soon = time.After(purgeInterval), nil
		}
		select {
		case <-soon:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (s *Shelf) purge(ctx context.Context) (errs error) {
	entries, _ := os.ReadDir(s.dir) // there is none before the first copy
	sessions, failed := map[string]*registry.Repository{}, map[string]bool{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != discardedSuffix {
			continue
		}
		path := filepath.Join(s.dir, entry.Name())
		r, err := readReceipt(path)
		switch {
		case errors.Is(err, errTorn): // a draft whose manifest was never sent
			err = nil
		case err != nil:
		case failed[r.Repository]:
			continue
		default:
			err = s.delete(ctx, sessions, r)
			failed[r.Repository] = err != nil
		}
		if err == nil {
			err = os.Remove(path)
		}
		errs = errors.Join(errs, err)
	}
	return errs
}

func (s *Shelf) delete(ctx context.Context, sessions map[string]*registry.Repository, r *receipt) (err error) {
	if sessions[r.Repository] == nil {
		if sessions[r.Repository], err = connect(ctx, r.Repository, s.client.OpenToDelete); err != nil {
			return err
		}
	}
	if err = sessions[r.Repository].DeleteManifest(ctx, r.Digest); errors.Is(err, registry.ErrKeepsAll) {
		s.log.Warn("the registry deletes nothing, so a discarded copy stays there", "repository", r.Repository, "tag", r.Tag)
		return nil
	}
	return err
}
