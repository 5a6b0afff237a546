package census

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// tree is a directory that stands in for procfs, sysfs and a data directory.
type tree struct {
	t    *testing.T
	root string
}

// put makes a file, a link if the text starts with "->", or a directory if the path ends with a slash.
func (tr tree) put(path, text string) {
	tr.t.Helper()
	full := tr.root + "/" + path
	err := os.MkdirAll(filepath.Dir(full), 0o755)
	if target, isLink := strings.CutPrefix(text, "->"); err == nil && isLink {
		err = os.Symlink(target, full)
	} else if err == nil && !strings.HasSuffix(path, "/") {
		err = os.WriteFile(full, []byte(strings.ReplaceAll(text, "ROOT", tr.root)), 0o644)
	}
	if err != nil {
		tr.t.Fatal(err)
	}
}

func newTree(t *testing.T) tree {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return tree{t, root}
}

func mustCount(t *testing.T, s Subject) Counts {
	t.Helper()
	counts, err := s.Count()
	if err != nil {
		t.Fatal(err)
	}
	return counts
}

func TestEachLeakShowsInItsOwnCount(t *testing.T) {
	for _, c := range []struct {
		name  string
		files map[string]string
		want  string
	}{
		{"mount on the host", map[string]string{"proc/self/mountinfo": "a\nb\nc\n"}, "host mounts"},
		{"mount in a thread", map[string]string{"proc/7/task/8/mountinfo": "a\nb\nc\n"}, "mounts of the node's threads"},
		{"cgroup", map[string]string{"sys/fs/cgroup/pids/sandlot-n-1/box/": ""}, "cgroups"},
		{"loop device", map[string]string{"sys/block/loop1/loop/backing_file": "ROOT/data/#12 (deleted)\n"}, "loop devices"},
		{"descriptor", map[string]string{"proc/7/fd/9": "->socket:[5]"}, "node descriptors"},
		{"descriptor of a sandbox's namespace", map[string]string{"proc/7/fd/9": "->mnt:[99]"}, "node descriptors"},
		{"second descriptor of a thread's namespace", map[string]string{"proc/7/fd/9": "->mnt:[2]"}, "node descriptors"},
		{"zombie", map[string]string{"proc/20/stat": "20 (odd) S 1) Z 7 20"}, "child processes"},
		{"file", map[string]string{"data/disks/stray": ""}, "data directory files"},
		{"file that only looks like a record", map[string]string{"data/disks/state/": ""}, "data directory files"},
		{"records", map[string]string{"data/trajectory/1/log": "", "data/state/boot.db": "", "data/logs/1": ""}, ""},
		{"a thread started on demand", map[string]string{
			"proc/7/task/9/ns/mnt": "->mnt:[3]", "proc/7/task/9/mountinfo": "a\nb\n", "proc/7/fd/9": "->mnt:[3]",
		}, ""},
		{"another node", map[string]string{
			"sys/fs/cgroup/pids/sandlot-other/box/": "", "sys/block/loop1/loop/backing_file": "ROOT/data2/#12\n", "proc/20/stat": "20 (guest) S 70 7",
		}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			tr := newTree(t)
			for path, text := range map[string]string{
				"proc/self/mountinfo": "a\nb\n", "proc/7/fd/3": "->mnt:[2]",
				"proc/7/task/7/ns/mnt": "->mnt:[1]", "proc/7/task/7/mountinfo": "a\nb\n",
				"proc/7/task/8/ns/mnt": "->mnt:[2]", "proc/7/task/8/mountinfo": "a\nb\n",
				"sys/fs/cgroup/pids/sandlot-n-1/": "", "sys/block/loop1/": "", "data/disks/": "",
			} {
				tr.put(path, text)
			}
			s := Subject{PID: 7, DataDir: tr.root + "/data", CgroupPrefix: "sandlot-n", Proc: tr.root + "/proc", Sys: tr.root + "/sys"}
			baseline := mustCount(t, s)
			for path, text := range c.files {
				tr.put(path, text)
			}
			items, total := mustCount(t, s).Beyond(baseline)
			if c.want == "" && total != 0 || c.want != "" && (total != 1 || !slices.Contains(items, Item{c.want, 1})) {
				t.Errorf("got %v, want only %q", items, c.want)
			}
		})
	}
}

func TestDiskBytes(t *testing.T) {
	tr := newTree(t)
	tr.put("records/day/log", strings.Repeat("x", 1<<20))
	if size, err := DiskBytes(tr.root + "/records"); err != nil || size == 0 || size > 2<<20 {
		t.Errorf("1 MiB takes %d bytes; error %v", size, err)
	}
	if size, err := DiskBytes(tr.root + "/missing"); err != nil || size != 0 {
		t.Errorf("nothing takes %d bytes; error %v", size, err)
	}
}

func TestAFallDoesNotHideARise(t *testing.T) {
	if _, total := (Counts{Files: 1, Cgroups: 5}).Beyond(Counts{Files: 9, Cgroups: 3}); total != 2 {
		t.Errorf("%d left over, want 2", total)
	}
}

func TestCountsARealProcess(t *testing.T) {
	s := Subject{PID: os.Getpid(), DataDir: t.TempDir(), CgroupPrefix: "sandlot-none", Proc: "/proc", Sys: "/sys"}
	before := mustCount(t, s)
	child := exec.Command("cat")
	stdin, err := child.StdinPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	during := mustCount(t, s)
	stdin.Close()
	if err := child.Wait(); err != nil {
		t.Fatal(err)
	}
	if during.Children != before.Children+1 || during.Descriptors <= before.Descriptors || during.HostMounts == 0 {
		t.Errorf("before %+v, with a child and its pipe %+v", before, during)
	}
	s.PID = child.Process.Pid
	if _, err := s.Count(); err == nil {
		t.Error("a process that has ended was counted as holding nothing")
	}
}

func TestPagesOnPerCPUListsAreFree(t *testing.T) {
	tr := newTree(t)
	tr.put("proc/meminfo", "MemTotal: 10000 kB\nMemFree: 5000 kB\nMemAvailable: 7000 kB\n")
	tr.put("proc/zoneinfo", "Node 0, zone Normal\n  pagesets\n    cpu: 0\n  count: 3\n  high: 90\n    cpu: 1\n  count: 4\n")
	tr.put("proc/loadavg", "0.5 0.4 0.3 2/345 6789\n")
	u, err := HostUsage(tr.root+"/proc", tr.root+"/sys")
	listed := int64(7 * os.Getpagesize())
	if err != nil || u.Unavailable() != 3000<<10-listed || u.Occupied() != 5000<<10-listed || u.Tasks != 345 {
		t.Errorf("got %+v, %v", u, err)
	}
}
