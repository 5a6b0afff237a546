// Package docker makes sandboxes as containers of a Docker engine on this machine. It needs no privilege but the engine's socket.
package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
)

// WaiveDiskQuota is the name under which an operator accepts an engine whose storage has no quotas.
const WaiveDiskQuota = "docker-disk-quota"

// Config configures a Runtime.
type Config struct {
	// Dir is the runtime's own absolute directory, which the engine must see at the same path.
	Dir string
	// Name is unique on this host and the same in every run. It labels the containers.
	Name string
	// Host is the engine, in DOCKER_HOST's form.
	Host      string
	GuestPath string
	// These go without a limit.
	NoDiskQuota, NoMemoryLimit, NoCPULimit bool
	Logger                                 *slog.Logger
}

// Runtime makes and adopts boxes. It is safe for concurrent use.
type Runtime struct {
	cfg     Config
	engine  *engine
	cgroups string
	imports singleflight.Group
	opened  time.Time

	mu       sync.Mutex
	owned    map[string]*Box      // by name: all of which any part may exist
	lastUsed map[string]time.Time // by the name of an imported image
}

// callLimit bounds the calls that no request waits for, or that must not be cut short.
const callLimit = time.Minute

// Open checks that the engine can keep the limits. Call Recover next.
func Open(ctx context.Context, cfg Config) (_ *Runtime, err error) {
	r := &Runtime{cfg: cfg, opened: time.Now(), owned: map[string]*Box{}, lastUsed: map[string]time.Time{}}
	if r.engine, err = newEngine(cfg.Host); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	var info struct {
		MemoryLimit, CPUCfsQuota, PidsLimit bool
		CgroupVersion                       string
		SecurityOptions                     []string
	}
	if err := r.engine.call(ctx, http.MethodGet, "/info", nil, nil, &info); err != nil {
		return nil, api.Errorf(api.CodeHostUnsupported, "the docker runtime needs an engine: start one, or set DOCKER_HOST: %w", err)
	}
	// Docker would drop these with a warning.
	switch r.cgroups = "v" + info.CgroupVersion; {
	case !slices.ContainsFunc(info.SecurityOptions, isFilter):
		return nil, api.Errorf(api.CodeHostUnsupported, "the Docker engine gives containers no seccomp filter: use one that has seccomp, without --seccomp-profile unconfined")
	case !info.PidsLimit:
		return nil, api.Errorf(api.CodeHostUnsupported, "the Docker engine cannot limit processes: give it the pids cgroup controller")
	case !info.MemoryLimit && !cfg.NoMemoryLimit:
		return nil, api.Errorf(api.CodeHostUnsupported, "the Docker engine cannot limit memory: give it that cgroup controller, or go without by --waive memory-limit")
	case !info.CPUCfsQuota && !cfg.NoCPULimit:
		return nil, api.Errorf(api.CodeHostUnsupported, "the Docker engine cannot limit CPU time: give it that cgroup controller, or go without by --waive cpu-limit")
	}
	if err := os.MkdirAll(r.boxesDir(), 0o700); err != nil {
		return nil, err
	}
	return r, r.copyGuest()
}

func isFilter(option string) bool {
	return strings.HasPrefix(option, "name=seccomp") && !strings.HasSuffix(option, "profile=unconfined")
}

func (r *Runtime) boxesDir() string  { return filepath.Join(r.cfg.Dir, "boxes") }
func (r *Runtime) guestPath() string { return filepath.Join(r.cfg.Dir, guestName) }

// copyGuest makes the file that each container gets a link to while it starts.
func (r *Runtime) copyGuest() error {
	program, err := os.Open(r.cfg.GuestPath)
	if err != nil {
		return api.Errorf(api.CodeHostUnsupported, "the guest program must lie beside sandlot (`make build` puts it there): %w", err)
	}
	defer program.Close()
	_ = os.Remove(r.guestPath()) // running guests keep the old one
	file, err := os.OpenFile(r.guestPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, program)
	return errors.Join(err, file.Chmod(0o555), file.Close())
}

// Cgroups returns the engine's: "v1" or "v2".
func (r *Runtime) Cgroups() string { return r.cgroups }

// Recover returns, by name, those of an earlier run's boxes whose guests answer. They all run, paused or not before.
// Sweep destroys the rest.
func (r *Runtime) Recover(ctx context.Context, names []string) map[string]*Box {
	var adopting errgroup.Group
	adopting.SetLimit(8)
	for _, name := range names {
		adopting.Go(func() error {
			limited, cancel := context.WithTimeout(ctx, callLimit)
			defer cancel()
			b := r.newBox(name)
			_ = b.Thaw() // it fails unless the container is paused
			if err := b.connect(limited); err != nil {
				r.cfg.Logger.Warn("a guest did not answer", "box", name, "error", err)
				b.letGo()
				r.disown(b)
			}
			return nil
		})
	}
	_ = adopting.Wait() // none fails
	adopted := map[string]*Box{}
	for _, b := range r.boxes() {
		adopted[b.name] = b
	}
	return adopted
}

func (r *Runtime) newBox(name string) *Box {
	b := &Box{rt: r, name: name}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owned[name] = b
	return b
}

func (r *Runtime) disown(b *Box) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.owned, b.name)
}

func (r *Runtime) boxes() (all []*Box) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range r.owned {
		all = append(all, b)
	}
	return all
}

// Sweep destroys the containers and directories that belong to no box, and counts them. It also removes idle images.
func (r *Runtime) Sweep() (leftovers int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	var containers []struct{ Labels map[string]string }
	query := labelFilter(nodeLabel + "=" + r.cfg.Name)
	query.Set("all", "1")
	if err := r.engine.call(ctx, http.MethodGet, "/containers/json", query, nil, &containers); err != nil {
		return 0, fmt.Errorf("list the containers: %w", err)
	}
	var names []string
	for _, container := range containers {
		names = append(names, container.Labels[boxLabel])
	}
	entries, err := os.ReadDir(r.boxesDir())
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		r.mu.Lock()
		owned := r.owned[name] != nil
		r.mu.Unlock()
		if stray := (&Box{rt: r, name: name}); !owned && filepath.IsLocal(name) && stray.exists(ctx) {
			leftovers, err = leftovers+1, errors.Join(err, stray.Destroy())
		}
	}
	return leftovers, errors.Join(err, r.sweepImages(ctx))
}

// Close lets go of the boxes, which live on for the next Runtime to adopt.
func (r *Runtime) Close() {
	for _, b := range r.boxes() {
		b.letGo()
	}
	r.engine.client.CloseIdleConnections()
}
