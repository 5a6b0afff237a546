package native

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/runtime/rootless"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// The protections that an operator can waive by name.
const (
	WaiveDiskQuota   = "disk-quota"
	WaiveMemoryLimit = "memory-limit"
	WaiveCPULimit    = "cpu-limit"
)

var waivable = []string{WaiveCPULimit, WaiveDiskQuota, WaiveMemoryLimit}

// Check is one thing that the runtime needs of the host.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Found says what is there, or what is wrong.
	Found  string `json:"found"`
	Remedy string `json:"remedy,omitempty"`
	Waived bool   `json:"waived,omitempty"`
	// Waiver is the name under which a node goes without it, if one can.
	Waiver string `json:"waiver,omitempty"`
	// Optional says that a node starts without it, and refuses only what needs it.
	Optional bool `json:"optional,omitempty"`
}

type requirement struct {
	name, waiver, remedy string
	probe                func() (found string, err error)
}

var (
	kernelRequirement  = requirement{"kernel", "", "boot Linux 6.1 or later", probeKernel}
	seccompRequirement = requirement{"seccomp", "", "boot a kernel built with CONFIG_SECCOMP_FILTER", probeSeccomp}
	ptraceRequirement  = requirement{"ptrace scope", "", "set kernel.yama.ptrace_scope to 2 or less, and reboot", probePtraceScope}
)

var requirements = []requirement{
	{"root", "", "in a container, give it --privileged; or run it as an ordinary user", probeRoot},
	kernelRequirement,
	{"user namespaces", "", "run `sysctl -w user.max_user_namespaces=100000`", probeUserNamespaces},
	seccompRequirement,
	ptraceRequirement,
	{"overlayfs", "", "run `modprobe overlay`", probeFilesystem("overlay")},
	{"loop devices", WaiveDiskQuota, "run `modprobe loop`", probeLoop},
	{"ext4", WaiveDiskQuota, "run `modprobe ext4`", probeFilesystem("ext4")},
	{"pids controller", "", "mount cgroup2 at /sys/fs/cgroup, writable and with the pids controller", probeController(cgroup.PIDs)},
	{"memory controller", WaiveMemoryLimit, "boot with cgroup_enable=memory", probeController(cgroup.Memory)},
	{"cpu controller", WaiveCPULimit, "boot a kernel built with CONFIG_CFS_BANDWIDTH, and delegate the cpu controller", probeController(cgroup.CPU)},
}

// KnownWaivers returns every name that can be waived, with root or without.
func KnownWaivers() []string { return slices.Concat(waivable, rootlessWaivable) }

// CheckHost probes everything that the runtime needs. It is quick, and changes nothing.
func CheckHost(waivers []string) []Check {
	var checks []Check
	needs, known := requirements, KnownWaivers()
	if userns.Unprivileged() {
		needs = rootlessRequirements(waivers)
	}
	for _, name := range waivers {
		if !slices.Contains(known, name) {
			checks = append(checks, Check{Name: "waivers", Found: fmt.Sprintf("%q cannot be waived", name), Remedy: "choose from " + strings.Join(known, ", ")})
		}
	}
	for _, need := range needs {
		found, err := need.probe()
		check := Check{Name: need.name, OK: err == nil, Found: found, Waived: need.waiver != "" && slices.Contains(waivers, need.waiver)}
		check.Waiver, check.Optional = need.waiver, need.waiver == WaiveVerdictGuard
		if err != nil {
			check.Found, check.Remedy = err.Error(), need.remedy
			if obstacle, ok := errors.AsType[*rootless.Obstacle](err); ok {
				check.Remedy = obstacle.Remedy
			}
			if need.waiver != "" {
				check.Remedy += ", or go without by --waive " + need.waiver
			}
		}
		checks = append(checks, check)
	}
	return checks
}

// RequireHost returns an error, with the remedy, for the first check that fails and is not waived.
func RequireHost(waivers []string) error {
	checks := CheckHost(waivers)
	for _, check := range checks {
		if !check.OK && !check.Waived && (check.Waiver == "" || !userns.Unprivileged()) {
			return api.Errorf(api.CodeHostUnsupported, "this host cannot run sandboxes (%s: %s): %s", check.Name, check.Found, check.Remedy)
		}
	}
	return requireWaivers(checks, waivers)
}

func probeRoot() (string, error) {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return "", err
	}
	for name, capability := range map[string]int{"CAP_SYS_ADMIN": unix.CAP_SYS_ADMIN, "CAP_SYS_PTRACE": unix.CAP_SYS_PTRACE, "CAP_MKNOD": unix.CAP_MKNOD} {
		if sets[0].Effective&(1<<capability) == 0 {
			return "", fmt.Errorf("root lacks %s", name)
		}
	}
	return "running as root", nil
}

func probeKernel() (string, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return "", err
	}
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major < 6 || (major == 6 && minor < 1) {
		return "", fmt.Errorf("this is Linux %s", release)
	}
	return "Linux " + release, nil
}

func readSetting(path string) (string, error) {
	text, err := os.ReadFile(path)
	return strings.Join(strings.Fields(string(text)), " "), err
}

func probeUserNamespaces() (string, error) {
	limit, err := readSetting("/proc/sys/user/max_user_namespaces")
	if err == nil && limit == "0" {
		err = errors.New("they are turned off")
	}
	return "up to " + limit, err
}

func probeSeccomp() (string, error) {
	// With filters built in, the kernel gets as far as the null program.
	if err := unix.Prctl(unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, 0, 0, 0); !errors.Is(err, unix.EFAULT) {
		return "", fmt.Errorf("filters are refused: %w", err)
	}
	return "filters work", nil
}

func probePtraceScope() (string, error) {
	if scope, _ := readSetting("/proc/sys/kernel/yama/ptrace_scope"); scope == "3" {
		return "", errors.New("at 3, not even root can take a guest's control channel")
	}
	return "the node can reach its guests", nil
}

func probeFilesystem(name string) func() (string, error) {
	return func() (string, error) {
		fd, err := unix.Fsopen(name, unix.FSOPEN_CLOEXEC) // loads the module, if there is one
		if err != nil {
			return "", fmt.Errorf("cannot be mounted: %w", err)
		}
		return "can be mounted", unix.Close(fd)
	}
}

func probeLoop() (string, error) {
	file, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	return "can be made", file.Close()
}

func probeController(controller string) func() (string, error) {
	return func() (string, error) {
		host, err := cgroup.Detect()
		if err != nil {
			return "", err
		}
		if !host.Has(controller) {
			return "", errors.New("not available")
		}
		return "cgroup " + host.Version(), nil
	}
}
