package node

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/docker"
	"github.com/sandlot-rl/sandlot/internal/runtime/gvisor"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// box is what every runtime makes. Snapshots, swap and monitoring need a *native.Box, which holds gVisor too.
type box interface {
	Guest() *wire.Session
	Kill() error
	Destroy() error
	Freeze(context.Context) error
	Thaw() error
	Frozen() bool
	Usage() (api.Usage, error)
	HasNetwork() bool
	OpenNetwork() (egress.Link, error)
	// GuestSharesLimits reports whether the guest is frozen with the workload, and can die of its limits.
	GuestSharesLimits() bool
	// Wrecked says what the workload did to end the guest, or returns "".
	Wrecked() string
}

func stateOf(b box) native.State {
	if container, ok := b.(*docker.Box); ok {
		return native.State{Name: container.Name(), Frozen: b.Frozen(), Network: b.HasNetwork()}
	}
	return b.(*native.Box).State()
}

var knownRuntimes = []string{api.RuntimeNative, api.RuntimeGVisor, api.RuntimeDocker}

// DefaultRuntimes leaves out Docker, which isolates less, and gVisor where it lacks root.
func DefaultRuntimes() []string {
	if userns.Unprivileged() {
		return []string{api.RuntimeNative}
	}
	return []string{api.RuntimeNative, api.RuntimeGVisor}
}

// NeedsHost reports whether a node with these runtimes makes namespaces and cgroups itself.
func NeedsHost(runtimes []string) bool {
	return len(runtimes) == 0 || slices.ContainsFunc(runtimes, func(name string) bool { return name != api.RuntimeDocker })
}

// NativeWaivers leaves out the one that concerns Docker alone.
func NativeWaivers(waivers []string) []string {
	return slices.DeleteFunc(slices.Clone(waivers), func(name string) bool { return name == docker.WaiveDiskQuota })
}

// CheckNames finds a misspelt runtime or waiver, and does not look at the host.
func (cfg *Config) CheckNames() error {
	check := func(flag string, names, known []string) error {
		for _, name := range names {
			if !slices.Contains(known, name) {
				return api.Errorf(api.CodeInvalidRequest, "--%s cannot have %q: choose from %s", flag, name, strings.Join(known, ", "))
			}
		}
		return nil
	}
	return firstError(check("runtimes", cfg.Runtimes, knownRuntimes), check("waive", NativeWaivers(cfg.Waivers), native.KnownWaivers()))
}

func (cfg *Config) checkRuntimes() error {
	if len(cfg.Runtimes) == 0 {
		cfg.Runtimes = DefaultRuntimes()
	}
	for _, name := range cfg.Runtimes {
		if !slices.Contains(knownRuntimes, name) {
			return invalid("the runtimes are %s, and none is named %.64q", strings.Join(knownRuntimes, ", "), name)
		}
	}
	if !NeedsHost(cfg.Runtimes) {
		return nil
	}
	cfg.Waivers = native.InEffect(cfg.Waivers)
	return firstError(cfg.checkRootless(), native.RequireHost(NativeWaivers(cfg.Waivers)))
}

// offeredRuntimes leaves out gVisor while there is no runsc, so that gateways place its sandboxes elsewhere.
// Ahead of native it stays: callers take defaults from the order, and must fail rather than get less isolation.
func (n *Node) offeredRuntimes() []string {
	offered := slices.Clone(n.cfg.Runtimes)
	if i := slices.Index(offered, api.RuntimeGVisor); i > 0 && slices.Contains(offered[:i], api.RuntimeNative) {
		if _, err := gvisor.Find(n.cfg.RunscPath); err != nil {
			return slices.Delete(offered, i, i+1)
		}
	}
	return offered
}

// waiversOf returns those that bear on a runtime's sandboxes.
func (n *Node) waiversOf(runtime string) []string {
	if runtime == api.RuntimeDocker {
		return slices.DeleteFunc(slices.Clone(n.cfg.Waivers), func(name string) bool {
			return name != docker.WaiveDiskQuota && name != native.WaiveMemoryLimit && name != native.WaiveCPULimit
		})
	}
	return NativeWaivers(n.cfg.Waivers)
}

func (n *Node) openRuntimes(ctx context.Context) (err error) {
	cfg := &n.cfg
	if slices.Contains(cfg.Runtimes, api.RuntimeDocker) {
		waived := func(name string) bool { return slices.Contains(cfg.Waivers, name) }
		if n.docker, err = docker.Open(ctx, docker.Config{
			Dir: filepath.Join(cfg.DataDir, "docker"), Name: n.data.instance, Host: cfg.DockerHost, GuestPath: cfg.GuestPath, Logger: n.log,
			NoDiskQuota: waived(docker.WaiveDiskQuota), NoMemoryLimit: waived(native.WaiveMemoryLimit), NoCPULimit: waived(native.WaiveCPULimit),
		}); err != nil {
			return err
		}
	}
	if !NeedsHost(cfg.Runtimes) {
		return nil
	}
	if err := os.MkdirAll(cfg.RunDir, 0o700); err != nil {
		return err
	}
	if err := n.mountUsr(); err != nil {
		return err
	}
	n.runtime, err = native.Open(native.Config{
		Dir: runtimeDir(cfg.DataDir), Usr: n.usr, Name: n.data.instance, ClaimsDir: filepath.Join(cfg.RunDir, "ids"),
		GuestPath: cfg.GuestPath, CLIPath: cfg.CLIPath, PoolSize: cfg.PoolSize, Usual: resourcesOf(withDefaults(api.CreateRequest{})),
		Waivers: cfg.Waivers, Logger: n.log, MemoryCapBytes: n.capacity.ceiling, CRIUPath: cfg.CRIUPath, RunscPath: cfg.RunscPath, Encrypt: n.key != nil,
		Observe: func(stage string, took time.Duration) { n.metrics.Stage("runtime", stage, took) },
	})
	return err
}

// recoverBoxes adopts the boxes of those records, by name, and destroys all others.
func (n *Node) recoverBoxes(ctx context.Context, records []record) (map[string]box, error) {
	var states []native.State
	var containers []string
	for _, r := range records {
		switch {
		case r.Sandbox.State != api.StateRunning && r.Sandbox.State != api.StatePaused:
		case r.Sandbox.Runtime == api.RuntimeDocker && n.docker != nil:
			containers = append(containers, r.Box.Name)
		case r.Sandbox.Runtime != api.RuntimeDocker && n.runtime != nil:
			states = append(states, r.Box)
		default:
			return nil, invalid("sandbox %s runs under %s: keep that among --runtimes until it is gone", r.Sandbox.ID, r.Sandbox.Runtime)
		}
	}
	boxes := map[string]box{}
	if n.runtime != nil {
		adopted, err := n.runtime.Recover(ctx, states)
		if err != nil {
			return nil, err
		}
		n.metrics.Leftovers(n.runtime.Reclaimed())
		for name, b := range adopted {
			boxes[name] = b
		}
	}
	if n.docker != nil {
		for name, b := range n.docker.Recover(ctx, containers) {
			boxes[name] = b
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		leftovers, err := n.docker.Sweep()
		if n.metrics.Leftovers(leftovers); err != nil {
			n.log.Error("could not reclaim all that an earlier run left", "error", err)
		}
	}
	return boxes, nil
}

func (n *Node) sweepBoxes() (leftovers int, err error) {
	if n.runtime != nil {
		leftovers, err = n.runtime.Sweep()
	}
	if n.docker != nil {
		containers, errDocker := n.docker.Sweep()
		leftovers, err = leftovers+containers, errors.Join(err, errDocker)
	}
	return leftovers, err
}

func (n *Node) cgroups() string {
	if n.runtime == nil {
		return n.docker.Cgroups()
	}
	return n.runtime.Cgroups()
}

// pool returns how many blanks the node keeps, and how many are ready.
func (n *Node) pool() (size, ready int) {
	if n.runtime == nil {
		return 0, 0
	}
	return n.runtime.PoolSize(), n.runtime.PoolReady()
}

func unsupported(runtime, feature string) error {
	return api.Errorf(api.CodeRuntimeUnsupported, "the %s runtime has no %s: use another, or go without", runtime, feature)
}

// checkCanSave says whether a runtime's sandboxes have snapshots, with memory or without.
func (n *Node) checkCanSave(runtime string, memory bool) error {
	switch {
	case runtime == api.RuntimeDocker:
		return unsupported(runtime, "snapshots, forks or hibernation")
	case !memory:
		return nil
	case runtime == api.RuntimeGVisor:
		return unsupported(runtime, "memory snapshots or hibernation")
	}
	return n.runtime.CheckCRIU()
}

// checkRuntime refuses a plan that its runtime could not carry out, now or later, when nobody is there to be told.
func (n *Node) checkRuntime(p *plan) error {
	req := &p.Request
	if !slices.Contains(n.cfg.Runtimes, req.Runtime) {
		return api.Errorf(api.CodeHostUnsupported, "this node has no %s runtime, only %s: its operator chooses with --runtimes", req.Runtime, strings.Join(n.offeredRuntimes(), " and "))
	}
	watched := len(req.DenyPrograms)+len(req.Watch) > 0
	lacks := map[string]bool{"deny_programs or watch": watched && req.Runtime != api.RuntimeNative}
	if req.Runtime != api.RuntimeNative {
		lacks["monitoring, which its job's on_finding needs"] = n.jobNamed(req.Job).OnFinding != ""
	}
	if io := req.IO; req.Runtime == api.RuntimeGVisor && io != nil && (io.WriteMBps > 0 || io.WriteIOPS > 0) {
		lacks["limit on writes under cgroup v1"] = n.cgroups() != "v2" // it makes them all buffered ones
	}
	if req.Runtime == api.RuntimeDocker {
		maps.Copy(lacks, map[string]bool{
			"volumes": len(req.Volumes) > 0, "with_cli": req.WithCLI, "io settings": req.IO != nil,
			"strict profile": req.Profile == api.ProfileStrict, "encryption, which this node requires": n.key != nil,
		})
	}
	for _, feature := range slices.Sorted(maps.Keys(lacks)) {
		if lacks[feature] {
			return unsupported(req.Runtime, feature)
		}
	}
	if req.Encrypted && n.key == nil {
		return api.Errorf(api.CodeKeyUnavailable, "this node does not encrypt: start it with --encryption-key-file")
	}
	schedule := cmp.Or(req.Snapshots, new(api.SnapshotSchedule))
	if memory := p.memory || req.OnIdle == api.ActionHibernate || req.OnTTL == api.ActionHibernate || schedule.Memory; memory || p.base != nil || scheduleOf(schedule) != nil {
		if err := n.checkCanSave(req.Runtime, memory); err != nil {
			return err
		}
	}
	return n.checkMonitored("deny_programs or watch", watched)
}
