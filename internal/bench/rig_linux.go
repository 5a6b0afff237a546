package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/census"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
)

// rig is what a scenario works with. Whatever a scenario starts through it is stopped afterwards.
type rig struct {
	Options
	dir    string
	image  string
	nodeID string
	// nodeLog, if set, gets the log of each node that is started.
	nodeLog   io.Writer
	nodeFlags []string
	// volumes, if set, are mounted by each launch. The first is the node's volume root.
	volumes []api.Volume

	node       *tempnode.Node
	stopOthers []func() error
}

func (r *rig) dataDir() string { return filepath.Join(r.dir, "data") }

// prepare imports the image, which every later node then finds in the data directory.
func (r *rig) prepare(ctx context.Context) (Setting, error) {
	if err := r.startNode(ctx, 0); err != nil {
		return Setting{}, err
	}
	setting := Setting{CPU: cpuModel(), Image: r.image}
	if r.Image != "" {
		file, err := os.Open(r.Image)
		if err != nil {
			return setting, err
		}
		defer file.Close()
		r.image, setting.Image = "bench", filepath.Base(r.Image)
		if _, err := r.node.ImportImage(ctx, r.image, file); err != nil {
			return setting, fmt.Errorf("import %s: %w", r.Image, err)
		}
	}
	info, err := r.node.Info(ctx)
	if err != nil {
		return setting, err
	}
	r.nodeID, setting.CPUs, setting.Cgroups, setting.Version = info.ID, info.CPUs, info.Cgroups, info.Version
	usage, err := census.HostUsage("/proc", "/sys")
	var system unix.Utsname
	if err := errors.Join(err, unix.Uname(&system), operation(r.lifecycle).finish(ctx)); err != nil {
		return setting, err
	}
	setting.MemoryBytes, setting.Kernel = usage.Meminfo["MemTotal"], unix.ByteSliceToString(system.Release[:])
	return setting, r.flush()
}

func cpuModel() string {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(cpuinfo)) {
		if name, model, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			return strings.TrimSpace(model)
		}
	}
	return runtime.GOARCH
}

// flush writes out an unpacked image now, so that nobody's measurement pays for it.
func (r *rig) flush() error {
	dir, err := os.Open(r.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// startNode replaces the node with a new process, and waits for its pool to fill.
func (r *rig) startNode(ctx context.Context, poolSize int) (err error) {
	if err := r.stop(); err != nil {
		return err
	}
	cfg := tempnode.Config{Binary: r.Binary, DataDir: r.dataDir(), PoolSize: poolSize, Log: r.nodeLog, Flags: r.nodeFlags}
	if len(r.volumes) > 0 {
		cfg.VolumeRoot = r.volumes[0].HostPath
	}
	if r.node, err = tempnode.Start(ctx, cfg); err != nil {
		return err
	}
	return r.node.AwaitFullPool(ctx)
}

// stop ends the node and the peers.
func (r *rig) stop() (err error) {
	if r.node != nil {
		err = r.node.Stop()
	}
	for _, stop := range r.stopOthers {
		err = errors.Join(err, stop())
	}
	r.node, r.stopOthers = nil, nil
	return err
}

func (r *rig) wantsPeers() bool { return !r.NoPeers && r.Image != "" }

// startDocker stops whatever else runs and returns an engine, or nil if there is to be none.
func (r *rig) startDocker(ctx context.Context, result *Result) (*peer.Docker, error) {
	if err := r.stop(); err != nil || !r.wantsPeers() {
		return nil, err
	}
	docker, err := peer.StartDocker(ctx, filepath.Join(r.dir, "docker"), r.Image)
	if err != nil {
		return nil, excuseAbsence(err, result)
	}
	r.stopOthers = append(r.stopOthers, docker.Stop)
	result.note("Docker is %s: a private engine, with --network none and the same memory, process and CPU limits.", docker.Version)
	return docker, r.flush()
}

// startRunc is startDocker for runc.
func (r *rig) startRunc(ctx context.Context, result *Result) (*peer.Runc, error) {
	if err := r.stop(); err != nil || !r.wantsPeers() {
		return nil, err
	}
	dir, err := os.MkdirTemp(r.dir, "runc")
	if err != nil {
		return nil, err
	}
	runc, err := peer.PrepareRunc(ctx, dir, r.Image)
	if err != nil {
		return nil, excuseAbsence(err, result)
	}
	r.stopOthers = append(r.stopOthers, runc.Close)
	result.note("runc is %s: the same limits, a read-only root prepared once, and no seccomp filter.", runc.Version)
	return runc, r.flush()
}

func excuseAbsence(err error, result *Result) error {
	if !errors.Is(err, peer.ErrNotInstalled) {
		return fmt.Errorf("%w (--no-peers goes without)", err)
	}
	result.note("Not compared: %v.", err)
	return nil
}

var trueByArgv = api.ExecRequest{Argv: []string{"/bin/true"}}

func (r *rig) exec(ctx context.Context, id string, req api.ExecRequest) error {
	result, err := r.node.Exec(ctx, id, req)
	if err == nil && !result.OK() {
		err = fmt.Errorf("the command %s with status %d: %q", result.Outcome, result.ExitCode, result.Stderr)
	}
	return err
}

// launch returns a sandbox that has run one command.
func (r *rig) launch(ctx context.Context) (string, error) {
	sandbox, err := r.node.Create(ctx, api.CreateRequest{Image: r.image, Volumes: r.volumes})
	if err != nil {
		return "", err
	}
	if err := r.exec(ctx, sandbox.ID, trueByArgv); err != nil {
		return "", errors.Join(err, r.node.Destroy(ctx, sandbox.ID))
	}
	return sandbox.ID, nil
}

func (r *rig) lifecycle(ctx context.Context) error {
	id, err := r.launch(ctx)
	if err != nil {
		return err
	}
	return r.node.Destroy(ctx, id)
}

// withTwoVolumes has each sandbox of a scenario mount a directory and a file.
func withTwoVolumes(measure func(context.Context, *rig, *Result) error) func(context.Context, *rig, *Result) error {
	return func(ctx context.Context, r *rig, result *Result) error {
		dir := filepath.Join(r.dir, "volumes")
		file := filepath.Join(dir, "file")
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(file, nil, 0o600)); err != nil {
			return err
		}
		r.volumes = []api.Volume{{HostPath: dir, Path: "/mnt/directory"}, {HostPath: file, Path: "/mnt/file", ReadOnly: true}}
		defer func() { r.volumes = nil }()
		result.note("Each sandbox mounts two volumes.")
		return measure(ctx, r, result)
	}
}

// startWarmNode starts a node and has it make what it makes only once.
func (r *rig) startWarmNode(ctx context.Context) error {
	if err := r.startNode(ctx, r.PoolSize); err != nil {
		return err
	}
	return repeat(ctx, r.Concurrency[0], 4*r.Concurrency[0], r.lifecycle)
}
