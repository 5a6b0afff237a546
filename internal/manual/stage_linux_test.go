package manual_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// hangLimit only stops a hang; it is no speed target.
const hangLimit = 2 * time.Minute

// programs are all that an example finds on its PATH. It runs as root, and a new one must not change this machine.
var programs = []string{"cat", "chmod", "cp", "curl", "grep", "jq", "mkdir", "openssl", "rm", "sleep", "tar", "xargs"}

// hosts names the machines that examples speak of.
const hosts = "127.0.0.1 localhost\n127.0.0.2 a\n127.0.0.3 b\n127.0.0.4 gateway\n127.0.0.5 collector\n"

// stage is a reader's machine: a node, a registry in the place of example.com, and the images that examples name.
type stage struct {
	env      []string
	registry string
}

func newStage(t *testing.T) *stage {
	repository, err := filepath.Abs(root)
	check(t, err)
	bash, path := testenv.Program(t, "bash"), t.TempDir()
	check(t, os.Symlink(bash, filepath.Join(path, "bash")))
	check(t, os.Symlink(testenv.Python(t), filepath.Join(path, "python3")))
	for _, name := range programs {
		check(t, os.Symlink(testenv.Program(t, name), filepath.Join(path, name)))
	}
	s := &stage{registry: startRegistry(t), env: []string{
		"PATH=" + path + ":" + filepath.Dir(testenv.Binary(t, "sandlot")), "full_path=" + os.Getenv("PATH"), "HOME=" + t.TempDir(),
		"repository=" + repository, "python=" + testenv.Python(t), "PYTHONPATH=" + filepath.Join(repository, "python"), "PYTHONPYCACHEPREFIX=" + t.TempDir(),
		"SANDLOT_RUN_DIR=" + t.TempDir(), "SANDLOT_DEFAULT_REGISTRY=localhost",
		"SANDLOT_CRIU=" + testenv.CRIU(t), "SANDLOT_RUNSC=" + testenv.Runsc(t),
	}}
	for _, dir := range []string{"/var/lib", "/srv", "/run"} {
		cover(t, dir, t.TempDir())
	}
	check(t, os.WriteFile("/run/hosts", []byte(hosts), 0o644))
	cover(t, "/etc/hosts", "/run/hosts")
	s.serve(t)
	s.run(t, readFile(t, "testdata/images.sh"))
	return s
}

// cover hides a path of this machine's, in the test's own mount namespace.
func cover(t *testing.T, path, with string) {
	check(t, unix.Mount(with, path, "", unix.MS_BIND, ""))
	t.Cleanup(func() { check(t, unix.Unmount(path, unix.MNT_DETACH)) })
}

func startRegistry(t *testing.T) string {
	registry := it.StartRegistry(t)
	busybox := readFile(t, testenv.Program(t, "busybox"))
	image := it.Image{Layers: [][]byte{it.Tar(t,
		it.Dir("bin"), it.File("bin/busybox", busybox).WithMode(0o755), it.Symlink("bin/sh", "busybox"),
		it.File("bin/pytest", "#!/bin/sh\n").WithMode(0o755))}}
	registry.Push(t, "team/task:v3", image)
	registry.Push(t, "team/task:17", image)
	return registry.Host
}

// serve leaves the default port and directory to the examples that start a node themselves.
func (s *stage) serve(t *testing.T) {
	node, err := tempnode.Start(t.Context(), tempnode.Config{
		Binary: testenv.Binary(t, "sandlot"), DataDir: t.TempDir(), PoolSize: 2, Env: append(slices.Clone(s.env), "PATH="+os.Getenv("PATH")),
		Flags: []string{"--no-pull=false", "--lazy-repository", s.registry + "/team/lazy", "--runtimes", "native,gvisor"},
	})
	check(t, err)
	t.Cleanup(func() { check(t, node.Stop()) })
	url, key := node.Address()
	s.env = append(s.env, "SANDLOT_URL="+url, "SANDLOT_API_KEY="+key)
}

// run gives a script a directory of its own, and the functions of testdata/shell.sh.
func (s *stage) run(t *testing.T, script string, env ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-c", readFile(t, "testdata/shell.sh")+s.localise(script))
	shell.Dir, shell.Env, shell.WaitDelay = t.TempDir(), slices.Concat(env, s.env), time.Second
	shell.Cancel = func() error { return shell.Process.Signal(syscall.SIGTERM) }
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if out, err := shell.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s\n%s", err, script, out)
		if shell.Process != nil {
			_ = syscall.Kill(-shell.Process.Pid, syscall.SIGTERM) // whatever it left in the background
		}
	}
}

// localise leads to the stage's registry, and away from this machine's /etc.
func (s *stage) localise(text string) string {
	return strings.NewReplacer("example.com/", s.registry+"/", "/etc/sandlot/", "/run/etc-sandlot/").Replace(text)
}
