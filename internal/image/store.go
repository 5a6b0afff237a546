//go:build linux

// Package image keeps container images as stacks of unpacked layers for overlayfs.
//
// A layer is an immutable directory named by its contents. An image is a name for a stack of them.
// A layer stays while an image refers to it or something pins it: a lease, or a pull or import
// that is still under way. Images without a lease are evicted to keep within a disk budget.
package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/image/lazy"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
)

// maxLayers bounds a stack, patch layers included. Overlayfs takes 500.
const maxLayers = 480

const saveUseInterval = time.Minute

// Options configures a Store.
type Options struct {
	// Dir is the store's own directory. The caller keeps other processes out of it.
	Dir string
	// BudgetBytes bounds the disk that layers take. With 0 it is half the size of Dir's filesystem.
	BudgetBytes int64
	// DefaultRegistry serves names that have no registry. With "" it is Docker Hub.
	DefaultRegistry string
	// NoPull keeps Acquire from pulling a missing image.
	NoPull bool
	// UsrCopy, unless empty, is beneath the host image in place of /usr.
	UsrCopy string
	// Tier says where imports go that would otherwise be evicted.
	Tier tier.Options
	// Policy says which images may arrive and be used. With nil all may.
	Policy *trust.Policy
	Logger *slog.Logger
	// Pulled, unless nil, is told of each pull that succeeds.
	Pulled func()

	// NoLazy has every layer pulled whole. So does the lack of Guest, the program that runs the relay.
	NoLazy bool
	Guest  string
	// LazyRepository has the seekable form of ordinary layers.
	LazyRepository string
	// Waiting is told that a process has begun to wait for a lazy file, and its result how that ended.
	Waiting func(pid int) (ended func(error))
	// Mounted is asked by Close whether sandboxes that live on may read lazy layers.
	Mounted func() bool
	// Peers are asked before a registry. NodeID tells this node from them.
	Peers  []fetch.Peer
	NodeID string
	// Catalog and Cluster, if given, have names mean the same as on other nodes.
	Catalog *catalog.Table
	Cluster Cluster
}

// Store is the images of one node. It is safe for concurrent use, and its errors are *api.Error.
type Store struct {
	dir      layout
	budget   atomic.Int64 // less the spool's share, once there are peers
	noPull   bool
	names    naming
	log      *slog.Logger
	pulled   func()
	registry *registry.Client
	hostRoot string
	usr      Layer
	tier     tiering
	trust    *vetting
	catalog  *catalog.Table
	cluster  Cluster

	lazy           *lazy.Host
	fetcher        *fetch.Fetcher
	noLazy         bool
	lazyRepository *name.Repository // nil without one
	mounted        func() bool
	evictSoon      chan struct{}
	disarmSoon     chan struct{}
	settled        chan struct{} // closed by settle
	settle         func()
	conversions    flights[conversion]
	converting     *semaphore.Weighted
	spoolOnce      sync.Once
	closeOnce      sync.Once

	ctx        context.Context // ends with Close
	stop       context.CancelCauseFunc
	work       sync.WaitGroup
	sweepSoon  chan struct{}
	imageWork  flights[*Lease]
	layerFetch flights[*storedLayer]

	// Guarded by mu.
	compositions map[string]*composition
	keeping      keeping
	formers      map[formerKey]*former

	// sweeping makes one sweep wait for the deletions that another has begun. Take it before disk.
	sweeping sync.Mutex

	// disk orders changes to the directory, so that it agrees with the maps. Take it before mu.
	disk sync.Mutex

	// mu is never held during I/O, as Acquire needs it.
	mu      sync.Mutex
	images  map[string]*record      // by name
	evicted map[string]bool         // the names of imports that were evicted
	leases  map[string]int          // by image ID
	layers  map[string]*storedLayer // by ID
	unused  map[*storedLayer]bool   // layers to delete
	bytes   struct {
		stored int64 // all layers
		pinned int64 // those of them with a pin
		staged int64 // layers being written
	}
}

// storedLayer is a directory among the layers. Its counters and durable are guarded by Store.mu.
type storedLayer struct {
	Layer
	facts layer.Facts

	images, pins int
	durable      bool // synced, with its facts on disk

	lazy      *lazy.Layer // nil if it is unpacked
	filled    int64       // the part of facts.Bytes that came after it was made; guarded likewise
	lastArmed atomic.Int64
}

// Open loads a store, making it if need be. It deletes no finished layer, even one that no image
// refers to, until the first Pull, Import or Remove: call Hold before those, and before Acquire.
func Open(opts Options) (*Store, error) {
	s, err := open(opts)
	if err != nil {
		return nil, typed("open the image store", err)
	}
	return s, nil
}

func open(opts Options) (*Store, error) {
	if opts.Dir == "" || opts.BudgetBytes < 0 {
		return nil, api.Errorf(api.CodeInvalidRequest, "it needs a directory, and a budget that is not negative")
	}
	names, err := newNaming(opts.DefaultRegistry)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(opts.Dir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir:       layout(dir),
		catalog:   cmp.Or(opts.Catalog, catalog.New()),
		cluster:   opts.Cluster,
		formers:   map[formerKey]*former{},
		noPull:    opts.NoPull,
		names:     names,
		log:       cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		pulled:    opts.Pulled,
		registry:  registry.NewClient(),
		hostRoot:  "/",
		usr:       Layer{ID: usrLayer.ID, Dir: cmp.Or(opts.UsrCopy, usrLayer.Dir)},
		trust:     newVetting(opts.Policy),
		sweepSoon: make(chan struct{}, 1),
		images:    map[string]*record{},
		evicted:   map[string]bool{},
		leases:    map[string]int{},
		layers:    map[string]*storedLayer{},
		unused:    map[*storedLayer]bool{},
	}
	s.imageWork = flights[*Lease]{store: s, release: (*Lease).Release}
	s.layerFetch = flights[*storedLayer]{store: s, release: func(l *storedLayer) { s.unpin(l) }}
	if err := s.dir.prepare(); err != nil {
		return nil, err
	}
	if s.budget.Store(opts.BudgetBytes); opts.BudgetBytes == 0 {
		var fs unix.Statfs_t
		if err := unix.Statfs(dir, &fs); err != nil {
			return nil, fmt.Errorf("measure the filesystem: %w", err)
		}
		s.budget.Store(int64(fs.Blocks) * fs.Frsize / 2)
	}
	s.tier.soon, s.tier.away = make(chan struct{}, 1), map[string]*awayImage{}
	if s.tier.shelf, err = tier.Open(filepath.Join(dir, "tier"), opts.Tier, s.log); err != nil {
		return nil, err
	}
	s.conversions, s.converting = flights[conversion]{store: s, release: func(conversion) {}}, semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0)))
	if err := s.openLazy(opts); err != nil {
		s.tier.shelf.Close()
		return nil, err
	}
	leftovers, err := s.load()
	if err == nil {
		err = s.loadDossiers()
	}
	if err == nil {
		err = s.loadPins()
	}
	if err != nil {
		s.tier.shelf.Close()
		return nil, errors.Join(err, s.closeLazy(true))
	}
	s.lazy.Serve()
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.work.Go(func() { s.tend(leftovers) })
	s.work.Go(s.tendTier)
	s.work.Go(s.tendTrust)
	return s, nil
}

// Settle says that Hold has been called for all that an earlier run left. So does the first lease by name.
func (s *Store) Settle() { s.settle() }

// tend does the work that no caller should wait for.
func (s *Store) tend(leftovers []string) {
	s.delete(leftovers...)
	ticker := time.NewTicker(saveUseInterval)
	defer ticker.Stop()
	// Until it has settled, a layer that looks idle may be under a sandbox or a snapshot of an earlier run.
	var evictSoon, disarmSoon chan struct{}
	for settled := s.settled; ; {
		select {
		case <-settled:
			settled, evictSoon, disarmSoon = nil, s.evictSoon, s.disarmSoon
		case <-s.sweepSoon:
			s.sweep()
		case <-evictSoon:
			s.evict()
		case <-disarmSoon:
			s.disarmIdle()
		case <-ticker.C:
			if err := s.saveUse(); err != nil {
				s.log.Warn("cannot record when images were last used", "error", err)
			}
		case <-s.ctx.Done():
			return
		}
	}
}

// Interrupt ends pulls and imports, and waits for them. Lazy files are still filled.
func (s *Store) Interrupt() {
	s.mu.Lock()
	s.stop(api.Errorf(api.CodeUnavailable, "the image store is closed"))
	s.mu.Unlock()
	s.work.Wait()
}

// Close interrupts the store and lets go of it. Leased layers stay on disk for Hold.
func (s *Store) Close() (err error) {
	s.closeOnce.Do(func() { // the directory may have a new owner by the second time
		s.Interrupt()
		s.sweep()
		err = errors.Join(s.closeLazy(s.mounted != nil && s.mounted()), s.saveUse())
		s.registry.Close()
		s.tier.shelf.Close()
	})
	if err != nil {
		return typed("close the image store", err)
	}
	return nil
}

// begin makes Close wait until end is called, and returns a context that Close ends.
func (s *Store) begin(ctx context.Context) (_ context.Context, end func(), _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(context.Cause(s.ctx), context.Cause(ctx)); err != nil {
		return nil, nil, err
	}
	s.work.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(s.ctx, func() { cancel(context.Cause(s.ctx)) })
	return ctx, func() {
		detach()
		cancel(nil)
		s.work.Done()
	}, nil
}

// typed gives a failure its code and says what was being done.
func typed(doing string, err error) error {
	code := api.CodeOf(err)
	switch {
	case code != "":
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		code = api.CodeNodeDiskFull
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		code = api.CodeCancelled
	default:
		code = api.CodeInternal
	}
	return api.Errorf(code, "%.300s: %w", doing, err)
}

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidImage, format, args...)
}
