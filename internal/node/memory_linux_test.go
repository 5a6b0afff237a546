package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/criu"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// counter answers each connection with one more, having passed the number through all that it holds open.
const counter = `
import mmap, os, pty, queue, socket, sys, threading, tty
ballast = bytearray(os.urandom(1 << 20)) * 20
server = socket.create_server(("127.0.0.1", 80))
near = socket.create_connection(("127.0.0.1", 80)); far = server.accept()[0]
named = socket.socket(socket.AF_UNIX); named.bind("/tmp/socket"); named.listen()
left = socket.socket(socket.AF_UNIX); left.connect("/tmp/socket"); right = named.accept()[0]
master, slave = pty.openpty(); tty.setraw(slave)
pipe = os.pipe()
deleted = open("/tmp/deleted", "w+b", 0); os.unlink(deleted.name)
log = open(sys.argv[1], "wb", 0)
shm = open("/dev/shm/count", "w+b"); shm.truncate(1); shared = mmap.mmap(shm.fileno(), 1)
near.send(b"0")
def serve():
    while True:
        client = server.accept()[0]
        count = bytes([far.recv(1)[0] + 1])
        for into, out in (left.fileno(), right.fileno()), (master, slave), pipe[::-1]:
            os.write(into, count); count = os.read(out, 1)
        deleted.write(count); log.write(count); shared[:] = count; near.send(count)
        client.send(os.pread(deleted.fileno(), 99, 0)); client.close()
threading.Thread(target=serve).start()
open("/tmp/ready", "w")
`

// count asks the counter, and prints all its answers so far.
const count = `bash -c 'cat </dev/tcp/127.0.0.1/80'`

func startCounter(t *testing.T, n *node.Node, req api.CreateRequest, log string) string {
	t.Helper()
	testenv.CRIU(t)
	id := create(t, n, req)
	must(n.StartProcess(t.Context(), id, api.ProcessRequest{Argv: []string{"python3", "-c", counter, log}}))
	awaitFile(t, n, id, "/tmp/ready")
	want(t, sh(t, n, id, count), "1")
	return id
}

func inShell(t *testing.T, n *node.Node, id, text string) string {
	t.Helper()
	return must(n.Exec(t.Context(), id, api.ExecRequest{Shell: "main", Command: text})).Stdout
}

func TestMemoryContinuesInEveryCopy(t *testing.T) {
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	source := startCounter(t, n, api.CreateRequest{Secrets: map[string]string{"TOKEN": "in-memory-only"}}, "/tmp/log")
	inShell(t, n, source, "cd /tmp; kept=yes")
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	boot := sh(t, n, source, bootID)
	first := must(n.CreateSnapshot(t.Context(), source, api.SnapshotRequest{Memory: true}))
	want(t, sh(t, n, source, count), "12")
	second := must(n.CreateSnapshot(t.Context(), source, api.SnapshotRequest{Name: "warm", Memory: true}))
	tracks := must((&criu.Program{Path: cfg.CRIUPath}).Find()).TracksPages
	if t.Log("the kernel tracks pages:", tracks); first.MemoryBytes < 20<<20 || (second.MemoryBytes < first.MemoryBytes/2) != tracks {
		t.Errorf("the dumps have %d and %d bytes", first.MemoryBytes, second.MemoryBytes)
	}
	ok(t, n.DeleteSnapshot(t.Context(), first.ID))
	ok(t, n.Close())

	n = nodetest.Start(t, cfg)
	forks := must(n.ForkSnapshot(t.Context(), "warm", api.ForkRequest{Count: 2})).Sandboxes
	want(t, sh(t, n, source, count+"; "+count), "1231234")
	for _, fork := range forks {
		want(t, sh(t, n, fork.ID, count+"; echo; cat /tmp/log /dev/shm/count; echo; echo $TOKEN"), "123\n1233\nin-memory-only")
		want(t, inShell(t, n, fork.ID, "echo $kept $PWD"), "yes /tmp\n")
		want(t, sh(t, n, fork.ID, bootID), boot)
	}
	if testing.Short() {
		return
	}
	want(t, sh(t, n, forkOf(t, n, forks[0].ID, true), count), "1234")
	must(n.Reset(t.Context(), source, api.ResetRequest{Snapshot: "warm"}))
	want(t, sh(t, n, source, count), "123")
	must(n.Reset(t.Context(), source, api.ResetRequest{Snapshot: "warm", FilesOnly: true}))
	want(t, sh(t, n, source, count+" 2>/dev/null || cat /tmp/log"), "12")
	if again := sh(t, n, source, bootID); again == boot || len(again) != len(boot) {
		t.Errorf("the boot ID was %q, and after a start from files it is %q", boot, again)
	}
}

// confinement prints what confines a command and the guest, less what differs between any two sandboxes.
const confinement = `
for p in self 1; do grep -E '^(Uid|Gid|Groups|Cap|Seccomp|NoNewPrivs|Sig[IB])' /proc/$p/status; cat /proc/$p/limits /proc/$p/oom_score_adj; done
grep -hE '^(Cap|Seccomp)' /proc/1/task/*/status | sort -u
cut -d' ' -f5,6 /proc/self/mountinfo | sort
sed -E 's|/[0-9]+$||' /proc/self/cgroup | grep -E 'pids|^0::/work'
ls /proc/1/fd /proc/1/root/ 2>&1 | head -3; ls -ln /dev | cut -d' ' -f1 | sort
cat /proc/sys/net/ipv4/ping_group_range /proc/sys/net/ipv4/ip_unprivileged_port_start /proc/sys/kernel/hostname
cut -d: -f1 /proc/net/dev
cd /sys/fs/cgroup; cat pids.max memory.max cpu.max pids/pids.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us 2>/dev/null; true`

var boxName = regexp.MustCompile(`(/sandlot-[^/]+/)\w+`)

func TestMemoryForksAreConfinedAsAnySandbox(t *testing.T) {
	testenv.CRIU(t)
	n := nodetest.Open(t)
	source := create(t, n, api.CreateRequest{MemoryMB: 64, PIDs: 8, CPUs: 0.5})
	inShell(t, n, source, "true")
	fork := forkOf(t, n, source, true)
	want(t, sh(t, n, fork, confinement), sh(t, n, source, confinement))
	want(t, inShell(t, n, fork, "("+confinement+")"), inShell(t, n, source, "("+confinement+")"))

	var cgroups, roots []string
	for _, id := range []string{source, fork} {
		info := string(must(os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", guestOf(t, n, id)))))
		guest := "/proc/" + regexp.MustCompile(`\nPid:\s(\d+)`).FindStringSubmatch(info)[1]
		root := strings.Fields(string(must(os.ReadFile(guest + "/uid_map"))))[1]
		namespace := must(os.Open(guest + "/ns/user"))
		want(t, must(unix.IoctlGetUint32(int(namespace.Fd()), unix.NS_GET_OWNER_UID)), root)
		namespace.Close()
		list := string(must(os.ReadFile(guest + "/cgroup")))
		cgroups, roots = append(cgroups, boxName.ReplaceAllString(list, "$1")), append(roots, root)
	}
	if want(t, cgroups[1], cgroups[0]); roots[0] == roots[1] {
		t.Errorf("both have host ID %s", roots[0])
	}
	hog := api.ExecRequest{Shell: "main", Command: "exec python3 -c 'b\"x\" * (200 << 20)'"}
	want(t, must(n.Exec(t.Context(), fork, hog)).Outcome, api.OutcomeOutOfMemory)
}

func TestMemorySnapshotsNameWhatBlocksThem(t *testing.T) {
	n := nodetest.Open(t)
	id := startCounter(t, n, api.CreateRequest{}, "/tmp/log")
	want(t, sh(t, n, id, `python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall(425, 1, bytes(120)))'`), "-1") // io_uring_setup
	sh(t, n, id, "touch /dev/mqueue/blocker")
	for _, err := range []error{
		errorOf(n.CreateSnapshot(t.Context(), id, api.SnapshotRequest{Memory: true})),
		errorOf(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true})),
	} {
		if wantError(t, err, api.CodeDumpBlocked, api.BlameWorkload); !strings.Contains(err.Error(), "mqueue") {
			t.Errorf("the blocker is not named: %v", err)
		}
	}
	want(t, must(n.Get(t.Context(), id)).State, api.StateRunning)
	want(t, len(must(n.ListSnapshots(t.Context(), api.SnapshotListRequest{})).Snapshots), 0)
	want(t, sh(t, n, id, "rm /dev/mqueue/blocker; "+count), "12")
	want(t, sh(t, n, forkOf(t, n, id, true), count), "123")
}

func TestHibernationFreesAllAndLosesNothing(t *testing.T) {
	shared := t.TempDir()
	cfg := nodetest.Config(t, func(cfg *node.Config) {
		cfg.KeyFile, cfg.VolumeRoots = writeKey(t, "0123456789abcdef"), []string{shared}
	})
	n := nodetest.Start(t, cfg)
	id := startCounter(t, n, api.CreateRequest{WithCLI: true, Volumes: []api.Volume{{HostPath: shared, Path: "/my volume"}}}, "/my volume/log")
	step, keyed := api.ExecRequest{Command: gated}, api.WithIdempotencyKey(t.Context(), "step")
	cut := make(chan error)
	go func(n *node.Node) { cut <- errorOf(n.Exec(keyed, id, step)) }(n)
	awaitFile(t, n, id, "/tmp/once")

	must(n.Pause(t.Context(), id, api.PauseRequest{}))
	snapshotOf(t, n, id, api.SnapshotRequest{Memory: true})
	want(t, must(n.Get(t.Context(), id)).State, api.StatePaused)
	must(n.Resume(t.Context(), id))
	guest := guestOf(t, n, id)
	want(t, must(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true})).State, api.StateHibernated)
	awaitEnd(t, guest)
	wantError(t, <-cut, api.CodeUnavailable, api.BlamePlatform)
	ok(t, n.Close())

	n = nodetest.Start(t, cfg)
	want(t, sh(t, n, forkOf(t, n, id, false), "cat /tmp/once"), "x")
	want(t, must(n.Get(t.Context(), id)).State, api.StateHibernated)
	want(t, sh(t, n, id, "touch /tmp/go; "+count), "12")
	want(t, must(n.Exec(keyed, id, step)).Stdout, "x\n")
	want(t, string(must(os.ReadFile(filepath.Join(shared, "log")))), "12")
	for cycle := range 3 {
		must(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true}))
		want(t, sh(t, n, id, count), "12345"[:cycle+3])
	}
	must(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true}))
	ok(t, n.Destroy(t.Context(), id))
}

func TestMemoryOfAnAdoptedSandboxRestoresEveryTime(t *testing.T) {
	if testenv.CRIU(t); testing.Short() {
		t.Skip("short runs leave this out")
	}
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	id := create(t, n, api.CreateRequest{Secrets: map[string]string{"TOKEN": "former-value"}})
	inShell(t, n, id, "true")
	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	forks := must(n.Fork(t.Context(), id, api.ForkRequest{Count: 60, Memory: true, Secrets: map[string]string{"TOKEN": "latest-value"}})).Sandboxes
	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	want(t, inShell(t, n, forks[0].ID, "echo $TOKEN")+sh(t, n, forks[0].ID, "echo $TOKEN"), "former-value\nlatest-value")
	cut := api.ExecRequest{Command: "echo -n $TOKEN$TOKEN", MaxOutputBytes: 22}
	want(t, must(n.Exec(api.WithIdempotencyKey(t.Context(), "key"), forks[0].ID, cut)).Stdout, "latest-valuatest-value")
	ok(t, n.Close())
	for _, dir := range []string{cfg.DataDir + "/state", cfg.DataDir + "/trajectory"} {
		want(t, append(filesWith(dir, "former-val"), filesWith(dir, "atest-valu")...), "[]")
	}
}

func TestHibernationRefusesWhatWouldNotFitAgain(t *testing.T) {
	testenv.CRIU(t)
	n := nodetest.Open(t)
	id := create(t, n, api.CreateRequest{MemoryMB: 128})
	const pool = `import multiprocessing, os, time; shared = os.urandom(60 << 20); pool = multiprocessing.Pool(4); del shared; open("/ready", "w"); time.sleep(900)`
	must(n.StartProcess(t.Context(), id, api.ProcessRequest{Argv: []string{"python3", "-c", pool}}))
	awaitFile(t, n, id, "/ready")
	wantError(t, errorOf(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true})), api.CodeDumpBlocked, api.BlameWorkload)
	snap := snapshotOf(t, n, id, api.SnapshotRequest{Memory: true})
	wantError(t, errorOf(n.Create(t.Context(), api.CreateRequest{Snapshot: snap})), api.CodeLimitReached, api.BlameWorkload)
	create(t, n, api.CreateRequest{Snapshot: snap, MemoryMB: 512})
}
