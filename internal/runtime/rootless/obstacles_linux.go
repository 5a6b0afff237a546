package rootless

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// Obstacle is something of the host's that stands in the way, and how to remove it.
type Obstacle struct{ Found, Remedy string }

func (o *Obstacle) Error() string { return o.Found }

const (
	stepProc    = "mount /proc"
	stepOverlay = "open overlayfs"
)

// Probe tries, in namespaces that end at once, what a node does in its own. Its error is an *Obstacle.
func Probe() error {
	var s spawn.Script
	s.DropFiles()
	s.Call("keep mounts private", unix.SYS_MOUNT, 0, s.String("/"), 0, unix.MS_REC|unix.MS_PRIVATE, 0)
	s.Call(stepProc, unix.SYS_MOUNT, s.String("proc"), s.String("/proc"), s.String("proc"), unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, 0)
	s.Call(stepOverlay, unix.SYS_FSOPEN, s.String("overlay"), 0)
	err := s.Run(spawn.CloneArgs{Flags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID})
	if err == nil {
		return nil
	}
	program, _ := os.Executable() // it only fills in a remedy
	return explain(err, os.DirFS("/proc/sys"), program)
}

// explain finds the setting behind a refusal, as the kernel's error is much the same for all.
func explain(err error, sysctls fs.FS, program string) *Obstacle {
	is := func(name, value string) bool {
		text, _ := fs.ReadFile(sysctls, strings.ReplaceAll(name, ".", "/")) // most kernels lack some
		return strings.TrimSpace(string(text)) == value
	}
	set := func(setting string) string {
		return fmt.Sprintf("run `echo %s | sudo tee /etc/sysctl.d/60-sandlot.conf && sudo sysctl --system`", setting)
	}
	var step string
	if failure, ok := errors.AsType[*spawn.Error](err); ok {
		step = failure.Name
	}
	switch {
	case step == stepProc:
		return &Obstacle{"parts of /proc are covered, as in a container, so no sandbox can mount its own", "give the container `--security-opt systempaths=unconfined`"}
	case step == stepOverlay:
		return &Obstacle{err.Error(), "run `sudo modprobe overlay`"}
	case is("user.max_user_namespaces", "0"):
		return &Obstacle{"user.max_user_namespaces is 0", set("user.max_user_namespaces=100000")}
	case is("kernel.unprivileged_userns_clone", "0"):
		return &Obstacle{"kernel.unprivileged_userns_clone is 0", set("kernel.unprivileged_userns_clone=1")}
	case errors.Is(err, unix.ENOSPC):
		return &Obstacle{"this user has all the namespaces that the host allows", "raise user.max_user_namespaces, user.max_mnt_namespaces and user.max_pid_namespaces with sysctl"}
	case is("kernel.apparmor_restrict_unprivileged_userns", "1"):
		profile := fmt.Sprintf("abi <abi/4.0>, profile sandlot %q flags=(unconfined) { userns, }", program)
		return &Obstacle{
			"AppArmor restricts them, as Ubuntu does from 23.10 on",
			fmt.Sprintf("allow this program: `echo '%s' | sudo tee /etc/apparmor.d/sandlot && sudo apparmor_parser -r /etc/apparmor.d/sandlot`; "+
				"or all programs until the next boot: `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`", strings.ReplaceAll(profile, "'", `'\''`)),
		}
	}
	return &Obstacle{
		"they are refused (" + err.Error() + "), as in a container or a chroot",
		"give the container `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`; in a systemd unit, drop RestrictNamespaces",
	}
}
