package runtimetest

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const readMemoryLimit = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"

func (t *trial) countForks(limit int64) int {
	count, err := strconv.Atoi(t.create(api.CreateRequest{PIDs: limit}).output(api.ExecRequest{Argv: []string{"python3", "-c", `
import os, signal
children = []
try:
    while len(children) < 100:
        children.append(os.fork() or signal.pause())
except BlockingIOError: pass
for pid in children: os.kill(pid, 9); os.wait()
print(len(children))`}}))
	t.ok(err)
	return count
}

var limitChecks = []check{
	{"ProgramsSeeTheirCPUs", func(t *trial) {
		for cpus, visible := range map[float64]int{0.5: 1, 1: 1, float64(runtime.NumCPU()): runtime.NumCPU()} {
			t.create(api.CreateRequest{CPUs: cpus}).want("nproc", fmt.Sprint(visible))
		}
	}},
	{"PythonSeesItsCPUs", func(t *trial) {
		t.create(api.CreateRequest{CPUs: 0.5}).wantPython("import os; print(os.cpu_count())", "1")
		t.create(api.CreateRequest{CPUs: float64(runtime.NumCPU())}).wantPython("import os; print(os.cpu_count())", fmt.Sprint(runtime.NumCPU()))
	}},
	{"CgroupFilesShowTheLimits", func(t *trial) {
		b := t.create(api.CreateRequest{CPUs: 0.5, MemoryMB: 512})
		b.want(readMemoryLimit, fmt.Sprint(512<<20))
		b.want("cut -d' ' -f1 /sys/fs/cgroup/cpu.max 2>/dev/null || cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000")
	}},
	{"DfShowsTheLimits", func(t *trial) {
		t.create(api.CreateRequest{MemoryMB: 512, DiskMB: 100}).
			want("df -m --output=size / /dev/shm | tail -n 2 | xargs | sed 's/^\\(9.\\|100\\) /about 100 /'", "about 100 256")
	}},
	{"TheLimitIsWhereProcSelfCgroupPoints", func(t *trial) {
		// The JVM and libuv join that path to the mount point, on v1 without the mount's own root.
		t.create(api.CreateRequest{MemoryMB: 300}).wantPython(`
paths = dict(line.strip().split(":")[1:] for line in open("/proc/self/cgroup"))
if "memory" in paths:
    root, point = next(line.split()[3:5] for line in open("/proc/self/mountinfo") if line.endswith("memory\n"))
    print(open(point + paths["memory"].removeprefix(root) + "/memory.limit_in_bytes").read().strip())
else:
    print(open("/sys/fs/cgroup" + paths[""] + "/memory.max").read().strip())`, fmt.Sprint(300<<20))
	}},
	{"AMemoryKillDiffersFromAnExitAndASignal", func(t *trial) {
		b := t.create(api.CreateRequest{MemoryMB: 256})
		for _, text := range []string{`python3 -c 'x=b"a"*(1<<30)'`, `python3 -c 'x=b"a"*(1<<30)' || exit`} {
			result := b.exec(api.ExecRequest{Command: text})
			if m := result.Memory; result.Outcome != api.OutcomeOutOfMemory || m == nil || m.LimitBytes != 256<<20 || m.PeakBytes < 250<<20 || m.Kills < 1 {
				t.Errorf("%s: got %+v with %+v", text, result, m)
			}
		}
		for text, want := range map[string]api.Outcome{"exit 137": api.OutcomeExited, "kill -9 $$": api.OutcomeSignaled} {
			if result := b.exec(api.ExecRequest{Command: text}); result.Outcome != want || result.ExitCode != 137 || result.Memory != nil {
				t.Errorf("%s: got %+v", text, result)
			}
		}
	}},
	{"ManyHogsKillOnlyThemselves", func(t *trial) {
		b := t.create(api.CreateRequest{MemoryMB: 512})
		// Each dd holds its block for as long as nobody reads the pipe.
		result := b.exec(api.ExecRequest{Command: `mkfifo /tmp/f; exec 3<>/tmp/f
			for i in $(seq 32); do dd if=/dev/zero of=/tmp/f bs=64M count=1 & done; wait -n; status=$?; kill $(jobs -p); wait; exit $status`})
		if result.Outcome != api.OutcomeOutOfMemory || result.Memory == nil {
			t.Errorf("got %+v", result)
		}
		b.want("echo next", "next")
		// The cause is reported even where the command goes on to succeed.
		if result = b.exec(api.ExecRequest{Command: "dd if=/dev/zero bs=600M count=1 | cat"}); !result.OK() || result.Memory == nil || result.Memory.Kills != 1 {
			t.Errorf("got %+v", result)
		}
	}},
	{"SharedMemoryCountsAsMemory", func(t *trial) {
		t.create(api.CreateRequest{MemoryMB: 2048}).want("dd if=/dev/zero of=/dev/shm/x bs=1M count=256 status=none; du -m /dev/shm/x", "256\t/dev/shm/x")
		small := t.create(api.CreateRequest{MemoryMB: 64})
		small.refused("dd if=/dev/zero of=/dev/shm/x bs=1M count=48")
		small.want("rm /dev/shm/x; echo freed", "freed")
	}},
	{"TheGuestOutlivesFullMemory", func(t *trial) {
		// With no memory left that a kill could free, commands die and the guest does not.
		full := t.create(api.CreateRequest{MemoryMB: 32, ShmMB: 32})
		if result := full.exec(api.ExecRequest{Argv: []string{"dd", "if=/dev/zero", "of=/dev/shm/x", "bs=64k", "count=1024"}}); result.Outcome != api.OutcomeOutOfMemory {
			t.Errorf("got %+v", result)
		}
		t.ok(t.svc.WriteFile(t.Context(), full.id, "/dev/shm/x", strings.NewReader(""), api.FileOptions{}))
		full.want("echo recovered", "recovered")
	}},
	{"ProcessesAreBounded", func(t *trial) {
		if count := t.countForks(20); count < 19 || count > 20+wire.GuestThreads {
			t.Errorf("it could fork %d times", count)
		}
	}},
	{"ProcessesAreCountedExactly", func(t *trial) {
		if count := t.countForks(20); count != 19 {
			t.Errorf("it could fork %d times", count)
		}
		full := t.create(api.CreateRequest{PIDs: 1})
		_, err := t.svc.StartProcess(t.Context(), full.id, api.ProcessRequest{Argv: []string{"sleep", "900"}})
		t.ok(err)
		_, err = t.svc.Exec(t.Context(), full.id, api.ExecRequest{Argv: []string{"true"}})
		t.wantError(err, api.CodeLimitReached, api.BlameWorkload)
	}},
	{"AForkStormEndsAtItsTimeout", func(t *trial) {
		b := t.create(api.CreateRequest{PIDs: 64})
		storm := "import os\nfor _ in range(10**7):\n  try: os.fork() or os.setsid()\n  except OSError: pass"
		if result := b.exec(api.ExecRequest{Argv: []string{"python3", "-c", storm}, TimeoutSeconds: 1}); result.Outcome != api.OutcomeTimedOut {
			t.Errorf("got %+v", result)
		}
		b.wantOf(api.ExecRequest{Argv: []string{"ps", "-e", "-o", "comm="}}, "sandlot-guest\nps")
	}},
	{"OrphansAreReaped", func(t *trial) {
		b := t.create(api.CreateRequest{PIDs: 64})
		// More orphans than the limit, which as zombies would stop the loop.
		b.sh("for i in $(seq 120); do (true &) || exit; done")
		testenv.Eventually(t, "no zombie is left", func() bool { return b.sh("ps -e -o comm=") == "sandlot-guest\nps" })
	}},
	{"CPUTimeIsThrottled", func(t *trial) {
		b := t.create(api.CreateRequest{CPUs: 0.25})
		used := func() float64 {
			usage, err := t.svc.Usage(t.Context(), b.id)
			t.ok(err)
			return usage.CPUSeconds
		}
		// A slow machine only adds wall time, so this bound cannot fail by noise.
		began, before := time.Now(), used()
		b.exec(api.ExecRequest{Command: "while :; do :; done", TimeoutSeconds: 1})
		if cpu, wall := used()-before, time.Since(began).Seconds(); cpu <= 0 || cpu > wall/2 {
			t.Errorf("it had %.2f s of CPU time in %.2f s", cpu, wall)
		}
	}},
	{"AThrottledSandboxCanBeDestroyed", func(t *trial) {
		b := t.create(api.CreateRequest{CPUs: 0.2})
		b.sh("for i in $(seq 8); do (while :; do :; done) >/dev/null 2>&1 & done")
		t.ok(t.svc.Destroy(t.Context(), b.id))
	}},
	{"OnlyTheSandboxOverQuotaIsFull", func(t *trial) {
		full, other := t.create(api.CreateRequest{DiskMB: 64}), t.create(api.CreateRequest{DiskMB: 64})
		result := full.exec(api.ExecRequest{Command: "dd if=/dev/zero of=/tmp/big bs=1M count=200"})
		if result.ExitCode != 1 || !strings.Contains(result.Stderr, "No space left on device") {
			t.Errorf("got %+v", result)
		}
		full.want("s=$(stat -c %s /tmp/big); echo $((s > 56<<20 && s <= 64<<20))", "1")
		err := t.svc.WriteFile(t.Context(), full.id, "/tmp/more", strings.NewReader(strings.Repeat("x", 8<<20)), api.FileOptions{})
		t.wantError(err, api.CodeDiskQuota, api.BlameWorkload)
		other.want("dd if=/dev/zero of=/tmp/big bs=1M count=32 status=none; echo fits", "fits")
		full.want("rm /tmp/big; echo again > /tmp/small; ls -A /tmp", "small")
	}},
	{"FilesMayBeLargerThanMemory", func(t *trial) {
		t.create(api.CreateRequest{MemoryMB: 64}).want("head -c 160M /dev/zero > /tmp/big; wc -c < /tmp/big", fmt.Sprint(160<<20))
	}},
}
