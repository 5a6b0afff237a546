package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// What the base holds, beside the mount points of a blank's /proc, /dev and /sys under baseStage.
const (
	baseStage   = "/stage"
	baseSys     = "/sys"     // the sandboxes' /sys
	baseEmpty   = "/empty"   // masks a directory
	baseOnline  = "/online"  // a CPU list for each count of CPUs
	baseAliases = "/aliases" // see cgroup.NamespaceAlias
)

// makeBaseNamespace returns a mount namespace that holds nothing of the host: one small, read-only
// tmpfs. A copy of it is cheap, and needs no pivot_root, which would visit every thread on the host.
func makeBaseNamespace(stage string) (int, error) {
	namespace := -1
	done := make(chan error)
	inPrivateMounts(func(err error) {
		if err == nil {
			namespace, err = openOwnMounts()
		}
		if err == nil {
			err = becomeBase(stage)
		}
		done <- err
	})
	err := <-done
	if err != nil {
		closeFD(&namespace)
	}
	return namespace, err
}

func becomeBase(stage string) error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	unix.Umask(0o022) // this thread's alone
	if err := unix.Mount("sandlot", stage, "tmpfs", flags, "mode=755"); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	if err := writeBase(stage); err != nil {
		return err
	}
	// A user namespace may mount a procfs only where one is already in full view. This one is of a
	// PID namespace that ends here, so it shows no process.
	var s spawn.Script
	s.Call("mount proc", unix.SYS_MOUNT, s.String("proc"), s.String(stage+"/proc"), s.String("proc"), flags, 0)
	if err := s.Run(spawn.CloneArgs{Flags: unix.CLONE_NEWPID}); err != nil {
		return err
	}
	if err := unix.Chdir(stage); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	return errors.Join(
		unix.Unmount(".", unix.MNT_DETACH),
		unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_RDONLY|flags, ""),
	)
}

// treeWriter writes files under a directory, and keeps the first error.
type treeWriter struct {
	root string
	err  error
}

func (w *treeWriter) dir(paths ...string) {
	for _, path := range paths {
		if w.err == nil {
			w.err = os.MkdirAll(filepath.Join(w.root, path), 0o755)
		}
	}
}

func (w *treeWriter) file(path, text string) {
	if w.dir(filepath.Dir(path)); w.err == nil {
		w.err = os.WriteFile(filepath.Join(w.root, path), []byte(text), 0o444)
	}
}

func (w *treeWriter) link(path, target string) {
	if w.err == nil {
		w.err = os.Symlink(target, filepath.Join(w.root, path))
	}
}

// hostFacts are the files of /sys that libraries read to size themselves. A real sysfs in each
// sandbox would slow down the removal of every network namespace on the host.
var hostFacts = []string{
	"/sys/devices/system/cpu/possible",
	"/sys/devices/system/cpu/present",
	"/sys/devices/system/cpu/kernel_max",
	"/sys/devices/system/cpu/cpu[0-9]*/topology/core_id",
	"/sys/devices/system/cpu/cpu[0-9]*/topology/physical_package_id",
	"/sys/devices/system/cpu/cpu[0-9]*/topology/*_siblings*",
	"/sys/devices/system/cpu/cpu0/cache/index*/[clnstw]*",
	"/sys/kernel/mm/transparent_hugepage/enabled",
	"/sys/kernel/mm/transparent_hugepage/hpage_pmd_size",
}

const (
	onlineCPUsFile = "/devices/system/cpu/online"
	cpusetView     = "/cpuset/cpuset.effective_cpus"
)

func writeBase(root string) error {
	w := &treeWriter{root: root}
	w.dir("/proc", baseEmpty, baseAliases, baseStage+"/proc", baseStage+"/dev", baseStage+"/sys")
	w.dir(baseSys+"/fs/cgroup/pids", baseSys+"/fs/cgroup/memory", baseSys+"/fs/cgroup/cpu", baseSys+"/fs/cgroup/cpuacct")
	for _, pattern := range hostFacts {
		paths, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, path := range paths {
			if text, err := os.ReadFile(path); err == nil {
				w.file(path, string(text))
			}
		}
	}
	for name, text := range map[string]string{"address": "00:00:00:00:00:00", "ifindex": "1", "mtu": "65536", "operstate": "unknown", "type": "772"} {
		w.file(baseSys+"/class/net/lo/"+name, text+"\n")
	}
	w.file(baseSys+onlineCPUsFile, "")
	w.file(baseSys+"/fs/cgroup"+cpusetView, "")
	w.file(baseOnline+"/1", "0\n")
	for count := 2; count <= HostCPUs(); count++ {
		w.file(baseOnline+"/"+strconv.Itoa(count), fmt.Sprintf("0-%d\n", count-1))
	}
	const usualTrees = 64
	for tree := range usualTrees {
		w.link(baseAliases+"/"+strconv.Itoa(tree), "..")
	}
	return w.err
}

// writePlatformLayer writes the layer that lies over every image. Its directories hide whatever an
// image has in the place of a mount point, a symbolic link included.
func writePlatformLayer(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	w := &treeWriter{root: path + ".new"}
	w.err = os.RemoveAll(w.root)
	dirs := []string{"/", "/proc", "/dev", "/sys", "/etc"}
	w.dir(dirs...)
	files := map[string]string{
		"/etc/hostname":    hostname + "\n",
		"/etc/hosts":       "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t" + hostname + "\n",
		"/etc/resolv.conf": "nameserver " + egress.NameServer + "\n",
	}
	for name, text := range files {
		w.file(name, text)
		w.err = errors.Join(w.err, os.Chmod(w.root+name, 0o644), durable.Sync(w.root+name))
	}
	w.link("/etc/mtab", "/proc/mounts")
	for _, dir := range dirs {
		w.err = errors.Join(w.err, os.Chmod(w.root+dir, 0o755), durable.Sync(w.root+dir))
	}
	if w.err != nil {
		return w.err
	}
	return os.Rename(w.root, path)
}
