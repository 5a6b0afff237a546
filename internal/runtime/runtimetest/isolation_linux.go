package runtimetest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (t *trial) wantOwnNamespaces(kinds ...string) {
	a, b := t.sandbox(), t.sandbox()
	for _, kind := range kinds {
		path := "/proc/self/ns/" + kind
		host, err := os.Readlink(path)
		t.ok(err)
		if first, second := a.sh("readlink "+path), b.sh("readlink "+path); first == second || first == host || second == host {
			t.Errorf("the host has %s, and the sandboxes %s and %s", host, first, second)
		}
	}
}

func (t *trial) wantWritesToStay(paths string) {
	a, b := t.sandbox(), t.sandbox()
	a.sh("touch " + paths + " && echo changed > /etc/hosts")
	b.want("ls "+paths+" 2>/dev/null; grep -c localhost /etc/hosts", "2")
	for path := range strings.FieldsSeq(paths) {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("the host has %s", path)
		}
	}
}

// tryOnTheGuest requires every attempt, a Python function of a thread's ID, to be refused.
func (b *box) tryOnTheGuest(attempts string) {
	b.wantPython(`
import ctypes, os, resource
libc = ctypes.CDLL(None, use_errno=True)
def ptrace(thread):
    if libc.ptrace(0x4206, thread, 0, 0) < 0: raise PermissionError
for group in {0, min(262143, sum(map(int, open("/proc/self/gid_map").read().split()[2::3])) - 1)}:
    os.setresgid(group, group, group)
    for thread in map(int, os.listdir("/proc/1/task")):
        for name, attempt in {`+attempts+`}.items():
            try: attempt(thread); print("could", name)
            except PermissionError: pass
print("done")`, "done")
}

var isolationChecks = []check{
	{"EachHasItsOwnNamespaces", func(t *trial) { t.wantOwnNamespaces("pid", "mnt", "net", "ipc", "uts") }},
	{"EachHasItsOwnUsersAndCgroups", func(t *trial) { t.wantOwnNamespaces("user", "cgroup") }},
	{"HostIDsAreDisjoint", func(t *trial) {
		a, b := t.sandbox(), t.sandbox()
		for _, file := range []string{"/proc/self/uid_map", "/proc/self/gid_map"} {
			var inside, first, second, count int
			_, err := fmt.Sscan(a.sh("cat "+file), &inside, &first, &count)
			t.ok(err)
			_, err = fmt.Sscan(b.sh("cat "+file), &inside, &second, &count)
			t.ok(err)
			if count != api.MaxID+1 || min(first, second) < 1<<16 || max(first, second)-min(first, second) < count {
				t.Errorf("%s: %d IDs from %d and from %d", file, count, first, second)
			}
		}
	}},
	{"PerUserQuotasAreNotShared", func(t *trial) {
		const fill = `
import ctypes, os
libc, count = ctypes.CDLL(None), 0
while count < 200 and libc.mq_open(b"/q%d" % count, os.O_CREAT, 0o600, None) >= 0: count += 1
print(count)`
		first := t.sandbox().output(api.ExecRequest{Argv: []string{"python3", "-c", fill}})
		if t.sandbox().wantPython(fill, first); first == "0" {
			t.Error("no message queue could be made")
		}
	}},
	{"WritesStayInTheSandbox", func(t *trial) { t.wantWritesToStay("/etc/sandlot-mark /tmp/sandlot-mark /dev/shm/sandlot-mark") }},
	{"WritesToTheHostsProgramsStayToo", func(t *trial) { t.wantWritesToStay("/usr/bin/sandlot-mark") }},
	{"AWipedRootHarmsNobodyElse", func(t *trial) {
		t.importImage("wiped", imagetest.Image{Layers: [][]byte{toolsLayer(t)}})
		a, b := t.create(api.CreateRequest{Image: "wiped"}), t.create(api.CreateRequest{Image: "wiped"})
		a.exec(api.ExecRequest{Command: `[ -e /tools-layer ] && rm -rf --no-preserve-root /`})
		_, err := t.svc.Exec(t.Context(), a.id, api.ExecRequest{Command: "true"})
		t.wantError(err, api.CodeCommandNotFound, api.BlameWorkload)
		t.ok(t.svc.WriteFile(t.Context(), a.id, "/still/works", strings.NewReader("x"), api.FileOptions{}))
		b.want("ls /tools-layer", "/tools-layer")
	}},
	{"OnlyItsOwnLoopback", func(t *trial) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		t.ok(err)
		defer listener.Close()
		t.sandbox().wantPython(fmt.Sprintf(`
import errno, socket
print([name for _, name in socket.if_nameindex() if not name.endswith("0")], errno.errorcode[socket.socket().connect_ex(("127.0.0.1", %d))])
server = socket.create_server(("localhost", 80))
socket.create_connection((socket.gethostbyname("localhost"), 80)).send(b"hi")
print(server.accept()[0].recv(2).decode(), socket.gethostbyname(socket.gethostname()))`,
			listener.Addr().(*net.TCPAddr).Port), "['lo'] ECONNREFUSED\nhi 127.0.1.1")
	}},
	{"NoRouteLeadsOut", func(t *trial) { t.sandbox().want("tail -n +2 /proc/net/route", "") }},
	{"CapabilitiesAreReduced", func(t *trial) {
		b := t.sandbox()
		const read = `grep -E '^Cap[^A]' /proc/self/status | cut -f2 | sed 's/^0*\(.\)/\1/' | xargs`
		b.want(read, "0 a80405fb a80405fb a80405fb")
		b.wantOf(api.ExecRequest{Command: read, User: "1000"}, "0 0 0 a80405fb")
	}},
	{"MountsAreRefused", func(t *trial) {
		t.sandbox().refused("unshare --mount true", "mount -t tmpfs x /mnt", "umount /dev/shm")
	}},
	{"DevicesCannotBeMade", func(t *trial) { t.sandbox().refused("mknod /tmp/null c 1 3", "mknod /dev/again c 1 3") }},
	{"PrivilegedCallsAreRefused", func(t *trial) {
		b := t.sandbox()
		b.want(`grep -E '^(Seccomp:|NoNew)' /proc/self/status | cut -f2 | xargs`, "0 2")
		b.refused("unshare --user true")
		b.wantPython(fmt.Sprintf(`
import ctypes, errno, socket
libc = ctypes.CDLL(None, use_errno=True)
for number in (%d, %d, %d, %d, %d):
    print(libc.syscall(number, 0, 0, 0, 0, 0, 0), errno.errorcode[ctypes.get_errno()], end=" ")
try: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
except PermissionError: print("no raw sockets")`, unix.SYS_CLONE3, unix.SYS_KEYCTL, unix.SYS_BPF, unix.SYS_USERFAULTFD, 1000),
			"-1 ENOSYS -1 EPERM -1 EPERM -1 EPERM -1 ENOSYS no raw sockets")
	}},
	{"KernelFilesAreMaskedOrReadOnly", func(t *trial) {
		b := t.sandbox()
		b.want("cat /proc/kcore /proc/kpage* /proc/keys /proc/timer_list /proc/interrupts 2>/dev/null | head -c 1; ls -A /proc/irq/ /proc/fs/ | grep -cv -e : -e '^$'; true", "0")
		b.want(`awk '$5 == "/proc/sys" || $5 == "/sys" || / - cgroup/ { print substr($6, 1, 2) }' /proc/self/mountinfo | sort -u`, "ro")
		b.refused("echo 1 > /proc/sys/net/ipv4/ip_unprivileged_port_start", "touch /sys/x", "cd /sys/fs/cgroup; cd memory; mkdir x")
		b.want("find /dev -type b -o -type c | sort | xargs", "/dev/full /dev/null /dev/pts/ptmx /dev/random /dev/tty /dev/urandom /dev/zero")
	}},
	{"LeavingAChrootLeadsNowhere", func(t *trial) {
		t.sandbox().wantPython(`
import os
root = os.stat("/")
os.chroot("/tmp")
for _ in range(20): os.chdir("..")
os.chroot(".")
print(os.path.samestat(root, os.stat("/")), os.path.samestat(root, os.stat("/..")))`, "True True")
	}},
	{"ACommandGetsOnlyItsOwnFilesAndVariables", func(t *trial) {
		b := t.sandbox()
		b.wantOf(api.ExecRequest{Argv: []string{"ls", "/proc/self/fd"}}, "0\n1\n2\n3")
		b.wantOf(api.ExecRequest{Argv: []string{"env"}}, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\nHOSTNAME=sandlot\nHOME=/root")
		if result := b.exec(api.ExecRequest{Argv: []string{"env", "--list-signal-handling", "sh", "-c", "umask"}}); result.Stdout+result.Stderr != "0022\n" {
			t.Errorf("its mask, and the signals that it blocks or ignores: %q and %q", result.Stdout, result.Stderr)
		}
		for fd := range 16 {
			if result, err := t.svc.Exec(t.Context(), b.id, api.ExecRequest{Argv: []string{"ls"}, Cwd: fmt.Sprint("/proc/self/fd/", fd)}); err == nil {
				t.Errorf("descriptor %d of the guest served as a working directory: %q", fd, result.Stdout)
			}
		}
	}},
	{"TheGuestIsOutOfReach", func(t *trial) {
		b := t.sandbox()
		b.tryOnTheGuest(`
    "trace": ptrace,
    "read memory": lambda t: open(f"/proc/{t}/mem", "rb"),
    "enter root": lambda t: os.listdir(f"/proc/{t}/root"),
    "read program": lambda t: open(f"/proc/{t}/exe", "rb"),
    "limit": lambda t: resource.prlimit(t, resource.RLIMIT_NOFILE, (0, 0))`)
		b.want("kill -9 -1; echo alive", "alive")
	}},
	{"TheGuestKeepsItsMemoryScore", func(t *trial) {
		t.sandbox().tryOnTheGuest(`"raise oom score": lambda t: open(f"/proc/{t}/oom_score_adj", "w")`)
	}},
	{"TheGuestCannotBeStarved", func(t *trial) {
		t.sandbox().tryOnTheGuest(`
    "renice": lambda t: os.setpriority(os.PRIO_PROCESS, t, 19),
    "pin": lambda t: os.sched_setaffinity(t, os.sched_getaffinity(0)),
    "idle": lambda t: os.sched_setscheduler(t, os.SCHED_IDLE, os.sched_param(0))`)
	}},
	{"TheGuestsFilesAreHidden", func(t *trial) {
		b := t.sandbox()
		b.tryOnTheGuest(`"list files": lambda t: os.readlink(f"/proc/{t}/fd/0")`)
		b.sh("ln -s /proc/self/root/etc /magic")
		_, err := t.svc.ReadFile(t.Context(), b.id, "/magic/passwd")
		t.wantError(err, api.CodeInvalidPath, api.BlameClient)
	}},
	{"TheChannelHasNoName", func(t *trial) {
		t.sandbox().wantPython(`
import glob, os, socket, stat
names = glob.glob("/proc/1/fd/*") + ["\0" + line.split()[-1][1:] for line in open("/proc/net/unix") if "@" in line]
names += [line.split()[-1] for line in open("/proc/net/unix") if "/" in line]
for top in {name for name in os.listdir("/") if not os.path.islink("/" + name)} - {"proc", "sys", "usr"}:
    names += [f"{path}/{name}" for path, _, files in os.walk("/" + top) for name in files if stat.S_ISSOCK(os.lstat(f"{path}/{name}").st_mode)]
for name in names:
    if socket.socket(socket.AF_UNIX).connect_ex(name) == 0: print("connected to", name)
    try:
        if stat.S_ISSOCK(os.fstat(os.open(name, os.O_RDWR | os.O_NONBLOCK)).st_mode): print("opened", name)
    except (OSError, ValueError): pass
print("done")`, "done")
	}},
	{"SignalsMissTheGuest", func(t *trial) {
		t.sandbox().wantPython(`
import ctypes, os
for thread in map(int, os.listdir("/proc/1/task")):
    for number in range(1, 65):
        os.kill(thread, number)
        ctypes.CDLL(None).sigqueue(thread, number, 0)
print("done")`, "done")
	}},
	{"SignalsMissTheGuestWhileItReaps", func(t *trial) {
		// A thread blocks signals inside a handler, and the kernel does not drop blocked ones.
		t.sandbox().wantPython(`
import os, signal
threads = [int(t) for t in os.listdir("/proc/1/task")]
for _ in range(3000):
    for thread in threads:
        os.kill(thread, signal.SIGCHLD)
        for _ in range(5): os.kill(thread, signal.SIGTERM)
print("done")`, "done")
	}},
	{"FilePathsResolveInside", func(t *trial) {
		hostDir := t.TempDir()
		t.ok(os.WriteFile(filepath.Join(hostDir, "secret"), []byte("host"), 0o644))
		b := t.sandbox()
		b.sh("ln -s " + hostDir + " /absolute; ln -s ../../../.." + hostDir + " /tmp/relative; mkfifo /fifo")
		for path, code := range map[string]api.Code{
			"/absolute/secret": api.CodePathNotFound, "/tmp/relative/secret": api.CodePathNotFound, "/../.." + hostDir + "/secret": api.CodePathNotFound,
			"/proc/self/maps": api.CodeInvalidPath,
			"/proc/self/fd/6": api.CodeInvalidPath, "/proc/self/exe": api.CodeInvalidPath, "/fifo": api.CodeInvalidPath, "/dev/zero": api.CodeInvalidPath,
		} {
			if _, err := t.svc.ReadFile(t.Context(), b.id, path); api.CodeOf(err) != code {
				t.Errorf("read %s: got %v, want %s", path, err, code)
			}
		}
		if _, err := t.svc.ReadFile(t.Context(), b.id, "/proc/self/mem"); api.CodeOf(err) != api.CodePermissionDenied && api.CodeOf(err) != api.CodeInvalidPath {
			t.Errorf("read the guest's memory: got %v", err)
		}
		b.sh("mkdir -p " + hostDir)
		t.ok(t.svc.WriteFile(t.Context(), b.id, "/absolute/secret", strings.NewReader("sandbox"), api.FileOptions{}))
		t.ok(t.svc.WriteArchive(t.Context(), b.id, "/tmp", bytes.NewReader(imagetest.Tar(t, imagetest.File("relative/planted", "!")))))
		b.want("cat "+hostDir+"/secret "+hostDir+"/planted", "sandbox!")
		if listing := imagetest.Listing(t, hostDir); !slices.Equal(listing, []string{"secret=host"}) {
			t.Errorf("the host's directory holds %q", listing)
		}
	}},
	{"AnArchiveOfTheRootLeavesOutTheKernel", func(t *trial) {
		t.importImage("bare", imagetest.Image{Layers: [][]byte{imagetest.Tar(t, imagetest.File("only", ""))}})
		archive, err := t.svc.ReadArchive(t.Context(), t.create(api.CreateRequest{Image: "bare"}).id, "/")
		t.ok(err)
		defer archive.Close()
		var names []string
		for r := tar.NewReader(archive); ; {
			header, err := r.Next()
			if err == io.EOF {
				break
			}
			t.ok(err)
			if header.Name != "./.dockerenv" && header.Name != "./tmp/" { // Docker adds the one, gVisor the other
				names = append(names, header.Name)
			}
		}
		if got := strings.Join(names, " "); got != "./ ./dev/ ./etc/ ./etc/hostname ./etc/hosts ./etc/mtab ./etc/resolv.conf ./only ./proc/ ./sys/" {
			t.Errorf("got %s", got)
		}
	}},
	{"WreckedAccountFilesBlockNothing", func(t *trial) {
		b := t.create(api.CreateRequest{User: "user"})
		b.output(api.ExecRequest{Command: "rm /etc/passwd /etc/group; ln -s /dev/zero /etc/passwd; mkdir /etc/group", User: "root"})
		b.wantOf(api.ExecRequest{Argv: []string{"sh", "-c", "echo $HOME; id -u"}}, "/home/user\n1000")
		b.output(api.ExecRequest{Argv: []string{"sh", "-c", "rm /etc/passwd; mkfifo /etc/passwd"}, User: "root"})
		b.wantOf(api.ExecRequest{Argv: []string{"id", "-u"}}, "1000")
		for user, blame := range map[string]api.Blame{"nobody": api.BlameWorkload, "stranger": api.BlameClient} {
			_, err := t.svc.Exec(t.Context(), b.id, api.ExecRequest{Command: "true", User: user})
			t.wantError(err, api.CodeUserNotFound, blame)
		}
	}},
	{"DestroyEndsEveryProcess", func(t *trial) {
		b := t.sandbox()
		namespace := b.sh("(setsid sleep 900 & trap '' TERM; sleep 900 &) >/dev/null 2>&1; readlink /proc/self/ns/pid")
		members := func() (count int) {
			links, _ := filepath.Glob("/proc/[0-9]*/ns/pid")
			for _, link := range links {
				if target, _ := os.Readlink(link); target == namespace {
					count++
				}
			}
			return count
		}
		// Held open, so that the kernel cannot give the namespace's number to a new one.
		links, _ := filepath.Glob("/proc/[0-9]*/ns/pid")
		held, err := os.Open(links[slices.IndexFunc(links, func(link string) bool { target, _ := os.Readlink(link); return target == namespace })])
		t.ok(err)
		defer held.Close()
		testenv.Eventually(t, "the host sees the guest and both sleeps", func() bool { return members() == 3 })
		t.ok(t.svc.Destroy(t.Context(), b.id))
		if left := members(); left != 0 {
			t.Errorf("%d processes are left", left)
		}
	}},
}
