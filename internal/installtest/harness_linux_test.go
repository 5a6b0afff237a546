// These tests install Sandlot in each way that docs/install.md gives, and then use it.
package installtest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const (
	// hangLimit only stops a hang; it is no speed target.
	hangLimit = 10 * time.Minute
	platform  = "linux/" + runtime.GOARCH
)

// shell runs text in an empty directory outside the checkout, with none of this machine's settings.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T) *shell {
	testenv.Root(t)
	dir, err := tempnode.MakeDir("install-") // short, for sockets
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	checkout, err := filepath.Abs("../..")
	check(t, err)
	built, err := filepath.Abs(testenv.Binary(t, "sandlot"))
	check(t, err)
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return slices.ContainsFunc([]string{"SANDLOT_", "DOCKER_", "GIT_"}, func(prefix string) bool { return strings.HasPrefix(v, prefix) })
	})
	return &shell{t, dir, append(env, "checkout="+checkout, "built="+filepath.Dir(built), "SANDLOT="+built, "GZIP_LEVEL=1", "SANDLOT_NO_PULL=1")}
}

// withPrivateNode keeps a node's files in the shell's directory.
func (s *shell) withPrivateNode() *shell {
	return s.with("SANDLOT_CONFIG="+os.DevNull, "SANDLOT_DATA="+s.dir+"/data", "SANDLOT_RUN_DIR="+s.dir+"/run")
}

func (s *shell) with(env ...string) *shell { return &shell{s.t, s.dir, slices.Concat(s.env, env)} }

func (s *shell) command(text string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", text)
	cmd.Dir, cmd.Env, cmd.WaitDelay = s.dir, s.env, time.Second
	return cmd
}

// run returns the trimmed output of text that must succeed.
func (s *shell) run(text string) string {
	s.t.Helper()
	var complaints strings.Builder
	cmd := s.command(text)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", text, err, out, &complaints)
	}
	return strings.TrimSpace(string(out))
}

func (s *shell) want(text, want string) {
	s.t.Helper()
	if got := s.run(text); got != want {
		s.t.Errorf("%s: got %q, want %q", text, got, want)
	}
}

func (s *shell) wantFailure(text, want string) {
	s.t.Helper()
	if out, err := s.command(text).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
		s.t.Errorf("%s: got %v and %q, want a failure with %q", text, err, out, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needsCheckout(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs have no checkout")
	}
}
