// Package ordinary makes a user without root, who is known only in the mount namespaces of its commands.
package ordinary

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// ID is the user's and its group's. No account of the machine's has it, or the subordinate ones.
const ID, firstSubordinate = 54321, 900_000_000

// Grants are what an administrator has given a user.
type Grants struct{ Subordinates, Cgroup bool }

// User has a directory, which holds its home and two scripts.
type User struct {
	t         *testing.T
	Dir, Home string
	// Sandlot and Login run the program, and any command, as that user.
	Sandlot, Login string
}

// NewUser makes one, whose files and cgroups go when the test ends.
func NewUser(t *testing.T, g Grants) *User {
	testenv.Root(t)
	dir, err := tempnode.MakeDir("sandlot-rootless-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	u := &User{t, dir, dir + "/home", dir + "/sandlot", dir + "/login"}
	check(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(u.Home, 0o700), os.Chown(u.Home, ID, ID)))
	ranges := ""
	if g.Subordinates {
		testenv.Program(t, "newuidmap")
		ranges = fmt.Sprintf("ada:%d:65536\n", firstSubordinate)
		u.Put("etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\nada:x:%d:%[1]d::/:/bin/sh\n", ID))
	}
	u.Put("etc/subuid", ranges)
	u.Put("etc/subgid", ranges)
	u.Put("bin/.keep", "")
	enter := ""
	if g.Cgroup {
		enter = delegate(t)
	}
	u.Put("login", fmt.Sprintf(`#!/bin/sh -e
PATH='%[7]s'
[ -n "$UNSHARED" ] || UNSHARED=1 exec %[1]s --mount "$0" "$@"
unset UNSHARED SANDLOT_URL SANDLOT_RUN_DIR SANDLOT_CONFIG XDG_CONFIG_HOME XDG_STATE_HOME
mount -t overlay -o 'ro,lowerdir=%[2]s/etc:/etc' overlay /etc
mount --bind -o ro '%[3]s' '%[2]s/bin'
%[4]s
export HOME='%[2]s/home' TMPDIR='%[2]s/home' SANDLOT_NO_PULL=1 SANDLOT_DEFAULT_REGISTRY=localhost PATH='%[2]s/bin':$PATH
cd
exec %[5]s --reuid %[6]d --regid %[6]d --clear-groups --pdeathsig keep "$@"
`, testenv.Program(t, "unshare"), dir, filepath.Dir(testenv.Binary(t, "sandlot")), enter, testenv.Program(t, "setpriv"), ID, os.Getenv("PATH")))
	u.Put("sandlot", "#!/bin/sh\nexec '"+u.Login+"' sandlot \"$@\"\n")
	return u
}

// Put writes a file beneath Dir, for all to read and run.
func (u *User) Put(name, text string) {
	path := filepath.Join(u.Dir, name)
	check(u.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Chmod(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755), os.Chmod(path, 0o755)))
}

// delegate gives the user a cgroup as systemd does, and returns shell text that enters a new scope there.
func delegate(t *testing.T) (enter string) {
	host, err := cgroup.Detect()
	check(t, err)
	controllers := []string{cgroup.PIDs, cgroup.Memory, cgroup.CPU}
	if !host.V2 {
		controllers = append(controllers, cgroup.CPUAccount, cgroup.Freezer)
	}
	root, err := host.PlanRoot("sandlot-user-"+rand.Text(), controllers)
	check(t, err)
	dirs := slices.Compact(slices.Sorted(maps.Values(root.Dirs)))
	t.Cleanup(func() {
		for _, dir := range dirs {
			testenv.Eventually(t, "the user's cgroups are empty", func() bool { return removeCgroups(dir) == nil })
		}
	})
	check(t, root.Make())
	for _, dir := range dirs {
		enter += fmt.Sprintf(`for cgroup in '%[1]s' '%[1]s'/run-$$.scope; do
	[ -d "$cgroup" ] || mkdir "$cgroup"
	chown %[2]d:%[2]d "$cgroup" "$cgroup/cgroup.procs" $(ls "$cgroup/cgroup.subtree_control" "$cgroup/tasks" 2>/dev/null)
done
echo $$ >"$cgroup/cgroup.procs"
`, dir, ID)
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

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
