package runtimetest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// hostDirs are a writable root, a read-only one, and a directory that is no root.
type hostDirs struct{ rw, ro, outside string }

// RunVolumes checks volumes and the mounted sandlot program, on a Service that has those volume roots.
func RunVolumes(t *testing.T, open func(t *testing.T, roots ...string) service.Service, gaps testenv.Gaps) {
	parent := t.TempDir()
	host := hostDirs{parent + "/root", parent + "/shared", parent + "/root-beside"}
	for _, dir := range []string{host.rw, host.ro, host.outside} {
		(&trial{T: t}).put(dir+"/note", filepath.Base(dir))
	}
	svc := open(t, host.rw, host.ro+":ro")
	for _, c := range volumeChecks {
		t.Run(c.name, func(t *testing.T) { gaps.Skip(t); c.run(&trial{t, svc}, host) })
	}
}

func (t *trial) put(path, text string) {
	t.Helper()
	t.ok(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
}

func (t *trial) mounting(volumes ...api.Volume) *box {
	t.Helper()
	return t.create(api.CreateRequest{Volumes: volumes})
}

func (t *trial) wantRefusal(image string, code api.Code, volumes ...api.Volume) {
	t.Helper()
	_, err := t.svc.Create(t.Context(), api.CreateRequest{Image: image, Volumes: volumes})
	t.wantError(err, code, api.BlameClient)
}

var volumeChecks = []struct {
	name string
	run  func(*trial, hostDirs)
}{
	{"FilesAndOwnersAreTheHosts", func(t *trial, host hostDirs) {
		dir := host.rw + "/owners"
		t.put(dir+"/theirs", "from the host")
		t.ok(errors.Join(os.Chown(dir+"/theirs", 1234, 99), os.Chmod(dir, 0o777)))
		b := t.mounting(api.Volume{HostPath: dir, Path: "/new/data"}, api.Volume{HostPath: host.rw + "/note", Path: "/etc/new/note"})
		b.want("stat -c '%u:%g %a' /new /new/data; stat -c %u:%g /new/data/theirs; cat /new/data/theirs /etc/new/note", "0:0 755\n0:0 777\n1234:99\nfrom the hostroot")
		b.output(api.ExecRequest{Command: "echo made > /new/data/ours", User: "7:8"})
		var st unix.Stat_t
		if t.ok(unix.Stat(dir+"/ours", &st)); st.Uid != 7 || st.Gid != 8 || st.Size != 5 {
			t.Errorf("the host sees %+v", st)
		}
	}},
	{"ReadOnlyHoldsAndIsRecorded", func(t *trial, host hostDirs) {
		b := t.mounting(api.Volume{HostPath: host.ro + "/", Path: "/forced/"}, api.Volume{HostPath: host.rw, Path: "/asked", ReadOnly: true})
		b.want("cat /forced/note /asked/note", "sharedroot")
		b.refused("touch /forced/new", "echo >> /asked/note", "chmod 600 /asked/note", "mount -o remount,rw /asked")
		record, err := t.svc.Get(t.Context(), b.id)
		t.ok(err)
		if got, want := fmt.Sprint(record.Volumes), fmt.Sprintf("[{%s /asked true } {%s /forced true }]", host.rw, host.ro); got != want {
			t.Errorf("the record has %s, want %s", got, want)
		}
	}},
	{"TheyNestInAnyOrder", func(t *trial, host hostDirs) {
		t.put(host.rw+"/outer/own", "")
		inner := api.Volume{HostPath: host.ro, Path: "/a/inner"}
		t.mounting(inner, api.Volume{HostPath: host.rw + "/outer", Path: "/a"}).want("ls /a; cat /a/inner/note", "inner\nown\nshared")
		t.wantRefusal("", api.CodePermissionDenied, inner, api.Volume{HostPath: host.ro, Path: "/a"})
	}},
	{"NothingLeadsOutOfARoot", func(t *trial, host hostDirs) {
		t.mounting(api.Volume{HostPath: host.rw, Path: "/v"}).
			sh("cd /v; ln -s ../root-beside up; ln -s " + host.outside + " absolute; ln -s note within; ln -s loop loop")
		t.ok(unix.Mkfifo(host.rw+"/pipe", 0o600))
		for path, code := range map[string]api.Code{
			host.outside: api.CodeVolumeDenied, host.rw + "/..": api.CodeVolumeDenied, host.rw + "/../root-beside": api.CodeVolumeDenied,
			host.rw + "/up": api.CodeVolumeDenied, host.rw + "/absolute/note": api.CodeVolumeDenied,
			host.rw + "/missing": api.CodePathNotFound, host.rw + "/loop": api.CodeInvalidPath, host.rw + "/pipe": api.CodeInvalidPath,
		} {
			t.wantRefusal("", code, api.Volume{HostPath: path, Path: "/v"})
		}
		t.mounting(api.Volume{HostPath: host.rw + "/within", Path: "/v"}).want("cat /v", "root")
	}},
	{"DevicesSetuidAndSubmountsAreLeftOut", func(t *trial, host hostDirs) {
		dir := host.rw + "/powers"
		t.put(dir+"/covered/beneath", "")
		t.ok(unix.Mknod(dir+"/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
		t.ok(unix.Mount("tmpfs", dir+"/covered", "tmpfs", 0, "size=4k"))
		defer func() { t.ok(unix.Unmount(dir+"/covered", unix.MNT_DETACH)) }()
		b := t.mounting(api.Volume{HostPath: dir, Path: "/v"})
		b.refused("cat /v/null")
		b.want("ls /v/covered; cp /usr/bin/id /v/id; chown 42 /v/id; chmod u+s /v/id; /v/id -u; rm /v/id", "beneath\n0")
	}},
	{"TargetsResolveInsideTheImage", func(t *trial, host hostDirs) {
		t.importImage("links", it.Image{Layers: [][]byte{toolsLayer(t), it.Tar(t,
			it.Symlink("out", host.outside), it.Symlink("up", "../../../made/here"), it.Symlink("top", "/"), it.Symlink("loop", "loop"),
			it.Symlink("kernel", "/proc/sys"), it.Symlink("devices", "/dev/new"), it.File("file", ""),
		)}})
		t.create(api.CreateRequest{Image: "links", Volumes: []api.Volume{{HostPath: host.ro, Path: "/out/v"}, {HostPath: host.ro + "/note", Path: "/up"}}}).
			want("cat "+host.outside+"/v/note /made/here", "sharedshared")
		if _, err := os.Lstat(host.outside + "/v"); err == nil {
			t.Error("a mount point was made on the host")
		}
		for _, path := range []string{"/top", "/top/dev", "/loop", "/kernel", "/devices", "/top/dev/shm/x", "/file", "/file/x"} {
			t.wantRefusal("links", api.CodeInvalidPath, api.Volume{HostPath: host.ro, Path: path})
		}
		t.wantRefusal("links", api.CodeInvalidPath, api.Volume{HostPath: host.ro + "/note", Path: "/bin"})
	}},
	{"TheCLIRunsInAnyImage", func(t *trial, _ hostDirs) {
		for name, entry := range map[string]it.Entry{"closed": it.Dir(".sandlot").WithMode(0o700), "linked": it.Symlink(".sandlot", "/proc")} {
			t.importImage(name, it.Image{Layers: [][]byte{it.Tar(t, entry)}})
			t.create(api.CreateRequest{Image: name, WithCLI: true}).output(api.ExecRequest{Argv: []string{api.CLIPath, "--help"}, User: "1234"})
		}
		t.create(api.CreateRequest{WithCLI: true}).refused("echo >> "+api.CLIPath, "chmod 777 "+api.CLIPath, "rm "+api.CLIPath)
		t.sandbox().refused("test -e /.sandlot")
	}},
}
