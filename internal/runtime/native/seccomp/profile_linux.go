package seccomp

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Strict is the filter that the strict profile stacks on the usual one, as Profile returns it.
var Strict = sync.OnceValues(func() ([]byte, error) {
	return assembleProfile(runtime.GOARCH, &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{
		{Action: specs.ActErrno, Names: []string{
			"ptrace", "process_vm_readv", "process_vm_writev", "chroot", "personality", "modify_ldt", "name_to_handle_at", "vmsplice", "remap_file_pages",
			"adjtimex", "clock_adjtime", "io_setup", "mq_open", "msgget",
		}},
		{Action: specs.ActErrno, Names: []string{"socket"}, Args: []specs.LinuxSeccompArg{
			{Index: 0, Op: specs.OpMaskedEqual, Value: 1<<32 - 1, ValueTwo: unix.AF_NETLINK}, {Index: 2, Op: specs.OpNotEqual, Value: unix.NETLINK_ROUTE},
		}},
	}})
})

// Profile compiles a profile in Docker's format into the kernel's instructions, to be stacked on the usual filter.
// It takes the rules for a container with Capabilities, and for the native ABI; the others are refused.
func Profile(text []byte) ([]byte, error) {
	profile, err := readProfile(text)
	if err != nil {
		return nil, err
	}
	return assembleProfile(runtime.GOARCH, profile)
}

func numberOf(table *arch.Info, name string) (uint32, bool) {
	if table == arch.AARCH64 && name == "newfstatat" { // the table has it under another name than profiles do
		name = "fstatat"
	}
	number, known := table.SyscallNames[name]
	return uint32(number), known
}

// alternatives returns the sets of conditions, of which one must hold in full.
// As under Docker, a rule that has two on one argument matches on any one of its conditions.
func alternatives(conditions []specs.LinuxSeccompArg) [][]specs.LinuxSeccompArg {
	seen := map[uint]bool{}
	for _, c := range conditions {
		if seen[c.Index] {
			return slices.Collect(slices.Chunk(conditions, 1))
		}
		seen[c.Index] = true
	}
	return [][]specs.LinuxSeccompArg{conditions}
}

var errTooLong = fmt.Errorf("it needs more than the %d instructions that the kernel takes", unix.BPF_MAXINSNS)

func assembleProfile(goarch string, profile *specs.LinuxSeccomp) ([]byte, error) {
	table, err := arch.GetInfo(goarch)
	if err != nil {
		return nil, err
	}
	var a assembler
	verdict := func(action specs.LinuxSeccompAction, errno *uint) label {
		value := actions[action]
		if action == specs.ActErrno {
			value |= uint32(*cmp.Or(errno, profile.DefaultErrnoRet, new(uint(unix.EPERM))))
		}
		return a.verdict(value)
	}
	next := verdict(profile.DefaultAction, nil)
	if !permits(profile.DefaultAction) { // as under Docker, so that libraries fall back from calls that are newer than the profile
		next = a.ifAtLeast(lastNamed(table, profile)+1, a.fail(unix.ENOSYS), next)
	}
	for _, rule := range slices.Backward(profile.Syscalls) {
		sets := alternatives(rule.Args)
		for _, name := range rule.Names {
			number, known := numberOf(table, name)
			if !known {
				continue
			}
			for _, conditions := range sets {
				if len(conditions) > 0 {
					next = a.load(offsetNumber)
				}
				matched := verdict(rule.Action, rule.ErrnoRet)
				for _, condition := range conditions {
					var ok bool
					if matched, ok = a.compare(condition, matched, next); !ok {
						return nil, fmt.Errorf("a condition on %s has the index %d and the op %.64q", name, condition.Index, condition.Op)
					}
				}
				if next = a.ifEqual(number, matched, next); next > unix.BPF_MAXINSNS {
					return nil, errTooLong
				}
			}
		}
	}
	number := a.load(offsetNumber)
	a.ifEqual(uint32(table.ID), number, a.fail(unix.ENOSYS))
	a.load(offsetArch)
	code, err := a.finish()
	if err != nil {
		return nil, err
	} else if len(code) > unix.BPF_MAXINSNS {
		return nil, errTooLong
	}
	return binary.Append(nil, binary.NativeEndian, code)
}

func lastNamed(table *arch.Info, profile *specs.LinuxSeccomp) (last uint32) {
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			number, _ := numberOf(table, name)
			last = max(last, number)
		}
	}
	return last
}

func permits(action specs.LinuxSeccompAction) bool {
	return action == specs.ActAllow || action == specs.ActLog
}

var actions = map[specs.LinuxSeccompAction]uint32{
	specs.ActAllow: unix.SECCOMP_RET_ALLOW, specs.ActLog: unix.SECCOMP_RET_LOG, specs.ActErrno: unix.SECCOMP_RET_ERRNO, specs.ActTrap: unix.SECCOMP_RET_TRAP,
	specs.ActKill: unix.SECCOMP_RET_KILL_THREAD, specs.ActKillThread: unix.SECCOMP_RET_KILL_THREAD, specs.ActKillProcess: unix.SECCOMP_RET_KILL_PROCESS,
}

// compare tests all 64 bits of an argument.
func (a *assembler) compare(c specs.LinuxSeccompArg, yes, no label) (_ label, ok bool) {
	index, want, mask, test := uint32(c.Index), c.Value, ^uint64(0), uint16(unix.BPF_JEQ)
	switch c.Op {
	case specs.OpEqualTo:
	case specs.OpNotEqual:
		yes, no = no, yes
	case specs.OpMaskedEqual:
		want, mask = c.ValueTwo, c.Value
	case specs.OpGreaterThan:
		test = unix.BPF_JGT
	case specs.OpGreaterEqual:
		test = unix.BPF_JGE
	case specs.OpLessEqual:
		test, yes, no = unix.BPF_JGT, no, yes
	case specs.OpLessThan:
		test, yes, no = unix.BPF_JGE, no, yes
	default:
		return no, false
	}
	a.jump(test, uint32(want), yes, no)
	a.mask(uint32(mask))
	high := a.ifEqual(uint32(want>>32), a.load(lowHalf(index)), no)
	if test != unix.BPF_JEQ {
		a.jump(unix.BPF_JGT, uint32(want>>32), yes, high)
	}
	a.mask(uint32(mask >> 32))
	return a.load(highHalf(index)), c.Index < 6
}
