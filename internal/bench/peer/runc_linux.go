package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandlot-rl/sandlot/api"
)

// Runc is a bundle that any number of containers share. Its root is read-only and it has no seccomp
// filter, as `runc spec` has it, so runc does less work than the others.
type Runc struct {
	Version string

	dir, prefix string
	started     atomic.Int64
}

// PrepareRunc makes the bundle in dir from a root filesystem tar.
func PrepareRunc(ctx context.Context, dir, rootTar string) (*Runc, error) {
	if err := requirePrograms("runc", "tar"); err != nil {
		return nil, err
	}
	r := &Runc{dir: dir, prefix: newCgroupName()}
	root := filepath.Join(dir, "rootfs")
	if err := os.MkdirAll(root, 0o755); err != nil {
		return nil, err
	}
	if _, err := output(ctx, "tar", "--extract", "--numeric-owner", "--file", rootTar, "--directory", root); err != nil {
		return nil, err
	}
	if err := r.writeSpec(ctx); err != nil {
		return nil, fmt.Errorf("write runc's configuration: %w", err)
	}
	version, err := r.cli(ctx, "--version")
	r.Version, _, _ = strings.Cut(strings.TrimPrefix(version, "runc version "), "\n")
	return r, err
}

func (r *Runc) writeSpec(ctx context.Context) error {
	if _, err := r.cli(ctx, "spec", "--bundle", r.dir); err != nil {
		return err
	}
	path := filepath.Join(r.dir, "config.json")
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var spec specs.Spec
	if err := json.Unmarshal(text, &spec); err != nil {
		return err
	}
	const period = 100_000
	spec.Process.Terminal, spec.Process.Args = false, []string{"/bin/true"}
	// With no cgroupsPath, each container's cgroup is its name, placed by this process's own.
	limits := spec.Linux.Resources
	limits.Memory = &specs.LinuxMemory{Limit: new(int64(api.DefaultMemoryMB << 20))}
	limits.Pids = &specs.LinuxPids{Limit: new(int64(api.DefaultPIDs))}
	limits.CPU = &specs.LinuxCPU{Period: new(uint64(period)), Quota: new(int64(api.DefaultCPUs * period))}
	if text, err = json.Marshal(spec); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

func (r *Runc) cli(ctx context.Context, args ...string) (string, error) {
	return output(ctx, "runc", append([]string{"--root", filepath.Join(r.dir, "state")}, args...)...)
}

// RunTrue runs /bin/true with `runc run`, which also deletes the container.
func (r *Runc) RunTrue(ctx context.Context) error {
	_, err := r.cli(ctx, "run", "--bundle", r.dir, fmt.Sprintf("%s-%d", r.prefix, r.started.Add(1)))
	return err
}

// Close deletes what failed runs left.
func (r *Runc) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	containers, err := r.cli(ctx, "list", "--quiet")
	for _, name := range strings.Fields(containers) {
		_, deleteErr := r.cli(ctx, "delete", "--force", name)
		err = errors.Join(err, deleteErr)
	}
	return errors.Join(err, removeCgroups(r.prefix))
}
