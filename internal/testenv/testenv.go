// Package testenv finds what tests need from the machine, and skips with the reason when it is missing.
package testenv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// Missing skips the test, or fails it where SANDLOT_TEST_STRICT=1 says that nothing may be missing.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("SANDLOT_TEST_STRICT") == "1" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Root requires the test to run as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "needs root: run make test")
	}
}

// Program returns the path of an outside program.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "needs %s: %v", name, err)
	}
	return path
}

// DebianImage returns the path of a real Debian root filesystem tar. Short runs leave the test out.
func DebianImage(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("short runs leave out the Debian image")
	}
	path := os.Getenv("SANDLOT_TEST_IMAGE")
	if path == "" {
		Missing(t, "needs a Debian image: run make test-image")
	}
	return path
}

// Binary returns the path of sandlot or sandlot-guest, which lie side by side in SANDLOT_TEST_BIN.
// Without that variable it is built into the module's bin directory.
func Binary(t testing.TB, name string) string {
	t.Helper()
	if dir := os.Getenv("SANDLOT_TEST_BIN"); dir != "" {
		return filepath.Join(dir, name)
	}
	path, err := buildGuest()
	if err == nil && name != "sandlot-guest" {
		path, err = buildCLI()
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var (
	buildGuest = sync.OnceValues(func() (string, error) { return build("sandlot-guest") })
	buildCLI   = sync.OnceValues(func() (string, error) { return build("sandlot") })
)

func build(name string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	module := filepath.Dir(strings.TrimSpace(string(goMod)))
	path := filepath.Join(module, "bin", name)
	cmd := exec.Command("go", "build", "-o", path, "./cmd/"+name)
	cmd.Dir = module
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, out)
	}
	return path, nil
}

// Eventually waits until done reports true. Its bound only stops a hang; it is no speed target.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Runsc returns the path of gVisor's program.
func Runsc(t testing.TB) string {
	t.Helper()
	path := os.Getenv("SANDLOT_TEST_RUNSC")
	if path == "" {
		Missing(t, "needs gVisor: run make runsc, or set SANDLOT_TEST_RUNSC")
	}
	return path
}

// TrustTool returns the path of cosign or trivy. Short runs leave the test out.
func TrustTool(t testing.TB, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skipf("short runs leave out %s", name)
	}
	if dir := os.Getenv("SANDLOT_TEST_TRUST_TOOLS"); dir != "" {
		name = filepath.Join(dir, name)
	}
	return Program(t, name)
}

// CRIU returns the path of a CRIU that can save a sandbox.
func CRIU(t testing.TB) string {
	t.Helper()
	path := os.Getenv("SANDLOT_TEST_CRIU")
	if path == "" {
		Missing(t, "needs CRIU: run make criu, or set SANDLOT_TEST_CRIU")
	}
	return path
}

// E2BSDKs returns the directory that has the npm SDKs, and Node as bin/node. Short runs leave the test out.
func E2BSDKs(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("short runs leave out the E2B SDKs")
	}
	dir := os.Getenv("SANDLOT_TEST_E2B")
	if dir == "" {
		Missing(t, "needs the E2B SDKs: run make e2b-sdks")
	}
	return dir
}

// Python returns an interpreter that can import the Python package's dependencies.
func Python(t testing.TB) string {
	t.Helper()
	python := Program(t, cmp.Or(os.Getenv("SANDLOT_TEST_PYTHON"), "python3"))
	if out, err := exec.Command(python, "-c", "import httpx").CombinedOutput(); err != nil {
		Missing(t, "needs Python with httpx: run make python-tools, or set PYTHON: %s", out)
	}
	return python
}
