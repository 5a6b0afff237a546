package seccomp

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	docker "github.com/moby/profiles/seccomp"
	"golang.org/x/sys/unix"
)

func machineOf(t *testing.T, info *arch.Info, filter []byte) machine {
	t.Helper()
	code := make([]unix.SockFilter, len(filter)/unix.SizeofSockFilter)
	if _, err := binary.Decode(filter, binary.NativeEndian, code); err != nil {
		t.Fatal(err)
	}
	return loadMachine(t, info, code)
}

func forEachProfile(t *testing.T, text string, test func(*testing.T, machine)) {
	profile, err := readProfile([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	for goarch, info := range map[string]*arch.Info{"amd64": arch.X86_64, "arm64": arch.AARCH64} {
		filter, err := assembleProfile(goarch, profile)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(goarch, func(t *testing.T) { test(t, machineOf(t, info, filter)) })
	}
}

func (m machine) wantVerdict(want uint32, name string, args ...uint64) {
	m.t.Helper()
	if got := m.run(uint32(m.SyscallNames[name]), args...); got != want {
		m.t.Errorf("%s%v: verdict %#x, want %#x", name, args, got, want)
	}
}

func denying(rule string) string {
	return `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"action": "SCMP_ACT_ERRNO", ` + rule + `}]}`
}

func TestDockersOwnProfileAllowsWhatItDoesThere(t *testing.T) {
	text, _ := json.Marshal(docker.DefaultProfile())
	forEachProfile(t, string(text), func(_ *testing.T, m machine) {
		for name := range allowedByDocker() {
			// Which rules apply is decided for the architecture that runs this.
			if _, known := m.SyscallNames[name]; known && name != "arch_prctl" && name != "modify_ldt" {
				m.wantVerdict(allowed, name)
			}
		}
		m.wantVerdict(eperm, "mount")
		m.wantVerdict(enosys, "clone3")
	})
}

func TestCallsNewerThanAnAllowListSeemNotToExist(t *testing.T) {
	const old = `{"defaultAction": "SCMP_ACT_ERRNO", "defaultErrno": "EPERM", "syscalls": [{"names": ["execve", "exit", "statx", "s390_runtime_instr"], "action": "SCMP_ACT_ALLOW"}]}`
	forEachProfile(t, old, func(_ *testing.T, m machine) {
		m.wantVerdict(allowed, "statx")
		m.wantVerdict(eperm, "uname")
		m.wantVerdict(enosys, "io_pgetevents") // the next number
		m.wantVerdict(enosys, "clone3")
	})
}

func TestConditionsOnOneArgumentAreAlternatives(t *testing.T) {
	const either = `"names": ["socket", "vm86"], "args": [{"index": 0, "op": "SCMP_CMP_EQ", "value": 2}, {"index": 0, "op": "SCMP_CMP_EQ", "value": 10}]`
	forEachProfile(t, denying(either), func(_ *testing.T, m machine) {
		for family, want := range map[uint64]uint32{1: allowed, 2: eperm, 10: eperm} {
			m.wantVerdict(want, "socket", family)
		}
		m.wantVerdict(allowed, "clone3", 2)
	})
}

func TestASlipInAProfileIsNamed(t *testing.T) {
	const condition = `{"index": 0, "op": "SCMP_CMP_EQ"}`
	for text, mention := range map[string]string{
		`"p.json"`: "JSON object",
		`{"defaultAction": "SCMP_ACT_ALLOW", "syscall": []}`:                                                  `"syscall"`,
		`{"syscalls": [{"names": ["read"], "action": "SCMP_ACT_ALLOW"}]}`:                                     "no defaultAction",
		`{"defaultAction": "SCMP_ACT_KILL"}`:                                                                  "allow execve",
		`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["vm86"], "action": "SCMP_ACT_NOTIFY"}]}`: "SCMP_ACT_NOTIFY",
		denying(`"nmaes": ["uname"]`):                                                                         `"nmaes"`,
		denying(`"names": "uname"`):                                                                           "names cannot be a JSON string",
		denying(`"names": ["unmae"]`):                                                                         `"unmae"`,
		denying(`"names": ["exit"], "args": [` + condition + `]`):                                             "allow exit",
		denying(`"names": ["uname"], "errnoRet": 65536`):                                                      "65536",
		denying(`"names": ["read"], "args": [{"index": 0, "op": "SCMP_CMP_EQ", "val": 1}]`):                   `"val"`,

		denying(`"names": [` + strings.Repeat(`"read",`, 18_000) + `"read"], "args": [` + strings.Repeat(condition+",", 3500) + condition + `]`): "instructions",
	} {
		if _, err := Profile([]byte(text)); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%.200s: got %v, want %s", text, err, mention)
		}
	}
}

func FuzzProfile(f *testing.F) {
	f.Add(denying(`"names": ["lseek"], "errnoRet": 7, "args": [{"index": 1, "op": "SCMP_CMP_LT", "value": 5}, {"index": 2, "op": "SCMP_CMP_MASKED_EQ", "value": 4}]`))
	f.Add(`{"defaultAction": "SCMP_ACT_TRAP", "syscalls": [{"names": ["execve", "exit"], "action": "SCMP_ACT_ALLOW", "includes": {"minKernel": "4.8"}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		filter, err := Profile([]byte(text))
		if err != nil {
			return
		}
		info, _ := arch.GetInfo("")
		m := machineOf(t, info, filter)
		if got := m.run(unix.SYS_EXECVE); got != allowed && got != unix.SECCOMP_RET_LOG {
			t.Errorf("execve gets %#x", got)
		}
	})
}
