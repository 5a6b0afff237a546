package cgroup

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestEachRunThatMovesLeavesEveryHierarchyAndGetsTheSameRoot(t *testing.T) {
	const variable = "SANDLOT_TEST_MOVE_TO"
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if path := os.Getenv(variable); path != "" {
		must(Move(path))
		h, err := Detect()
		must(err)
		root, err := h.PlanRoot("root", []string{PIDs})
		must(err)
		membership, err := os.ReadFile("/proc/self/cgroup")
		must(err)
		for line := range strings.Lines(string(membership)) {
			if !strings.Contains(line, filepath.Base(path)) {
				t.Errorf("it has stayed in %s", line)
			}
		}
		fmt.Println(root.Dirs[PIDs])
		return
	}
	testenv.Root(t)
	h, err := Detect()
	must(err)
	path := "sandlot-test-" + rand.Text()
	if h.V2 && h.own[PIDs] != h.top[PIDs] {
		path = "../" + path // a cgroup that has processes passes no controllers on
	}
	v1, unified, _, err := readHost()
	must(err)
	t.Cleanup(func() {
		for _, own := range append(slices.Collect(maps.Values(v1.own)), unified) {
			if own != "" {
				must(whileBusy(func() error { return removeTree(filepath.Join(own, path)) }))
			}
		}
	})
	for range 3 {
		run := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		run.Env = append(os.Environ(), variable+"="+path)
		out, err := run.CombinedOutput()
		if want := filepath.Join(h.own[PIDs], path, "root") + "\n"; err != nil || !strings.HasPrefix(string(out), want) {
			t.Fatalf("want %s%v: %s", want, err, out)
		}
	}
	if err := Move(strings.Repeat("../", 64) + "nowhere"); err == nil || !strings.Contains(err.Error(), "is outside") {
		t.Errorf("a path above the top: %v", err)
	}
}
