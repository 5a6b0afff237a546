// Package node runs sandboxes on one machine: their lifecycle, records and images.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/build"
	"github.com/sandlot-rl/sandlot/internal/image/hostimage"
	"github.com/sandlot-rl/sandlot/internal/node/admission"
	"github.com/sandlot-rl/sandlot/internal/node/metrics"
	"github.com/sandlot-rl/sandlot/internal/node/prefetch"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
	"github.com/sandlot-rl/sandlot/internal/observe/logs"
	"github.com/sandlot-rl/sandlot/internal/runtime/docker"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/runtime/rootless"
	"github.com/sandlot-rl/sandlot/internal/seal"
	"github.com/sandlot-rl/sandlot/internal/security/anomaly"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
	"github.com/sandlot-rl/sandlot/internal/security/monitor"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// Node implements service.Service. Its sandboxes outlive it, and the next Node on its data adopts them.
type Node struct {
	cfg       Config
	data      *dataDir
	store     *store
	images    *image.Store
	runtime   *native.Runtime // nil if Docker is the only one
	docker    *docker.Runtime // nil unless chosen
	snapshots *snapshot.Store
	builder   *build.Builder
	tasks     taskKeeper
	key       *seal.Key // nil unless it encrypts

	book    addressBook
	loans   loans
	backups backups

	prefetcher *prefetch.Fetcher
	link       atomic.Pointer[link.Server] // nil until Join
	cluster    cluster

	usr         native.HostUsr // of a rootless node
	volumeRoots native.VolumeRoots
	shells      *lru.Cache[string, native.Shell] // by image ID
	hostPlan    func() (*hostimage.Plan, error)  // for Docker

	egress     *egress.Host
	watcher    *monitor.Monitor // nil unless monitoring is on
	monitoring string
	peers      *lru.Cache[string, *anomaly.Job]

	log        *slog.Logger
	lines      *logs.Store
	metrics    *metrics.Metrics
	alarms     alarms
	unhealthy  atomic.Bool // by the last health check
	trajectory *trajectory.Log
	monitor    *admission.Monitor

	capacity          capacity
	creates, commands *admission.Queue
	teardowns         chan struct{} // one for each under way
	pushes, upkeep    chan struct{} // likewise: to swap, and snapshots that nobody waits for
	healthChecks      singleflight.Group
	flights           flights
	claims            claims
	created           atomic.Uint64 // creates begun
	jobs              jobTable      // its lock comes before mu

	recovered   chan struct{}             // closed once it has adopted the last node's sandboxes
	earlyFault  atomic.Pointer[api.Error] // of a lazy read before then
	lazyReaders sync.Map                  // by the name of its box, each sandbox that has lazy layers

	closing context.Context
	close   context.CancelFunc
	busy    sync.WaitGroup // what Close must wait for: see enter

	mu        sync.Mutex
	sandboxes map[string]*sandbox
	byOrigin  map[call]*sandbox
	ended     endedSample
}

// Open starts a node. It returns ErrLocked if another holds the data directory.
func Open(ctx context.Context, cfg Config) (_ *Node, err error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	// Before anything is written: without root, this is the error that helps.
	if err := cfg.checkRuntimes(); err != nil {
		return nil, err
	}
	policy, err := cfg.imagePolicy()
	if err := firstError(err, cfg.checkTier()); err != nil {
		return nil, err
	}
	n := &Node{
		cfg: cfg, sandboxes: map[string]*sandbox{}, byOrigin: map[call]*sandbox{}, teardowns: make(chan struct{}, 8*native.HostCPUs()),
		flights: flights{byKey: map[string]*flight{}}, jobs: jobTable{byName: map[string]*job{}},
		claims: claims{pending: map[*api.Quota]string{}}, recovered: make(chan struct{}),
		pushes: make(chan struct{}, 1), upkeep: make(chan struct{}, native.HostCPUs()),
	}
	n.shells, _ = lru.New[string, native.Shell](4096) // the sizes are valid
	n.hostPlan = sync.OnceValues(func() (*hostimage.Plan, error) { return hostimage.Survey("/", "/") })
	n.peers, _ = lru.New[string, *anomaly.Job](256)
	if n.capacity, err = cfg.capacity(); err != nil {
		return nil, err
	}
	if cfg.KeyFile != "" {
		if n.key, err = seal.LoadKey(cfg.KeyFile); err != nil {
			return nil, err
		}
	}
	n.closing, n.close = context.WithCancel(context.Background())
	if n.data, err = openDataDir(cfg.DataDir); err != nil {
		return nil, err
	}
	n.openLog()
	n.metrics, n.monitor = metrics.New(n.data.nodeID, n.scrape), admission.StartMonitor()
	n.openQueues()
	defer func() {
		if err != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	if err := rootless.ClaimStore(cfg.DataDir); err != nil {
		return nil, err
	}
	if err := n.openRuntimes(ctx); err != nil {
		return nil, err
	}
	if n.volumeRoots, err = native.ParseVolumeRoots(cfg.VolumeRoots, []string{cfg.DataDir, cfg.RunDir}, n.log); err != nil {
		return nil, err
	}
	if n.trajectory, err = trajectory.Open(trajectory.Options{
		Dir: filepath.Join(cfg.DataDir, "trajectory"), Retention: cfg.TrajectoryRetention, MaxTotalBytes: cfg.TrajectoryBudgetBytes, Key: n.key, Logger: n.log,
	}); err != nil {
		return nil, err
	}
	if n.store, err = openStore(filepath.Join(cfg.DataDir, "state"), n.key); err != nil {
		return nil, err
	}
	if err := n.openCatalog(); err != nil {
		return nil, err
	}
	usrCopy := n.usr.Layer
	if cfg.CopyUsr {
		if usrCopy, err = hostimage.CopyUsr(ctx, "/usr", filepath.Join(cfg.DataDir, "usr")); err != nil {
			return nil, typeStoreError(fmt.Errorf("copy /usr for the host image: %w", err))
		}
	}
	if n.images, err = image.Open(image.Options{
		Dir: filepath.Join(cfg.DataDir, "images"), BudgetBytes: cfg.ImageBudgetBytes,
		DefaultRegistry: cfg.DefaultRegistry, NoPull: cfg.NoPull, Logger: n.log,
		NoLazy: cfg.NoLazy, LazyRepository: cfg.LazyRepository, Guest: cfg.GuestPath, Waiting: n.waitingForFile, Mounted: n.mayReadLazily,
		Peers: cfg.Peers, NodeID: n.data.nodeID, Catalog: n.cluster.catalog, Cluster: otherStores{n},
		Tier: n.tierOptions(), Policy: policy, UsrCopy: usrCopy, Pulled: n.metrics.Pulled,
	}); err != nil {
		return nil, err
	}
	n.prefetcher = prefetch.New(n.images, n.countPullFailure)
	var platformLayer string
	if n.runtime != nil {
		platformLayer = n.runtime.PlatformLayer()
	}
	if n.snapshots, err = snapshot.Open(snapshot.Options{
		Dir: filepath.Join(cfg.DataDir, "snapshots"), Images: n.images, PlatformLayer: platformLayer, Key: n.key, Logger: n.log,
		Tier: n.tierOptions(), BudgetBytes: cfg.SnapshotBudgetBytes,
	}); err != nil {
		return nil, err
	}
	if err := firstError(n.openSecurity(), n.openMoves(), n.openBuilder(), n.tasks.open(filepath.Join(cfg.DataDir, "tasks"))); err != nil {
		return nil, err
	}
	if err := n.recover(ctx); err != nil {
		return nil, err
	}
	close(n.recovered)
	n.busy.Go(n.sweepPeriodically)
	n.busy.Go(n.tendBackups)
	n.startAlerts()
	return n, nil
}

var errClosed = api.Errorf(api.CodeUnavailable, "the node is stopping")

// enter admits work that makes or destroys something. If it succeeds, the caller must call n.busy.Done.
func (n *Node) enter() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closing.Err() != nil {
		return errClosed
	}
	n.busy.Add(1)
	return nil
}

// Close stops the node. Sandboxes live on, with their background processes and the commands that have an idempotency key.
func (n *Node) Close() error {
	n.mu.Lock()
	repeated := n.closing.Err() != nil
	n.close()
	n.mu.Unlock()
	if repeated {
		return nil
	}
	var errs []error
	n.creates.Close()
	n.commands.Close()
	if n.images != nil {
		n.images.Interrupt() // first, as it ends the pulls that creates wait for
	}
	n.busy.Wait()
	for _, s := range n.all() {
		s.change.Lock()
		s.stopTimers()
		s.current.Load().guard.close()
		s.change.Unlock()
	}
	if n.images != nil {
		errs = append(errs, n.images.Close())
	}
	if n.cluster.catalog != nil {
		errs = append(errs, n.cluster.catalog.Close())
	}
	if n.cluster.access != nil {
		errs = append(errs, n.cluster.access.Close())
	}
	if n.tasks.close(); n.watcher != nil {
		n.watcher.Close()
	}
	if n.backups.close(); n.snapshots != nil {
		n.snapshots.Close()
	}
	if n.runtime != nil {
		errs = append(errs, n.runtime.Close())
	}
	if n.docker != nil {
		n.docker.Close()
	}
	if n.usr.Layer != "" {
		hostimage.UnmountUsr(n.cfg.DataDir)
	}
	n.monitor.Close()
	if n.trajectory != nil {
		errs = append(errs, n.trajectory.Close())
	}
	if n.store != nil {
		errs = append(errs, n.store.close())
	}
	n.lines.Close()
	return errors.Join(append(errs, n.data.unlock())...)
}
