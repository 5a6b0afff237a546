package node_test

import (
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestASandboxWhoseIsolationIsNotConfirmedDoesNotStart(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	n := nodetest.Open(t, func(cfg *node.Config) { cfg.PoolSize = 0 })
	// The check then has nothing to compare a sandbox's namespaces with.
	ok(t, unix.Mount("none", "/proc/self/ns", "tmpfs", 0, "size=4k"))
	_, err := n.Create(t.Context(), api.CreateRequest{})
	ok(t, unix.Unmount("/proc/self/ns", 0))
	if wantError(t, err, api.CodeInternal, api.BlamePlatform); !strings.Contains(err.Error(), "check the isolation") {
		t.Errorf("got %v", err)
	}
	create(t, n, api.CreateRequest{})
	want(t, len(must(n.List(t.Context(), api.ListRequest{})).Sandboxes), 1)
}

func TestSandboxesCannotReachEachOther(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	w := newWorld(t)
	w.cfg.EgressOpen = []string{"0.0.0.0/0"}
	n := nodetest.Start(t, w.cfg)
	server, client := create(t, n, allowing("0.0.0.0/0")), create(t, n, allowing("0.0.0.0/0"))
	must(n.StartProcess(t.Context(), server, api.ProcessRequest{Argv: []string{"python3", "-c", `import socket
s = socket.create_server(("", 9000)); open("/ready", "w")
while True: c = s.accept()[0]; c.send(c.recv(9))`}}))
	awaitFile(t, n, server, "/ready")
	want(t, reach(t, n, server, "192.0.0.2:9000")+" "+reach(t, n, client, testenv.HostAddress+":7"), "echo echo")
	for _, address := range []string{"192.0.0.2", "192.0.0.1", "192.0.0.3", "127.0.0.1", "240.0.0.1", testenv.HostAddress} {
		want(t, address+" "+reach(t, n, client, address+":9000"), address+" ECONNREFUSED")
	}
}

func TestConnectionsAreCappedForEachSandboxAndForAll(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave this out")
	} else if !testenv.InOwnNamespaces(t) {
		return
	}
	const each, all = 1024, 1100
	var files unix.Rlimit
	if ok(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files)); files.Max < 8*all {
		testenv.Missing(t, "needs %d open files", 8*all)
	}
	ok(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 8 * all, Max: files.Max}))
	n := nodetest.Start(t, newWorld(t).cfg)
	fill := func(id string) string {
		must(n.StartProcess(t.Context(), id, api.ProcessRequest{Argv: []string{"python3", "-c", `import resource, signal, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048)); held = []
try:
    while len(held) < 1200: held.append(socket.create_connection(("` + testenv.PublicAddress + `", 7)))
except ConnectionRefusedError: open("/count", "w").write(str(len(held)))
finally: open("/full", "w")
signal.pause()`}}))
		awaitFile(t, n, id, "/full")
		return sh(t, n, id, "cat /count")
	}
	first, second := create(t, n, allowing("*")), create(t, n, allowing("*"))
	want(t, fill(first), each)
	want(t, fill(second), all-each)
	ok(t, n.Destroy(t.Context(), first))
	testenv.Eventually(t, "there is room again", func() bool { return reach(t, n, second, testenv.PublicAddress+":7") == "echo" })
}

func TestOnlyForksInheritTheNetwork(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	n := nodetest.Start(t, newWorld(t).cfg)
	id := create(t, n, allowing("*"))
	fresh := create(t, n, api.CreateRequest{Snapshot: snapshotOf(t, n, id, api.SnapshotRequest{})})
	want(t, reach(t, n, fresh, testenv.PublicAddress+":7"), "ENETUNREACH")
	want(t, reach(t, n, forkOf(t, n, id, false), testenv.PublicAddress+":7"), "echo")
}

func TestStrictAndCustomProfilesRefuse32BitCalls(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only amd64 makes 32-bit calls from a 64-bit program")
	}
	n := nodetest.Open(t)
	// mov eax, 20 (getpid); int 0x80; ret
	const getpid = `python3 -c '
import ctypes, mmap, os
code = mmap.mmap(-1, 4096, prot=7); code.write(bytes.fromhex("b814000000cd80c3")); print("calling", flush=True)
print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))() == os.getpid())'; true`
	if sh(t, n, create(t, n, api.CreateRequest{}), getpid) != "calling\nTrue" {
		t.Skip("this kernel takes no 32-bit calls")
	}
	for _, req := range []api.CreateRequest{{Profile: api.ProfileStrict}, {Seccomp: []byte(`{"defaultAction": "SCMP_ACT_ALLOW"}`)}} {
		want(t, sh(t, n, create(t, n, req), getpid), "calling\nFalse")
	}
}
