package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tether"
)

const (
	// DockerImage is the name of the root that StartDocker imports.
	DockerImage = "bench"
	// daemonLimit bounds the engine's start and its stop.
	daemonLimit = time.Minute
)

// daemonScript is the first process of the engine's namespaces, so that its end takes every shim and
// mount along. The empty /run hides the machine's own containerd, which dockerd would otherwise use;
// the other two keep what dockerd and containerd write there off the host.
const daemonScript = `
mount -t proc proc /proc || exit
mount -t tmpfs tmpfs /run || exit
if [ -d /etc/docker ]; then mount -t tmpfs tmpfs /etc/docker || exit; fi
case $(command -v dockerd) in /opt/*) ;; *) if [ -d /opt ]; then mount -t tmpfs tmpfs /opt || exit; fi ;; esac
dockerd "$@" &
trap 'kill $!; wait $!; exit' TERM
wait $!
`

// Docker is a private engine.
type Docker struct {
	// Version names the engine and its storage driver.
	Version string

	dir, cgroup string
	daemon      *exec.Cmd
	exited      chan struct{}
	log         bytes.Buffer // read once exited is closed
}

// StartDocker starts an engine that keeps its state in dir, and imports the root filesystem tar
// unless an earlier engine in dir has.
func StartDocker(ctx context.Context, dir, rootTar string) (*Docker, error) {
	d, err := StartEmptyDocker(ctx, dir)
	if err != nil {
		return nil, err
	}
	if _, missing := d.cli(ctx, "image", "inspect", DockerImage); missing != nil {
		if _, err := d.cli(ctx, "import", rootTar, DockerImage); err != nil {
			return nil, errors.Join(err, d.Stop())
		}
	}
	return d, nil
}

// StartEmptyDocker starts an engine with no image and no network.
func StartEmptyDocker(ctx context.Context, dir string) (*Docker, error) {
	return startEngine(ctx, dir, syscall.CLONE_NEWNET, "--bridge", "none")
}

// StartBridgedDocker starts an empty engine that can publish ports. It adds a bridge to this
// process's network namespace, which must therefore be a private one.
func StartBridgedDocker(ctx context.Context, dir string) (*Docker, error) {
	return startEngine(ctx, dir, 0)
}

func startEngine(ctx context.Context, dir string, namespaces uintptr, flags ...string) (*Docker, error) {
	if err := requirePrograms("docker", "dockerd"); err != nil {
		return nil, err
	}
	d := &Docker{dir: dir, cgroup: newCgroupName(), exited: make(chan struct{})}
	if err := d.startDaemon(namespaces, flags); err != nil {
		return nil, fmt.Errorf("start dockerd: %w", err)
	}
	if err := d.awaitDaemon(ctx); err != nil {
		return nil, errors.Join(err, d.Stop())
	}
	return d, nil
}

// Command returns the start of a command line for this engine.
func (d *Docker) Command() []string {
	return []string{"docker", "--config", d.dir, "--host", d.Host()}
}

// Host returns the engine's DOCKER_HOST.
func (d *Docker) Host() string { return "unix://" + filepath.Join(d.dir, "sock") }

// DataDir returns where the engine keeps its images and containers.
func (d *Docker) DataDir() string { return filepath.Join(d.dir, "data") }

func (d *Docker) startDaemon(namespaces uintptr, flags []string) error {
	config := filepath.Join(d.dir, "daemon.json")
	if err := errors.Join(os.MkdirAll(d.dir, 0o700), os.WriteFile(config, []byte("{}"), 0o600)); err != nil {
		return err
	}
	d.daemon = command(context.Background(), "sh", "-c", daemonScript, "sh",
		"--config-file", config, "--host", d.Host(), "--data-root", d.DataDir(),
		"--exec-root", "/run/bench", "--pidfile", "/run/bench.pid", "--log-level", "error",
		"--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false",
		// A relative parent nests under this process's own cgroup.
		"--exec-opt", "native.cgroupdriver=cgroupfs", "--cgroup-parent", d.cgroup)
	d.daemon.Args = append(d.daemon.Args, flags...)
	attr := d.daemon.SysProcAttr
	attr.Cloneflags, attr.Unshareflags = syscall.CLONE_NEWPID|namespaces, syscall.CLONE_NEWNS
	d.daemon.Stdout, d.daemon.Stderr = &d.log, &d.log
	exited, err := tether.Start(d.daemon, syscall.SIGKILL)
	if err != nil {
		return err
	}
	go func() {
		<-exited // its log says more than its status
		close(d.exited)
	}()
	return nil
}

func (d *Docker) awaitDaemon(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, daemonLimit)
	defer cancel()
	for {
		if d.Version, err = d.cli(ctx, "info", "--format", "{{.ServerVersion}} on {{.Driver}}"); err == nil && !strings.HasPrefix(d.Version, "on") {
			return nil
		}
		select {
		case <-d.exited:
			return fmt.Errorf("dockerd ended: %s", bytes.TrimSpace(d.log.Bytes()))
		case <-ctx.Done():
			return fmt.Errorf("wait for dockerd: %w", errors.Join(ctx.Err(), err))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (d *Docker) cli(ctx context.Context, args ...string) (string, error) {
	return output(ctx, "docker", append(d.Command()[1:], args...)...)
}

func (d *Docker) run(ctx context.Context, mode string, argv ...string) (string, error) {
	return d.runImage(ctx, mode, DockerImage, argv)
}

func (d *Docker) runImage(ctx context.Context, mode, image string, argv []string, flags ...string) (string, error) {
	return d.cli(ctx, slices.Concat([]string{
		"run", mode, "--pull", "never", "--network", "none", "--cpus", strconv.Itoa(api.DefaultCPUs),
		"--memory", strconv.Itoa(api.DefaultMemoryMB) + "m", "--pids-limit", strconv.Itoa(api.DefaultPIDs),
	}, flags, []string{image}, argv)...)
}

// RunTrue runs /bin/true with `docker run --rm`.
func (d *Docker) RunTrue(ctx context.Context) error {
	_, err := d.run(ctx, "--rm", "/bin/true")
	return err
}

// StartIdle returns a container that waits until the engine stops.
func (d *Docker) StartIdle(ctx context.Context) (string, error) {
	return d.run(ctx, "--detach", "sleep", "86400")
}

// ExecTrue runs /bin/true with `docker exec`.
func (d *Docker) ExecTrue(ctx context.Context, container string) error {
	_, err := d.cli(ctx, "exec", container, "/bin/true")
	return err
}

// CopyIn puts a file of the host in a container's root.
func (d *Docker) CopyIn(ctx context.Context, container, file string) error {
	_, err := d.cli(ctx, "cp", file, container+":/")
	return err
}

// Commit runs `docker commit`.
func (d *Docker) Commit(ctx context.Context, container string) error {
	_, err := d.cli(ctx, "commit", container)
	return err
}

// Stop ends the engine and its containers, and leaves nothing mounted in its directory.
func (d *Docker) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), daemonLimit)
	defer cancel()
	// This only saves the ten seconds that the engine would give each container.
	if containers, _ := d.cli(ctx, "ps", "--all", "--quiet"); containers != "" {
		_, _ = d.cli(ctx, append([]string{"rm", "--force"}, strings.Fields(containers)...)...)
	}
	_ = d.daemon.Process.Signal(syscall.SIGTERM) // it may have ended
	defer context.AfterFunc(ctx, func() { _ = d.daemon.Process.Kill() })()
	<-d.exited
	return removeCgroups(d.cgroup)
}
