package seccomp

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	docker "github.com/moby/profiles/seccomp"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	testCookie = 0x1badcafe_5eed1234

	allowed = unix.SECCOMP_RET_ALLOW
	eperm   = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	enosys  = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

// machine interprets one architecture's filter. Its call numbers come from a table that the filter does not use.
type machine struct {
	*arch.Info
	t    *testing.T
	code []unix.SockFilter
	vm   *bpf.VM
}

func newMachine(t *testing.T, goarch string, info *arch.Info) machine {
	t.Helper()
	template, err := compile(goarch)
	if err != nil {
		t.Fatal(err)
	}
	code, err := template.withCookie(testCookie)
	if err != nil {
		t.Fatal(err)
	}
	return loadMachine(t, info, code)
}

func loadMachine(t *testing.T, info *arch.Info, code []unix.SockFilter) machine {
	t.Helper()
	var program []bpf.Instruction
	for _, c := range code {
		program = append(program, bpf.RawInstruction{Op: c.Code, Jt: c.Jt, Jf: c.Jf, K: c.K}.Disassemble())
	}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	return machine{info, t, code, vm}
}

func forEachABI(t *testing.T, test func(*testing.T, machine)) {
	t.Run("amd64", func(t *testing.T) { test(t, newMachine(t, "amd64", arch.X86_64)) })
	t.Run("386", func(t *testing.T) { test(t, newMachine(t, "amd64", arch.I386)) })
	t.Run("arm64", func(t *testing.T) { test(t, newMachine(t, "arm64", arch.AARCH64)) })
}

func (m machine) run(number uint32, args ...uint64) uint32 {
	// The interpreter loads words in network order.
	var data [64]byte
	binary.BigEndian.PutUint32(data[0:], number)
	binary.BigEndian.PutUint32(data[4:], uint32(m.ID))
	for i, arg := range args {
		binary.BigEndian.PutUint32(data[16+8*i:], uint32(arg))
		binary.BigEndian.PutUint32(data[20+8*i:], uint32(arg>>32))
	}
	verdict, err := m.vm.Run(data[:])
	if err != nil {
		m.t.Fatal(err)
	}
	return uint32(verdict)
}

// cached reports whether the kernel can allow the call without running the filter, as seccomp_is_const_allow does.
func (m machine) cached(number uint32) bool {
	var value uint32
	for pc := 0; ; pc++ {
		var taken bool
		switch c := m.code[pc]; {
		case c.Code == unix.BPF_RET:
			return c.K == allowed
		case c.Code == unix.BPF_LD|unix.BPF_ABS && c.K <= offsetArch:
			value = map[uint32]uint32{offsetNumber: number, offsetArch: uint32(m.ID)}[c.K]
		case c.Code == unix.BPF_JMP|unix.BPF_JEQ:
			taken = value == c.K
		case c.Code == unix.BPF_JMP|unix.BPF_JGE:
			taken = value >= c.K
		default:
			return false
		}
		if taken {
			pc += int(m.code[pc].Jt)
		} else {
			pc += int(m.code[pc].Jf)
		}
	}
}

// allowedByDocker names the calls that a default container may make with any arguments.
func allowedByDocker() map[string]bool {
	names := map[string]bool{"fstatat": true} // arm64's name for newfstatat
	for _, s := range docker.DefaultProfile().Syscalls {
		privileged := s.Includes != nil && len(s.Includes.Caps) > 0 && !slices.Contains(s.Includes.Caps, "CAP_SYS_CHROOT")
		if s.Action == "SCMP_ACT_ALLOW" && len(s.Args) == 0 && !privileged {
			for _, name := range s.Names {
				names[name] = true
			}
		}
	}
	return names
}

// exists corrects the table for arm64, which lists a placeholder and the time calls that only 32-bit kernels have.
func exists(info *arch.Info, number int) bool {
	return info != arch.AARCH64 || number != 244 && (number < 403 || number > 423)
}

func TestEveryNumberAgreesWithDocker(t *testing.T) {
	byArgument := []string{"clone", "clone3", "unshare", "ioctl", "personality", "socket", "socketpair", "socketcall"}
	dockerAllows := allowedByDocker()
	forEachABI(t, func(t *testing.T, m machine) {
		for number := range uint32(1024) {
			name, known := m.SyscallNumbers[int(number)]
			known = known && exists(m.Info, int(number))
			want := eperm
			switch {
			case slices.Contains(byArgument, name):
				continue
			case !known || number > sharedCalls.last:
				want = enosys
			case dockerAllows[name]:
				want = allowed
			}
			if got := m.run(number); got != want {
				t.Errorf("call %d %s: verdict %#x, want %#x", number, name, got, want)
			}
			if want == allowed && !m.cached(number) {
				t.Errorf("the kernel cannot cache that %s is allowed", name)
			}
		}
	})
}

func TestExceptionsHaveTheirCallsNumbers(t *testing.T) {
	for column, info := range []*arch.Info{arch.X86_64, arch.I386, arch.AARCH64} {
		for _, e := range exceptions {
			want, ok := info.SyscallNames[e.name]
			if !ok || !exists(info, want) {
				want = none
			}
			if e.numbers[column] != want {
				t.Errorf("%s on %s is %d, want %d", e.name, info.Name, e.numbers[column], want)
			}
		}
	}
}

func TestArguments(t *testing.T) {
	type args = []uint64
	const (
		junk        = 0xdead << 32
		unsupported = unix.SECCOMP_RET_ERRNO | uint32(unix.EOPNOTSUPP)
		noProtocol  = unix.SECCOMP_RET_ERRNO | uint32(unix.EPROTONOSUPPORT)
	)
	cases := []struct {
		call string
		args args
		want uint32
	}{
		{"clone", args{unix.CLONE_VM | unix.CLONE_THREAD | unix.CLONE_SIGHAND | unix.CLONE_SETTLS}, allowed},
		{"clone", args{unix.CLONE_VFORK | unix.CLONE_PIDFD | uint64(unix.SIGCHLD)}, allowed},
		{"clone3", args{5: testCookie}, allowed},
		{"clone3", args{5: 0}, enosys},
		{"clone3", args{4: testCookie}, enosys},
		{"clone3", args{5: testCookie ^ 1}, enosys},
		{"clone3", args{5: testCookie ^ 1<<32}, enosys},
		{"clone3", args{5: testCookie ^ 1 ^ 1<<32}, enosys},
		{"unshare", args{unix.CLONE_FS | unix.CLONE_FILES}, allowed},
		{"unshare", args{unix.CLONE_NEWTIME}, eperm},
		{"unshare", args{junk}, eperm},
		{"personality", args{0}, allowed},
		{"personality", args{0xffffffff}, allowed},
		{"personality", args{0x40008}, allowed}, // ADDR_NO_RANDOMIZE for a 32-bit program
		{"personality", args{0x400000}, eperm},  // READ_IMPLIES_EXEC
		{"socket", args{unix.AF_NETLINK, 0, unix.NETLINK_SOCK_DIAG}, allowed},
		{"socket", args{unix.AF_NETLINK, 0, unix.NETLINK_AUDIT}, noProtocol},
		{"socket", args{unix.AF_NETLINK, 0, unix.NETLINK_NETFILTER | junk}, noProtocol},
		{"socket", args{unix.AF_VSOCK | junk}, eperm},
		{"socketcall", args{1}, enosys},
		{"socketcall", args{8}, enosys},
		{"socketcall", args{3}, allowed},
		{"ioctl", args{1: unix.TCGETS}, allowed},
		{"ioctl", args{1: unix.TIOCGPTPEER}, allowed},
		{"ioctl", args{1: unix.SIOCGIFFLAGS}, allowed},
		{"ioctl", args{1: unix.FS_IOC_GETFLAGS}, allowed},
		{"ioctl", args{1: 0x80046601}, allowed}, // FS_IOC32_GETFLAGS
		{"ioctl", args{1: 0xc020660b}, allowed}, // FS_IOC_FIEMAP
		{"ioctl", args{1: unix.FICLONE}, unsupported},
		{"ioctl", args{1: unix.TIOCLINUX}, eperm},
		{"ioctl", args{1: unix.TIOCLINUX | junk}, eperm},
		{"ioctl", args{1: unix.LOOP_CONFIGURE}, eperm},
		{"ioctl", args{1: unix.FS_IOC_SET_ENCRYPTION_POLICY}, eperm},
		{"ioctl", args{1: 0xc0045877}, eperm}, // FIFREEZE
		{"ioctl", args{1: 0xc0185879}, eperm}, // FITRIM
		{"ioctl", args{1: 0x8004587d}, eperm}, // EXT4_IOC_SHUTDOWN
		{"ioctl", args{1: 0xc028660f}, eperm}, // EXT4_IOC_MOVE_EXT
		{"ioctl", args{1: 0xc0c0586d}, eperm}, // XFS_IOC_SWAPEXT
		{"ioctl", args{1: 0x50009401}, eperm}, // BTRFS_IOC_SNAP_CREATE
	}
	forEachABI(t, func(t *testing.T, m machine) {
		check := func(call string, want uint32, args ...uint64) {
			number, ok := m.SyscallNames[call]
			if !ok && call == "socketcall" {
				return
			}
			if got := m.run(uint32(number), args...); !ok || got != want {
				t.Errorf("%s%#x: verdict %#x, want %#x", call, args, got, want)
			}
		}
		for _, c := range cases {
			check(c.call, c.want, c.args...)
		}
		for _, flag := range []uint64{
			unix.CLONE_NEWNS, unix.CLONE_NEWCGROUP, unix.CLONE_NEWUTS, unix.CLONE_NEWIPC,
			unix.CLONE_NEWUSER, unix.CLONE_NEWPID, unix.CLONE_NEWNET,
		} {
			check("clone", eperm, flag|unix.CLONE_FS)
			check("unshare", eperm, flag|unix.CLONE_FS)
		}
		for family := range uint64(64) {
			want := eperm
			if slices.Contains([]uint64{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}, family) {
				want = allowed
			}
			check("socket", want, family)
			check("socketpair", want, family)
		}
	})
}

func TestOtherABIsAreRefused(t *testing.T) {
	const x32 = 0x40000000
	amd64 := newMachine(t, "amd64", arch.X86_64)
	for number := range uint32(1024) {
		if got := amd64.run(x32 | number); got != enosys {
			t.Errorf("x32 call %d: verdict %#x", number, got)
		}
	}
	for _, m := range []machine{newMachine(t, "arm64", arch.ARM), newMachine(t, "amd64", arch.AARCH64)} {
		if got := m.run(3); got != unix.SECCOMP_RET_KILL_PROCESS {
			t.Errorf("%s call: verdict %#x", m.Name, got)
		}
	}
	if _, err := compile("riscv64"); err == nil {
		t.Error("compiled a filter for an architecture without a policy")
	}
}

func TestFiltersAreIndependent(t *testing.T) {
	first, err := Filter(testCookie)
	if err != nil {
		t.Fatal(err)
	}
	before := slices.Clone(first)
	second, err := Filter(^uint64(testCookie))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(first, before) || slices.Equal(first, second) {
		t.Error("two filters share a cookie")
	}
	t.Logf("%d instructions", len(first))
}

func TestWeakCookiesAreRefused(t *testing.T) {
	if _, err := Filter(0); err == nil {
		t.Error("accepted the cookie 0")
	}
}
