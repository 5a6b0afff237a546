package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// InOwnNamespaces runs the test again in a process with private mounts, and a network that has only loopback.
// It reports whether this is that process.
func InOwnNamespaces(t *testing.T) bool {
	t.Helper()
	const marker = "SANDLOT_TEST_OWN_NAMESPACES"
	if os.Getenv(marker) != "" {
		if out, err := exec.Command(Program(t, "ip"), "link", "set", "lo", "up").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return true
	}
	Root(t)
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.v", "-test.short="+strconv.FormatBool(testing.Short()))
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	} else if bytes.Contains(out, []byte("--- SKIP: "+t.Name()+" ")) {
		t.Skipf("%s", out)
	} else {
		t.Logf("%s", out)
	}
	return false
}
