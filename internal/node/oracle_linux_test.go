package node_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// describeTree prints all of a tree that its operations decide.
const describeTree = `
find . -type d -printf '%p d %m %U:%G\n' -o -printf '%p %y %m %U:%G %n %s %l\n' | sort
find . -type f | sort | xargs -r cksum
find . -type f -o -type d | sort | xargs getfattr -d`

// operations returns shell text that prints whether each worked. $p is a path that dir has, and $q a name
// in one of its directories. No link that they make leads upwards.
func (o *oracle) operations(dir string, count int, kinds []string) string {
	paths, dirs := []string{"a"}, []string{}
	ok(o.T, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if path != "." {
			paths = append(paths, path)
		}
		if entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	}))
	pick := func(from ...string) string { return from[o.random.IntN(len(from))] }
	var script strings.Builder
	for range count {
		name := pick("a", "b", "c", "d")
		operation := strings.NewReplacer("$p", pick(paths...), "$q", pick(dirs...)+"/"+name, "$n", name, "$i", fmt.Sprint(o.random.IntN(1000))).Replace(pick(kinds...))
		fmt.Fprintf(&script, "(%s) 2>/dev/null || echo refused '%[1]s'\n", operation)
	}
	return script.String()
}

var (
	growing = []string{"mkdir -p $q/$n", "mkdir -p $q/a/b && echo $i > $q/a/c", "echo $i > $q"}
	all     = append([]string{
		"echo $i >> $p", "echo $i >> $p", "truncate -s $i $p", "rm $p", "rm -r $p", "mv -T $p $q", "mv -T $p $q", "mv -T $p $q", "ln -T $p $q", "ln -T $p $q",
		"ln -sT $n $q", "chmod 1750 $p", "chmod 711 $p", "test -d $p && chmod 6755 $p", "chown -h $i:7 $p", "setfattr -n user.$n -v $i $p", "setfattr -x user.$n $p", "rm -r $p && mkdir $p",
	}, growing...)
)

// twin is a sandbox or a snapshot, and the plain directory that has had the same operations.
type twin struct{ id, dir, start string }

type oracle struct {
	*testing.T
	node   *node.Node
	random *rand.Rand
	log    []string
}

func (o *oracle) copy(dir string) string {
	copied := filepath.Join(o.TempDir(), "w")
	must(exec.Command("cp", "-a", dir, copied).Output())
	return copied
}

func (o *oracle) apply(to twin, script string) {
	o.Helper()
	o.log = append(o.log, to.id+":\n"+script)
	script = "umask 22; export LC_ALL=C\n" + script + describeTree
	plain := exec.Command("bash", "-c", script)
	plain.Dir = to.dir
	if got, want := sh(o.T, o.node, to.id, "cd /w; "+script), strings.TrimSpace(string(must(plain.Output()))); got != want {
		only := func(in, other string) string {
			return strings.Join(slices.DeleteFunc(strings.Split(in, "\n"), func(line string) bool { return slices.Contains(strings.Split(other, "\n"), line) }), "\n")
		}
		o.Fatalf("only the sandbox has\n%s\nand only the plain directory\n%s\nafter\n%s", only(got, want), only(want, got), strings.Join(o.log[max(0, len(o.log)-3):], "\n"))
	}
}

func TestSnapshotsForksAndResetsMatchAPlainDirectory(t *testing.T) {
	if testenv.Program(t, "getfattr"); testing.Short() {
		t.Skip("short runs leave this out")
	}
	n := nodetest.Open(t)
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			o := &oracle{T: t, node: n, random: rand.New(rand.NewPCG(seed, 5))}
			first := twin{id: create(t, n, api.CreateRequest{Cwd: "/w"}), dir: t.TempDir()}
			must(exec.Command("chmod", "755", first.dir).Output())
			o.apply(first, o.operations(first.dir, 10, growing))
			image := must(n.TagSnapshot(t.Context(), snapshotOf(t, n, first.id, api.SnapshotRequest{}), api.TagRequest{Image: "tree"})).Name

			sandboxes := []twin{{create(t, n, api.CreateRequest{Image: image, Job: "oracle"}), o.copy(first.dir), first.dir}}
			var snapshots []twin
			for range 40 {
				i := o.random.IntN(len(sandboxes))
				s := &sandboxes[i]
				o.apply(*s, o.operations(s.dir, 5, all))
				switch choice := o.random.IntN(10); {
				case choice < 5 || len(snapshots) == 0:
					snapshots = append(snapshots, twin{id: snapshotOf(t, n, s.id, api.SnapshotRequest{}), dir: o.copy(s.dir)})
					o.log = append(o.log, "snapshot "+snapshots[len(snapshots)-1].id)
				case choice < 7:
					child := twin{forkOf(t, n, s.id, false), o.copy(s.dir), o.copy(s.dir)}
					o.apply(child, "")
					sandboxes = append(sandboxes[max(0, len(sandboxes)-1):], child)
				case choice < 9:
					to := snapshots[o.random.IntN(len(snapshots))]
					must(n.Reset(t.Context(), s.id, api.ResetRequest{Snapshot: to.id}))
					s.dir = o.copy(to.dir)
					o.apply(*s, ": reset to "+to.id)
				default:
					must(n.Reset(t.Context(), s.id, api.ResetRequest{}))
					s.dir = o.copy(s.start)
					o.apply(*s, ": reset")
				}
			}
			for _, snap := range snapshots {
				o.apply(twin{id: create(t, n, api.CreateRequest{Snapshot: snap.id, Job: "oracle"}), dir: snap.dir}, ": from "+snap.id)
			}
			must(n.DeleteJob(t.Context(), "oracle"))
		})
	}
}
