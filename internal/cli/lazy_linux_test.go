package cli_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// lazyImage is busybox and the files /0 to /11, converted, under the name app in a registry of its own.
type lazyImage struct {
	*it.Registry
	sums []string
}

func newLazyUser(t *testing.T) (*user, *lazyImage) {
	image := &lazyImage{Registry: it.StartRegistry(t)}
	u := newUser(t).with("SANDLOT_NO_PULL=0", "SANDLOT_DEFAULT_REGISTRY="+image.Host, "SANDLOT_LAZY_REPOSITORY=lazy", "SANDLOT_API_KEY=key")
	busybox, err := os.ReadFile(testenv.Program(t, "busybox"))
	check(t, err)
	entries := []it.Entry{it.Dir("bin"), it.Dir("tmp"), it.Dir("dir"), it.File("bin/busybox", string(busybox)).WithMode(0o755)}
	for _, name := range strings.Fields("sh sha256sum cat sleep true mv timeout") {
		entries = append(entries, it.Symlink("bin/"+name, "busybox"))
	}
	for i := range 12 {
		data := make([]byte, 600<<10)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
		entries = append(entries, it.File(fmt.Sprint(i), string(data)))
		switch i { // where neither the index nor another file brings them along
		case 9:
			entries = append(entries, it.File("dir/far", "far"))
		case 6:
			entries = append(entries, it.Dir("etc"), it.File("etc/passwd", "root:x:0:0::/home:/bin/sh\n"))
		}
		image.sums = append(image.sums, fmt.Sprintf("%s  /%d", strings.TrimPrefix(it.Digest(data), "sha256:"), i))
	}
	image.Push(t, "app", it.Image{Layers: [][]byte{it.Tar(t, entries...)}})
	list := filepath.Join(t.TempDir(), "list")
	check(t, os.WriteFile(list, []byte("\ufeffapp # the base\r\n\r\nmissing\r\napp\r\n"), 0o600))
	if got := u.run(nil, "image", "convert", "--images-from", list); got.status != 1 || !strings.Contains(got.stderr, "1 of 3 images") || strings.Count(got.stdout, "app") != 2 {
		t.Fatalf("converting a list: %+v", got)
	}
	return u, image
}

func (i *lazyImage) vanish() {
	i.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusNotFound) })
}

// stall holds every request until its client gives up.
func (i *lazyImage) stall() (asked chan struct{}) {
	asked = make(chan struct{}, 100)
	i.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		asked <- struct{}{}
		<-r.Context().Done()
	})
	return asked
}

func TestAFileThatCannotBeLoadedIsThePlatformsFault(t *testing.T) {
	u, image := newLazyUser(t)
	server, started := u.serve()
	defer server.stop()
	once, err := client.New(started["url"], "key", client.WithRetryFor(0))
	check(t, err)
	u.ok("image", "pull", "app")
	image.vanish()
	_, err = once.Create(t.Context(), api.CreateRequest{Image: "app"})
	equal(t, "a create without /etc/passwd", api.CodeOf(err), api.CodeRegistryUnavailable)
	image.Intercept(nil)

	id, bystander := u.ok("create", "--image", "app", "--job", "run"), u.ok("create", "--image", "app")
	equal(t, "a first read", u.ok("exec", id, "sha256sum", "/1"), image.sums[1])
	equal(t, "the image is lazy", parse[api.ImageList](t, u.ok("image", "ls", "--json")).Images[0].Lazy, true)

	image.vanish()
	hidden := u.run(nil, "exec", "--json", id, "-c", "cat /4 || true")
	if result := parse[api.ExecResult](t, hidden.stdout); hidden.status != 125 || result.OK() || result.Blame != api.BlamePlatform || result.Stdout != "" {
		t.Errorf("a command that ignores the error: %+v", hidden)
	}
	for _, sandbox := range []string{bystander, id} {
		equal(t, "a cached read", u.ok("exec", sandbox, "sha256sum", "/1"), image.sums[1])
	}
	_, err = once.ReadFile(t.Context(), id, "/6")
	equal(t, "a download", api.CodeOf(err), api.CodeRegistryUnavailable)
	equal(t, "its trajectory has the fault", strings.Contains(u.ok("events", "--json", id), `"type":"fault"`), true)
	equal(t, "so has its job's log", strings.Contains(u.logged("--job", "run"), "could not read its image"), true)
	u.ok("exec", id, "mv", "/dir", "/renamed")
	_, err = once.TagSnapshot(t.Context(), u.ok("snapshot", "create", id), api.TagRequest{Image: "tagged"})
	equal(t, "a tag that needs a file", api.CodeOf(err), api.CodeRegistryUnavailable)

	image.stall()
	late := parse[api.ExecResult](t, u.run(nil, "exec", "--json", "--timeout", "0.5", id, "cat", "/8").stdout)
	equal(t, "a timeout while it waits", fmt.Sprint(late.Outcome, " ", late.Blame), "timed_out platform")
	own := parse[api.ExecResult](t, u.run(nil, "exec", "--json", "--timeout", "0.1", bystander, "sleep", "900").stdout)
	equal(t, "a timeout of its own", fmt.Sprint(own.Outcome, " ", own.Blame), "timed_out workload")
	impatient := parse[api.ExecResult](t, u.run(nil, "exec", "--json", id, "timeout", "2", "cat", "/8").stdout)
	equal(t, "a program that gives up on a silent registry", impatient.Blame, api.BlamePlatform)
}

func (u *user) killRelay() {
	dir, err := os.Open(filepath.Join(u.data, "images"))
	check(u.t, err)
	defer dir.Close()
	own, err := filepath.Glob("/proc/[0-9]*/cmdline")
	check(u.t, err)
	for _, file := range own { // it is the one process that has this test's directory as an argument
		if text, _ := os.ReadFile(file); strings.HasSuffix(string(text), "\x00"+filepath.Join(dir.Name(), "relay")+"\x00") {
			var pid int
			_, err := fmt.Sscanf(file, "/proc/%d/", &pid)
			check(u.t, err)
			process, err := unix.PidfdOpen(pid, 0)
			check(u.t, err)
			check(u.t, unix.PidfdSendSignal(process, unix.SIGKILL, nil, 0))
			testenv.Eventually(u.t, "the relay has ended", func() bool {
				n, _ := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, 0)
				return n > 0
			})
			check(u.t, unix.Close(process))
			return
		}
	}
	u.t.Fatal("there is no relay")
}

func TestLazyReadsOutliveTheNodeAndTheRelay(t *testing.T) {
	u, image := newLazyUser(t)
	server, _ := u.serve()
	id := u.ok("create", "--image", "app")
	u.ok("exec", id, "true")
	asked := image.stall()
	u.ok("exec", id, "-c", "(sha256sum /3 >/tmp/sum) >/dev/null 2>&1 &")
	<-asked
	check(t, server.Process.Signal(syscall.SIGKILL))
	server.wantStatus(-1)
	image.Intercept(nil)
	server, _ = u.serve()
	equal(t, "the read that was under way", u.ok("exec", id, "-c", "until [ -s /tmp/sum ]; do sleep 0.01; done; cat /tmp/sum"), image.sums[3])

	image.vanish()
	u.ok("exec", id, "-c", "(until [ -e /tmp/go ]; do sleep 0.01; done; cat /10) >/dev/null 2>&1 &")
	trigger := filepath.Join(t.TempDir(), "go") // not by a command, which would report the fault
	check(t, os.WriteFile(trigger, nil, 0o600))
	u.ok("cp", trigger, id+":/tmp/go")
	testenv.Eventually(t, "the fault has come", func() bool { return strings.Contains(u.ok("events", "--json", id), `"type":"fault"`) })
	server.stop()
	server, _ = u.serve()
	equal(t, "the first command after a fault and a restart", u.run(nil, "exec", id, "true").status, 125)
	server.stop()
	server, _ = u.serve()
	u.ok("exec", id, "true")
	image.Intercept(nil)

	u.killRelay()
	testenv.Eventually(t, "a new relay serves reads", func() bool {
		got := u.run(nil, "exec", id, "sha256sum", "/5")
		if got.stdout != "" {
			equal(t, "what it reads meanwhile", got.stdout, image.sums[5]+"\n")
		}
		return got.status == 0
	})

	server.stop()
	u.killRelay()
	if got := u.run(nil, "exec", id, "sha256sum", "/7"); got.status != 125 || !strings.Contains(got.stderr, "was lost") {
		t.Errorf("a sandbox that had neither: %+v", got)
	}
	equal(t, "a new sandbox", u.ok("run", "--image", "app", "sha256sum", "/7"), image.sums[7])
}

func TestSnapshotsAndGVisorOnLazyLayers(t *testing.T) {
	u, image := newLazyUser(t)
	u = u.with("SANDLOT_CRIU="+testenv.CRIU(t), "SANDLOT_RUNSC="+testenv.Runsc(t))
	server, _ := u.serve()
	defer server.stop()
	id := u.ok("create", "--image", "app")
	u.ok("exec", id, "--shell", "main", "-c", "sh -c 'until [ -e /tmp/go ]; do sleep 0.01; done; sha256sum >/tmp/sum' </0 >/dev/null 2>&1 & echo more >>/2; kept=yes")
	u.ok("snapshot", "create", id, "--name", "files")
	u.ok("snapshot", "create", id, "--name", "memory", "--memory")
	want := u.ok("exec", id, "sha256sum", "/2") + "\n" + image.sums[4]
	equal(t, "a fork of files", u.ok("run", "--snapshot", "files", "sha256sum", "/2", "/4"), want)
	restored := u.ok("create", "--snapshot", "memory")
	equal(t, "a fork of memory", u.ok("exec", restored, "--shell", "main", "-c", "echo $kept; sha256sum /6; echo >/tmp/go; wait; cat /tmp/sum"),
		"yes\n"+image.sums[6]+"\n"+strings.TrimSuffix(image.sums[0], "/0")+"-")
	equal(t, "under gVisor", u.ok("run", "--image", "app", "--runtime", "gvisor", "sha256sum", "/8"), image.sums[8])

	u.ok("snapshot", "push", "files", "pushed")
	other := newUser(t).with("SANDLOT_NO_PULL=0", "SANDLOT_DEFAULT_REGISTRY="+image.Host)
	equal(t, "what was pushed", other.ok("run", "--image", "pushed", "sha256sum", "/2", "/4", "/10"), want+"\n"+image.sums[10])
}

func TestAPeerServesWhatTheRegistryNoLongerHas(t *testing.T) {
	first, image := newLazyUser(t)
	unused, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, unused.Close())
	server, started := first.with("SANDLOT_PEERS=http://" + unused.Addr().String()).serve()
	defer server.stop()
	first.ok("image", "pull", "--whole", "app")
	keyWith := func(scope string) string {
		return parse[api.Key](t, first.with("SANDLOT_URL="+started["url"]).ok("key", "create", "--json", "--scope", scope)).Secret
	}
	for scope, want := range map[string]string{"peer": image.sums[9] + "\n", "run": ""} {
		second := newUser(t).with("SANDLOT_NO_PULL=0", "SANDLOT_DEFAULT_REGISTRY="+image.Host, "SANDLOT_LAZY_REPOSITORY=lazy",
			"SANDLOT_PEERS="+started["url"], "SANDLOT_PEER_KEY="+keyWith(scope))
		image.Intercept(nil)
		server, _ := second.serve()
		second.ok("run", "--image", "app", "true")
		image.vanish()
		equal(t, "with the scope "+scope, second.run(nil, "run", "--image", "app", "sha256sum", "/9").stdout, want)
		server.stop()
	}
}
