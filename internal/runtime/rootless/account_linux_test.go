package rootless_test

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/testenv/ordinary"
)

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

// account is an ordinary user at work in a test.
type account struct {
	*testing.T
	grants
	*ordinary.User
}

func newAccount(t *testing.T, g grants) *account {
	return &account{t, g, ordinary.NewUser(t, ordinary.Grants{Subordinates: g.subordinates, Cgroup: g.cgroup})}
}

// try returns all that shell text prints, with the waivers that the user needs.
func (a *account) try(text string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute) // only stops a hang
	defer cancel()
	cmd := exec.CommandContext(ctx, a.Login, "sh", "-ec", text)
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
		Binary: a.Sandlot, DataDir: a.Home + "/" + rand.Text(), PoolSize: 1, Waivers: append(a.waivers(), "verdict-guard"), Flags: flags,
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
