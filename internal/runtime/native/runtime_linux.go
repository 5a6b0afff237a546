// Package native makes sandboxes out of namespaces, overlayfs, cgroups and seccomp, with no helper
// process beside the guest. The same root, disk and cgroups can hold gVisor instead.
//
// Nothing of a sandbox is mounted where the node can see it. Its root, disk and loop device are held
// by its own mount namespace alone, so they go when its guest does, whatever has become of the node.
package native

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/criu"
	"github.com/sandlot-rl/sandlot/internal/spawn"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// Config configures a Runtime.
type Config struct {
	// Dir is the runtime's own absolute directory. The caller keeps other processes out of it.
	Dir string
	// Name is unique on this host and the same in every run. It names the cgroups.
	Name string
	// ClaimsDir is where all of a host's nodes note the ID ranges that they use.
	ClaimsDir string
	GuestPath string
	// CLIPath is the program that a Spec may ask for. Until one does, it need not exist.
	CLIPath string
	// CRIUPath is the program for Checkpoint and Restore. The default is criu on PATH.
	CRIUPath string
	// RunscPath is gVisor's program. The default is runsc on PATH.
	RunscPath string
	// Usr is set on a rootless node.
	Usr HostUsr
	// Encrypt gives each disk a key of its own, which only the kernel holds.
	Encrypt  bool
	PoolSize int
	// Usual is what blanks are prepared for until the first Create.
	Usual   Resources
	Waivers []string
	Logger  *slog.Logger
	// MemoryCapBytes bounds the memory of all workloads together. Zero is no bound.
	MemoryCapBytes int64
	// Observe, unless nil, is told how long each stage of a box's life took. Calls may overlap. The stages
	// are blank_cgroups, blank_spawn, blank_disk, blank_connect, attach_limits, attach_volumes, attach_root,
	// restore, destroy_processes, and then side by side destroy_cgroups and destroy_disk.
	Observe func(stage string, took time.Duration)

	// These let tests break a create: before a named step, and within the set-up script.
	failStep    func(name string) error
	breakScript func(*spawn.Script)
}

// Spec describes a sandbox to the runtime. What its commands start from is for its guest to be told.
type Spec struct {
	// Layers are the directories of its root, bottom first.
	Layers []string
	// Saved are the layers of a snapshot, bottom first. They lie over Layers and PlatformLayer.
	Saved []SavedLayer
	// KeepLinks has a write to a hard-linked file of a layer show under all of its names.
	KeepLinks bool
	// Volumes stay the caller's to close.
	Volumes Volumes
	WithCLI bool
	Shell   Shell
	// ReadOnlySystem covers the root's programs, libraries and /etc.
	ReadOnlySystem bool
	// GVisor puts gVisor's kernel between the workload and the host's.
	GVisor bool
	// Datasets has the directories, bottom first, of each data set among the Volumes.
	Datasets map[string][]string
	// Beside, unless nil, is a box whose network it shares in place of having one.
	Beside *Box
	Resources
}

// SavedLayer is a directory of the node, or of the new detached mount that Mount returns if that is not nil.
type SavedLayer struct {
	Dir   string
	Mount func() (int, error) `json:"-"`
}

// Runtime makes and adopts boxes. It is safe for concurrent use.
type Runtime struct {
	cfg      Config
	rootless bool
	host     *cgroup.Host
	roots    *rootList
	ids      *idRanges
	guestFD  int // a sealed copy of the guest's program
	baseNS   int // the mount namespace that every blank starts as a copy of
	cli      *cliProgram
	mounters *mounters
	pool     *pool
	criu     criu.Program
	restored restoredPrograms

	spareDisks   spareDisks
	parked       parkedGroups
	crowdedAbove int

	stop       context.CancelFunc
	background sync.WaitGroup

	mu    sync.Mutex
	boxes map[*Box]struct{} // those with a root
	owned map[string]*Box   // by name: all of which any part may exist

	sweeping  sync.Mutex
	reclaimed int
}

// Open starts a runtime on a host that RequireHost has passed. Call Recover next.
func Open(cfg Config) (_ *Runtime, err error) {
	r := &Runtime{cfg: cfg, rootless: userns.Rootless(), guestFD: -1, baseNS: -1, crowdedAbove: crowdedAbove, boxes: map[*Box]struct{}{}, owned: map[string]*Box{}}
	r.criu.Path, r.restored.byDigest = cfg.CRIUPath, map[string]int{}
	r.cli = openCLI(cfg.CLIPath, filepath.Join(cfg.Dir, "cli"), filepath.Join(cfg.Dir, "platform", "cli"))
	defer func() {
		if err != nil {
			err = errors.Join(err, r.release())
		}
	}()
	if r.host, err = r.findCgroups(); err != nil {
		return nil, err
	}
	for _, dir := range []string{r.stageDir(), r.disksDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(writePlatformLayer(r.PlatformLayer()), r.checkEncryption()); err != nil {
		return nil, err
	}
	if r.guestFD, err = sealGuest(cfg.GuestPath); err != nil {
		return nil, err
	}
	if r.roots, err = openRoots(filepath.Join(cfg.Dir, rootsFile), r.host, r.cgroupName(), r.hierarchies()); err != nil {
		return nil, api.Errorf(api.CodeHostUnsupported, "make the node's cgroups (see `sandlot doctor`): %w", err)
	}
	if r.ids, err = openIDRanges(cfg.ClaimsDir, r.roots.current.Dirs[cgroup.PIDs]); err != nil {
		return nil, err
	}
	if r.baseNS, err = makeBaseNamespace(r.stageDir()); err != nil {
		return nil, api.Errorf(api.CodeHostUnsupported, "make the base mount namespace (see `sandlot doctor`): %w", err)
	}
	outlastSandboxes()
	r.mounters = newMounters()
	r.pool = newPool(r, cfg.PoolSize, cfg.Usual)
	return r, nil
}

func (r *Runtime) cgroupName() string { return "sandlot-" + r.cfg.Name }
func (r *Runtime) stageDir() string   { return filepath.Join(r.cfg.Dir, "stage") }
func (r *Runtime) disksDir() string   { return filepath.Join(r.cfg.Dir, "disks") }

// PlatformLayer returns the directory that lies over every image.
func (r *Runtime) PlatformLayer() string { return filepath.Join(r.cfg.Dir, "platform", "2") }

func (r *Runtime) waived(name string) bool { return slices.Contains(r.cfg.Waivers, name) }

func (r *Runtime) controllers() []string {
	controllers := []string{cgroup.PIDs}
	if !r.waived(WaiveMemoryLimit) {
		controllers = append(controllers, cgroup.Memory)
	}
	if !r.waived(WaiveCPULimit) {
		controllers = append(controllers, cgroup.CPU)
	}
	if !r.host.V2 && r.host.Has(cgroup.CPUAccount) {
		controllers = append(controllers, cgroup.CPUAccount)
	}
	return controllers
}

// hierarchies adds to the controllers what a sandbox is not shown.
func (r *Runtime) hierarchies() []string {
	if !r.host.V2 && r.host.Has(cgroup.Freezer) {
		return append(r.controllers(), cgroup.Freezer)
	}
	return r.controllers()
}

func (r *Runtime) observe(stage string, began time.Time) {
	if r.cfg.Observe != nil {
		r.cfg.Observe(stage, time.Since(began))
	}
}

// Cgroups returns "v1", "v2" or "none".
func (r *Runtime) Cgroups() string { return r.host.Version() }

// PoolReady returns how many blanks are waiting.
func (r *Runtime) PoolReady() int { return len(r.pool.ready) }

// startBackground starts the work that must not run before Recover has.
func (r *Runtime) startBackground() {
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.capMemory(ctx)
	r.pool.start(ctx, &r.background)
	r.background.Go(func() { r.balanceCPUs(ctx) })
	r.background.Go(func() { r.trimParked(ctx) })
}

// Create returns a box whose guest awaits its start request. A failure leaves nothing behind.
func (r *Runtime) Create(ctx context.Context, spec Spec) (*Box, error) {
	if err := r.checkFreeSpace(); err != nil {
		return nil, err
	}
	if spec.GVisor {
		return r.createInGVisor(ctx, spec)
	}
	blank := r.blankFor
	if spec.Beside != nil {
		blank = func(ctx context.Context, resources Resources) (*Box, error) {
			return r.blankBeside(ctx, resources, spec.Beside)
		}
	}
	b, err := blank(ctx, spec.Resources)
	if err != nil {
		return nil, err
	}
	if err := b.attach(spec); err != nil {
		return nil, b.abandon(err)
	}
	r.track(b)
	return b, nil
}

// blankFor goes past the pool for a sandbox that needs more controllers than a pooled blank has.
func (r *Runtime) blankFor(ctx context.Context, resources Resources) (*Box, error) {
	optional, err := r.offerControllers(resources)
	if err != nil {
		return nil, err
	}
	if len(optional) > 0 {
		return r.newBlank(ctx, resources, optional...)
	}
	return r.pool.take(ctx, resources.size())
}

// minFreeBytes is what the node's disk must have left for a create. Disks are sparse, so this is
// no promise that a sandbox can fill its own.
const minFreeBytes = 64 << 20

func (r *Runtime) checkFreeSpace() error {
	var fs unix.Statfs_t
	if err := unix.Statfs(r.cfg.Dir, &fs); err != nil {
		return fmt.Errorf("measure the node's disk: %w", err)
	}
	if free := fs.Bavail * uint64(fs.Bsize); free < minFreeBytes {
		return api.Errorf(api.CodeNodeDiskFull, "the node's disk has %d MiB free, and a sandbox needs %d", free>>20, minFreeBytes>>20)
	}
	return nil
}

func (r *Runtime) track(b *Box) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.boxes[b] = struct{}{}
}

func (r *Runtime) forget(b *Box) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.boxes, b)
}

// Close destroys the blanks and lets go of the boxes, which live on for the next Runtime to adopt.
// No other call may be under way.
func (r *Runtime) Close() error {
	if r.stop != nil {
		r.stop()
	}
	r.background.Wait()
	err := errors.Join(r.pool.drain(), r.drainParked())
	r.spareDisks.drain()
	r.spareDisks.trimLoops()
	for _, b := range r.liveBoxes() {
		b.letGo()
	}
	return errors.Join(err, r.release())
}

func (r *Runtime) release() error {
	if r.mounters != nil {
		r.mounters.close()
	}
	r.cli.close()
	r.restored.close()
	closeFD(&r.guestFD)
	closeFD(&r.baseNS)
	if r.ids != nil {
		r.ids.close()
	}
	if r.roots != nil {
		return r.roots.prune(false)
	}
	return nil
}

func closeFD(fd *int) {
	if *fd >= 0 {
		unix.Close(*fd)
		*fd = -1
	}
}
