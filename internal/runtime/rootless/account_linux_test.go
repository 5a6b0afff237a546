package rootless_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// No account of the machine's has these.
const userID, firstSubordinate = 54321, 900_000_000

// grants are what an administrator has given a user.
type grants struct{ subordinates, cgroup bool }

var everyKind = map[string]grants{"Everything": {true, true}, "NoCgroup": {true, false}, "Nothing": {}}

// waivers returns what a node then needs, in the order that it names them.
func (g grants) waivers() (names []string) {
	if !g.subordinates {
		names = append(names, "users")
	}
	if !g.cgroup {
		names = append(names, "cgroups", "memory-limit", "cpu-limit")
	}
	return append(names, "disk-quota", "disjoint-ids", "directory-rename", "snapshot-links")
}

// account is an ordinary user, who is known only in the mount namespaces of its commands.
type account struct {
	*testing.T
	grants
	dir, home string
	// sandlot and login run the program, and any command, as that user.
	sandlot, login string
}

func newAccount(t *testing.T, g grants) *account {
	testenv.Root(t)
	dir, err := tempnode.MakeDir("sandlot-rootless-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	a := &account{t, g, dir, dir + "/home", dir + "/sandlot", dir + "/login"}
	check(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(a.home, 0o700), os.Chown(a.home, userID, userID)))
	ranges := ""
	if g.subordinates {
		testenv.Program(t, "newuidmap")
		ranges = fmt.Sprintf("ada:%d:65536\n", firstSubordinate)
		a.put("etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\nada:x:%d:%[1]d::/:/bin/sh\n", userID))
	}
	a.put("etc/subuid", ranges)
	a.put("etc/subgid", ranges)
	a.put("bin/.keep", "")
	a.put("login", fmt.Sprintf(`#!/bin/sh -e
[ -n "$UNSHARED" ] || UNSHARED=1 exec %s --mount "$0" "$@"
unset UNSHARED SANDLOT_URL SANDLOT_RUN_DIR SANDLOT_CONFIG XDG_CONFIG_HOME XDG_STATE_HOME
mount -t overlay -o 'ro,lowerdir=%[2]s/etc:/etc' overlay /etc
mount --bind -o ro '%[3]s' '%[2]s/bin'
%[4]s
export HOME='%[2]s/home' TMPDIR='%[2]s/home' SANDLOT_NO_PULL=1 SANDLOT_DEFAULT_REGISTRY=localhost PATH='%[2]s/bin':$PATH
cd
exec %[5]s --reuid %[6]d --regid %[6]d --clear-groups --pdeathsig keep "$@"
`, testenv.Program(t, "unshare"), dir, filepath.Dir(testenv.Binary(t, "sandlot")), a.delegate(), testenv.Program(t, "setpriv"), userID))
	a.put("sandlot", "#!/bin/sh\nexec '"+a.login+"' sandlot \"$@\"\n")
	return a
}

func (a *account) put(name, text string) {
	path := filepath.Join(a.dir, name)
	check(a.T, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Chmod(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755), os.Chmod(path, 0o755)))
}

// delegate gives the user a cgroup as systemd does, and returns shell text that enters a new scope there.
func (a *account) delegate() (enter string) {
	if !a.cgroup {
		return ""
	}
	host, err := cgroup.Detect()
	check(a.T, err)
	controllers := []string{cgroup.PIDs, cgroup.Memory, cgroup.CPU}
	if !host.V2 {
		controllers = append(controllers, cgroup.CPUAccount, cgroup.Freezer)
	}
	root, err := host.PlanRoot("sandlot-user-"+rand.Text(), controllers)
	check(a.T, err)
	dirs := slices.Compact(slices.Sorted(maps.Values(root.Dirs)))
	a.Cleanup(func() {
		for _, dir := range dirs {
			testenv.Eventually(a, "the user's cgroups are empty", func() bool { return removeCgroups(dir) == nil })
		}
	})
	check(a.T, root.Make())
	for _, dir := range dirs {
		enter += fmt.Sprintf(`for cgroup in '%[1]s' '%[1]s'/run-$$.scope; do
	[ -d "$cgroup" ] || mkdir "$cgroup"
	chown %[2]d:%[2]d "$cgroup" "$cgroup/cgroup.procs" $(ls "$cgroup/cgroup.subtree_control" "$cgroup/tasks" 2>/dev/null)
done
echo $$ >"$cgroup/cgroup.procs"
`, dir, userID)
	}
	return enter
}

func removeCgroups(top string) (err error) {
	var dirs []string
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error { // the removals tell
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

// try returns all that shell text prints, with the waivers that the user needs.
func (a *account) try(text string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute) // only stops a hang
	defer cancel()
	cmd := exec.CommandContext(ctx, a.login, "sh", "-ec", text)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "SANDLOT_DATA=", "SANDLOT_WAIVE="+strings.Join(a.waivers(), ",")), time.Minute
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (a *account) sh(text string) string {
	a.Helper()
	out, err := a.try(text)
	if err != nil {
		a.Fatalf("%s: %v\n%s", text, err, out)
	}
	return out
}

func (a *account) want(text, want string) {
	a.Helper()
	if got := a.sh(text); got != want {
		a.Errorf("%s:\n got %q\nwant %q", text, got, want)
	}
}

// refused requires a failure that says each of those things.
func (a *account) refused(text string, wants ...string) {
	a.Helper()
	got, err := a.try(text)
	if err == nil || slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(got, want) }) {
		a.Errorf("%s: got %v, and want a failure with %q:\n%s", text, err, wants, got)
	}
}

// serve starts a node, which ends with that test.
func (a *account) serve(t *testing.T, flags ...string) *tempnode.Node {
	n, err := tempnode.Start(t.Context(), tempnode.Config{
		Binary: a.sandlot, DataDir: a.home + "/" + rand.Text(), PoolSize: 1, Waivers: append(a.waivers(), "verdict-guard"), Flags: flags,
	})
	check(t, err)
	t.Cleanup(func() { check(t, n.Stop()) })
	return n
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
