package rootless

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/spawn"
)

func TestSubordinateIDsAreReadAsPeopleWriteThem(t *testing.T) {
	const text = "# note\r\nbob:100000:65536\r\n ada:165536:1000 \n\nada:165536:1000\n1000:300000:999999\nada:2000000:5\nada:x:1\nada:4294967295:9"
	spans, free := parseSpans(text, "ada", "1000")
	if want := []span{{165536, 1000}, {300000, api.MaxID - 1000}}; !slices.Equal(spans, want) || free != 2000005 {
		t.Errorf("got %v, and %d as free", spans, free)
	}
}

func FuzzParseSpans(f *testing.F) {
	f.Add("ada:100000:65536\nada:100001:9\nada:0:4294967294")
	f.Fuzz(func(t *testing.T, text string) {
		spans, free := parseSpans(text, "ada")
		total := 0
		for _, s := range spans {
			if total += s.count; s.count < 1 || s.first+s.count > free || total > api.MaxID {
				t.Fatalf("got %v, and %d as free", spans, free)
			}
		}
	})
}

// The settings are stand-ins: a test changes none of the host's.
func TestEachRefusalHasItsRemedy(t *testing.T) {
	clone := func(errno unix.Errno) error { return fmt.Errorf("clone: %w", errno) }
	const ubuntu = "kernel/apparmor_restrict_unprivileged_userns"
	for _, c := range []struct {
		err                    error
		setting, value, remedy string
	}{
		{clone(unix.ENOSPC), "user/max_user_namespaces", "0", "user.max_user_namespaces=100000"},
		{clone(unix.ENOSPC), ubuntu, "1", "raise user.max_user_namespaces"},
		{clone(unix.EPERM), "kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone=1"},
		{&spawn.Error{Errno: unix.EACCES}, ubuntu, "1", `profile sandlot "/home/o'\''b/sandlot" flags=(unconfined) { userns, }' | sudo tee`},
		{clone(unix.EACCES), ubuntu, "1", "apparmor_parser -r"},
		{clone(unix.EPERM), ubuntu, "0", "seccomp=unconfined"},
		{&spawn.Error{Name: stepOverlay, Errno: unix.ENODEV}, ubuntu, "1", "modprobe overlay"},
	} {
		got := explain(c.err, fstest.MapFS{c.setting: {Data: []byte(c.value + "\n")}}, "/home/o'b/sandlot")
		if !strings.Contains(got.Remedy, c.remedy) {
			t.Errorf("%v with %s=%s: got %+v", c.err, c.setting, c.value, *got)
		}
	}
}
