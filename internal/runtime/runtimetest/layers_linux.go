package runtimetest

import (
	"archive/tar"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// toolsLayer packs a few of this machine's programs with their libraries, to look around a test image with.
func toolsLayer(t *trial) []byte {
	files := map[string]string{} // by name in the layer
	for _, name := range []string{"bash", "cat", "find", "grep", "id", "ls", "mv", "rm", "stat"} {
		path := testenv.Program(t, name)
		files["/bin/"+name] = path
		libraries, _ := exec.Command(testenv.Program(t, "ldd"), path).Output() // a static program has none
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
			files[library] = library
		}
	}
	entries := []it.Entry{it.File("tools-layer", "")}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		data, err := os.ReadFile(files[name])
		t.ok(err)
		entries = append(entries, it.File(name[1:], string(data)).WithMode(0o755))
	}
	return it.Tar(t, entries...)
}

// over returns a sandbox whose image is the tools and then those layers.
func (t *trial) over(config it.Config, layers ...[]byte) *box {
	name := strings.ToLower(t.Name()[strings.LastIndexByte(t.Name(), '/')+1:])
	t.importImage(name, it.Image{Config: config, Layers: append([][]byte{toolsLayer(t)}, layers...)})
	return t.create(api.CreateRequest{Image: name})
}

// fork returns a sandbox from a snapshot of this one, or this one under a runtime with no snapshots.
func (b *box) fork() *box {
	b.Helper()
	snap, err := b.svc.CreateSnapshot(b.Context(), b.id, api.SnapshotRequest{})
	if api.CodeOf(err) == api.CodeRuntimeUnsupported {
		return b
	}
	b.ok(err)
	return b.create(api.CreateRequest{Snapshot: snap.ID})
}

// wantInForkToo is want, for a command that changes nothing.
func (b *box) wantInForkToo(text, want string) {
	b.Helper()
	b.want(text, want)
	b.fork().want(text, want)
}

var layerChecks = []check{
	{"ExecOverridesCreateOverridesImage", func(t *trial) {
		b := t.over(it.Config{Env: []string{"MARK=1", "KEPT=image", "PATH=/extra:/bin"}, WorkingDir: "/srv/w", User: "1234", Entrypoint: []string{"/missing"}})
		const show = "echo $MARK $KEPT $PATH; pwd; id -u"
		b.wantInForkToo(show+"; stat -c %u .", "1 image /extra:/bin\n/srv/w\n1234\n1234")
		b = t.create(api.CreateRequest{Image: "execoverridescreateoverridesimage", Env: map[string]string{"MARK": "2"}, Cwd: "sub", User: "7"})
		b.wantInForkToo(show, "2 image /extra:/bin\n/srv/w/sub\n7")
		b.wantOf(api.ExecRequest{Command: show, Env: map[string]string{"MARK": "3"}, Cwd: "/bin", User: "8"}, "3 image /extra:/bin\n/bin\n8")
	}},
	{"WhiteoutsHideAndStayHidden", func(t *trial) {
		t.over(it.Config{},
			it.Tar(t, it.File("a", ""), it.Dir("d"), it.File("d/old", "")),
			it.Tar(t, it.Whiteout("a"), it.Dir("d"), it.Opaque("d"), it.File("d/new", "")),
		).wantInForkToo("find /d; ls -A / | grep -e '^a$' -e wh; true", "/d\n/d/new")
	}},
	{"AttributesSurviveAndTakeEffect", func(t *trial) {
		program := func(name string) string {
			data, err := os.ReadFile(testenv.Program(t, name))
			t.ok(err)
			return string(data)
		}
		const bindService = "\x01\x00\x00\x02\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" // cap_net_bind_service=ep
		b := t.over(it.Config{User: "1000"}, it.Tar(t,
			it.File("setuid-id", program("id")).WithMode(0o4755).WithOwner(42, 43),
			it.File("capable-grep", program("grep")).WithMode(0o755).WithXattr("security.capability", bindService),
			it.File("noted", "").WithMode(0o640).WithOwner(api.MaxID, 7).WithXattr("user.note", "kept"),
		))
		b.want("/setuid-id -u; /capable-grep CapEff /proc/self/status; stat -c '%a %u:%g' /setuid-id /noted", "42\nCapEff:\t0000000000000400\n4755 42:43\n640 262143:7")
		// A write copies the file up into the writable layer.
		b.wantOf(api.ExecRequest{Command: "echo >> /noted; mv /capable-grep /moved; stat -c '%a %u:%g' /noted", User: "0"}, "640 262143:7")
		b.output(api.ExecRequest{Command: "mv /setuid-id /setuid", User: "0"})
		b = b.fork()
		b.want("/setuid -u; /moved CapEff /proc/self/status; stat -c '%a %u:%g' /setuid /noted", "42\nCapEff:\t0000000000000400\n4755 42:43\n640 262143:7")
		archive, err := t.svc.ReadArchive(t.Context(), b.id, "/noted")
		t.ok(err)
		defer archive.Close()
		header, err := tar.NewReader(archive).Next()
		if t.ok(err); header.PAXRecords["SCHILY.xattr.user.note"] != "kept" {
			t.Errorf("got %q", header.PAXRecords)
		}
	}},
	{"AnImagesDirectoryCanBeRenamed", func(t *trial) {
		// mv would fall back on copying, which gives the file a new inode.
		b := t.over(it.Config{}, it.Tar(t, it.Dir("opt"), it.Dir("opt/d"), it.File("opt/d/f", "")))
		b.sh("before=$(stat -c %i /opt/d/f); mv /opt/d /opt/e; [ $before = $(stat -c %i /opt/e/f) ]")
		b.wantInForkToo("find /opt", "/opt\n/opt/e\n/opt/e/f")
	}},
	{"LinkedMountPointsAreIgnored", func(t *trial) {
		t.over(it.Config{}, it.Tar(t, it.Dir("trap"), it.Symlink("proc", "/trap"), it.Symlink("dev", "../../trap"), it.File("sys", ""))).
			want("ls -A /trap; stat -f -c %T /proc /dev; stat -c %F /sys", "proc\ntmpfs\ndirectory")
	}},
	{"ManyLayersStackAndChainsAreFlattened", func(t *trial) {
		var layers [][]byte
		for i := range 126 {
			layers = append(layers, it.Tar(t, it.Dir("n"), it.File(fmt.Sprint("n/", i), ""), it.File("last", fmt.Sprint(i))))
		}
		b, steps := t.over(it.Config{}, layers...), 600
		if testing.Short() {
			steps = 40
		}
		b.want("ls /n | grep -c .; cat /last", "126\n125")
		for step := range steps {
			b.sh(fmt.Sprintf("echo %d > /n/step%[1]d", step))
			parent := b.id
			b = b.fork()
			t.ok(t.svc.Destroy(t.Context(), parent))
		}
		b.want("ls /n | grep -c .; for f in /n/step*; do read step < $f; [ $f = /n/step$step ] || echo $f; done", fmt.Sprint(126+steps))
	}},
}
