package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/criu"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

const (
	descriptorsPerSandbox = 3
	tasksPerSandbox       = 5
	// A limit that allows fewer sandboxes, or a disk with less room, gets a warning.
	ampleSandboxes = 5000
	ampleDiskBytes = 10 << 30
)

func examineGuest(binary string) finding {
	path := filepath.Join(filepath.Dir(binary), "sandlot-guest")
	f := finding{Name: "guest program", Status: healthOK, Found: path}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		f.Status, f.Found, f.Remedy = healthFailed, "there is no file "+path, "run `make build`, and install sandlot-guest beside sandlot"
	}
	return f
}

func examineCRIU(path string) finding {
	f := finding{Name: "memory snapshots", Status: healthOK}
	if userns.Unprivileged() {
		return finding{Name: f.Name, Status: healthWarning, Found: "they need root"}
	}
	switch found, err := (&criu.Program{Path: path}).Find(); {
	case err != nil:
		f.Status, f.Found, f.Remedy = healthWarning, err.Error(), "install CRIU; on Debian 12, run `make criu` and set SANDLOT_CRIU to .cache/criu/bin/criu"
	case found.TracksPages:
		f.Found = "CRIU " + found.Version + "; repeated ones are incremental"
	default:
		f.Found = "CRIU " + found.Version + "; each is whole, as the kernel lacks CONFIG_MEM_SOFT_DIRTY"
	}
	return f
}

func examineMonitoring() finding {
	f := finding{Name: "behaviour monitoring", Status: healthOK, Found: "the eBPF programs load"}
	if userns.Unprivileged() {
		return finding{Name: f.Name, Status: healthWarning, Found: "it needs root"}
	}
	if watcher, err := node.StartMonitor("v2"); err == nil {
		watcher.Close()
	} else {
		f.Status, f.Found, f.Remedy = healthWarning, err.Error(), "use a kernel with CONFIG_DEBUG_INFO_BTF and CONFIG_FTRACE_SYSCALLS, and give the node CAP_BPF and CAP_PERFMON"
	}
	return f
}

func examineEgress() finding {
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return finding{Name: "network", Status: healthWarning, Found: err.Error(), Remedy: "run `modprobe tun`, or pass that device into the node's container"}
	}
	if unix.Access("/dev/net/tun", unix.R_OK|unix.W_OK) != nil {
		return finding{Name: "network", Status: healthWarning, Found: "this user cannot open /dev/net/tun", Remedy: "run `sudo chmod 666 /dev/net/tun`, which is its usual mode"}
	}
	return finding{Name: "network", Status: healthOK, Found: "/dev/net/tun is there"}
}

func examineSwap() finding {
	if native.HostHasSwap() {
		return finding{Name: "swap", Status: healthOK, Found: "paused sandboxes' memory goes there"}
	}
	return finding{Name: "swap", Status: healthOK, Found: "none, so a paused sandbox keeps its memory unless it hibernates"}
}

var filesystemNames = map[int64]string{
	unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "XFS", unix.BTRFS_SUPER_MAGIC: "btrfs", unix.F2FS_SUPER_MAGIC: "F2FS",
	unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs", unix.OVERLAYFS_SUPER_MAGIC: "overlayfs",
	unix.NFS_SUPER_MAGIC: "NFS", unix.FUSE_SUPER_MAGIC: "FUSE",
}

// nearestExisting returns path, or the directory in which it would be made.
func nearestExisting(path string) string {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Stat(path); err == nil {
			break
		}
	}
	return path
}

func examineDataDir(data string) finding {
	const elsewhere = "put the data directory on ext4, XFS or btrfs, with --data or SANDLOT_DATA"
	f := finding{Name: "data directory", Status: healthOK}
	var fs unix.Statfs_t
	// The trailing slash refuses anything but a directory.
	if err := unix.Statfs(nearestExisting(data)+"/", &fs); err != nil {
		f.Status, f.Found, f.Remedy = healthFailed, fmt.Sprintf("%s: %v", data, err), elsewhere
		return f
	}
	name, known := filesystemNames[fs.Type]
	if !known {
		name = fmt.Sprintf("filesystem type %#x", fs.Type)
	}
	free := fs.Bavail * uint64(fs.Bsize)
	f.Found = fmt.Sprintf("%s, on %s with %.1f GiB free", data, name, float64(free)/(1<<30))
	switch {
	case fs.Flags&unix.ST_RDONLY != 0:
		f.Status, f.Found, f.Remedy = healthFailed, f.Found+", read-only", elsewhere
	case name != "ext4" && name != "XFS" && name != "btrfs":
		f.Status, f.Remedy = healthWarning, elsewhere
	case free < ampleDiskBytes:
		f.Status, f.Remedy = healthWarning, "make room: images and all that sandboxes write are kept here"
	}
	return f
}

func examineLimits() []finding {
	var namespaces []string
	for _, kind := range []string{"user", "pid", "mnt", "net", "ipc", "uts", "cgroup"} {
		namespaces = append(namespaces, "user.max_"+kind+"_namespaces")
	}
	return []finding{
		examineOpenFiles(),
		examineSettings("task limit", tasksPerSandbox, "kernel.pid_max", "kernel.threads-max"),
		examineSettings("namespace limit", 1, namespaces...),
	}
}

// examineOpenFiles reads the hard limit, to which a Go program raises its own.
func examineOpenFiles() finding {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return finding{Name: "open-file limit", Status: healthSkipped, Found: err.Error()}
	}
	return capacity("open-file limit", "the hard limit", limit.Max, descriptorsPerSandbox, "raise it with `ulimit -Hn`, or systemd's LimitNOFILE")
}

// examineSettings reports the lowest of some sysctl settings.
func examineSettings(name string, perSandbox uint64, settings ...string) finding {
	var lowest string
	var limit uint64
	for _, setting := range settings {
		text, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(setting, ".", "/")) // then it does not parse
		if value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil && (lowest == "" || value < limit) {
			lowest, limit = setting, value
		}
	}
	if lowest == "" {
		return finding{Name: name, Status: healthSkipped, Found: "/proc/sys cannot be read"}
	}
	return capacity(name, lowest, limit, perSandbox, fmt.Sprintf("run `sysctl -w %s=%d`", lowest, 20*ampleSandboxes*perSandbox))
}

func capacity(name, setting string, limit, perSandbox uint64, remedy string) finding {
	sandboxes := limit / perSandbox
	f := finding{Name: name, Status: healthOK, Found: fmt.Sprintf("%s is %d: at most %d idle sandboxes, at %d each", setting, limit, sandboxes, perSandbox)}
	switch {
	case sandboxes == 0:
		f.Status, f.Remedy = healthFailed, remedy
	case sandboxes < ampleSandboxes:
		f.Status, f.Remedy = healthWarning, remedy
	}
	return f
}
