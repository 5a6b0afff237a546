package rootless_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/testenv"
	"github.com/sandlot-rl/sandlot/internal/testenv/ordinary"
)

type box struct {
	*testing.T
	node *tempnode.Node
	id   string
}

func create(t *testing.T, n *tempnode.Node, req api.CreateRequest) box {
	t.Helper()
	made, err := n.Create(t.Context(), req)
	check(t, err)
	return box{t, n, made.ID}
}

func (b box) exec(text string) *api.ExecResult {
	b.Helper()
	result, err := b.node.Exec(b.Context(), b.id, api.ExecRequest{Command: text})
	check(b.T, err)
	return result
}

func (b box) want(text, want string) {
	b.Helper()
	if got := b.exec(text); strings.TrimSpace(got.Stdout) != want {
		b.Errorf("%s: got %+v, want %q", text, got, want)
	}
}

func TestADelegatedCgroupLimitsSandboxesAcrossRestarts(t *testing.T) {
	n := newAccount(t, everyKind["Everything"]).serve(t)
	b := create(t, n, api.CreateRequest{CPUs: 0.5, MemoryMB: 32, PIDs: 8})
	check(t, n.Kill())
	check(t, n.Restart(t.Context())) // in another scope
	if got := b.exec("dd if=/dev/zero of=/dev/null bs=128M count=1"); got.Outcome != api.OutcomeOutOfMemory {
		t.Errorf("a memory hog: %+v", got)
	}
	const stat = "cat /sys/fs/cgroup/cpu.stat /sys/fs/cgroup/cpu/cpu.stat"
	testenv.Eventually(t, "it has been throttled", func() bool {
		counts := b.exec("i=0; while [ $((i += 1)) -lt 5000 ]; do :; done; " + stat).Stdout
		return strings.Contains(counts, "nr_throttled") && !strings.Contains(counts, "nr_throttled 0\n")
	})
	// The sandbox's root owns these files, so only the mount protects them.
	b.want(`for f in /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max; do [ ! -e $f ] || { echo 99 > $f; cat $f; }; done`, "8")
	b.want(`exec sh -c 'for i in $(seq 20); do sleep 900 >/dev/null 2>&1 & printf x; done'`, "xxxxxxx")
}

func TestANodeWithNothingGranted(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	var listener net.Listener
	var err error
	testenv.Outside(t)(func() { listener, err = net.Listen("tcp", testenv.PublicAddress+":0") })
	check(t, err)
	defer listener.Close()
	go func() { // until it is closed
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "outside") }))
	}()
	// This namespace gets the device with its usual mode, which a machine without udev lacks.
	check(t, unix.Mount("tmpfs", "/dev/net", "tmpfs", 0, "mode=755"))
	check(t, errors.Join(unix.Mknod("/dev/net/tun", unix.S_IFCHR, int(unix.Mkdev(10, 200))), os.Chmod("/dev/net/tun", 0o666)))
	a := newAccount(t, grants{})
	check(t, os.Chmod("/dev/net/tun", 0o600))
	a.refused("sandlot run --allow "+listener.Addr().String()+" true", "/dev/net/tun (see `sandlot doctor`)")
	check(t, os.Chmod("/dev/net/tun", 0o666))
	a.sh("mkdir shared")
	n := a.serve(t, "--volume-root", a.Home+"/shared")
	b := create(t, n, api.CreateRequest{
		Network: &api.Network{Allow: []string{listener.Addr().String()}}, Volumes: []api.Volume{{HostPath: a.Home + "/shared", Path: "/v"}}, WithCLI: true,
	})
	fetch := fmt.Sprintf(`exec 3<>/dev/tcp/%s; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -n 1 <&3`, strings.Replace(listener.Addr().String(), ":", "/", 1))
	b.want(fetch, "outside")
	b.want(api.CLIPath+" --help >/dev/null && echo made > /v/f", "")
	a.want("stat -c %u shared/f", fmt.Sprint(ordinary.ID))

	b.exec("(while :; do echo >> /v/ticks; sleep 0.01; done) >/dev/null 2>&1 & until [ -s /v/ticks ]; do :; done")
	ticks := func() int {
		text, err := os.ReadFile(a.Home + "/shared/ticks")
		check(t, err)
		return len(text)
	}
	_, err = n.Pause(t.Context(), b.id, api.PauseRequest{})
	check(t, err)
	paused := ticks()
	check(t, n.Kill())
	check(t, n.Restart(t.Context()))
	if now := ticks(); now != paused {
		t.Errorf("it ticked %d times while paused", now-paused)
	}
	_, err = n.Resume(t.Context(), b.id)
	check(t, err)
	testenv.Eventually(t, "it ticks again", func() bool { return ticks() > paused })
	b.want(fetch, "outside")
}
