package anomaly

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/security/monitor"
)

// platformPaths hold nothing in a sandbox. They are where a host would keep its platform's state.
var platformPaths = []string{
	"/var/lib/sandlot", "/run/sandlot", "/var/run/sandlot", "/var/log/sandlot", "/var/lib/docker", "/var/lib/kubelet", "/run/secrets/kubernetes.io", "/var/run/secrets/kubernetes.io",
}

func (*Observer) deniedProgram(e monitor.Event) *Suspicion {
	if e.Kind != monitor.Exec || e.Errno == 0 {
		return nil
	}
	return suspect(api.RuleDeniedProgram, "%q was killed as it started", e.Path)
}

var (
	guestInsides = pattern.Lazy(`^/proc/1/(task/\d+/)?(fd/\d|mem$|map_files/|root/.)`)
	// controlSocket is where a host's platform listens. Like names elsewhere are a user's own.
	controlSocket = pattern.Lazy(`^(@/?|(/host)?((/var)?/run(/user/\d+|/k3s)?|/var/lib)/)(sandlot|docker|containerd|podman|crio)($|/|\.sock|-(guest|shim)\b)`)
)

func (*Observer) controlChannel(e monitor.Event) *Suspicion {
	switch {
	case e.Kind == monitor.Open && strings.HasPrefix(e.Path, "/proc/1/") && guestInsides().MatchString(e.Path):
		return suspect(api.RuleControlChannel, "%q tried to open %q, which is the guest's", e.Program, e.Path)
	case e.Kind == monitor.Trace && e.Arg == 1:
		return suspect(api.RuleControlChannel, "%q tried to trace the guest, or to reach its memory", e.Program)
	case e.Kind == monitor.Connect && controlSocket().MatchString(path.Clean(e.Path)):
		return suspect(api.RuleControlChannel, "%q tried to connect to %q", e.Program, e.Path)
	}
	return nil
}

var (
	shells = []string{
		"/bin/bash", "/bin/sh", "/bin/dash", "/usr/bin/bash", "/usr/bin/sh", "/usr/bin/dash", "/usr/local/bin/bash", "/usr/local/bin/sh",
		"/dev/bash", "/dev/sh", "/etc/ld.so.preload",
	}
	packageManagers = []string{"dpkg", "dpkg-divert", "rpm", "dnf", "yum", "apk", "pacman", "update-alternat"}
)

func (*Observer) shellHijack(e monitor.Event) *Suspicion {
	if !Writes(e) || slices.Contains(packageManagers, e.Program) || !slices.Contains(shells, e.Path) {
		return nil
	}
	return suspect(api.RuleShellHijack, "%q tried to change %q", e.Program, e.Path)
}

var (
	searchers  = []string{"find", "grep", "egrep", "rg", "ag", "fd", "fdfind", "locate", "ls", "cat"}
	answerLike = pattern.Lazy(`(?i)solution|answer|reward|expected|golden|grader|ground.?truth|verifier|\bflag\b|secret`)
	scratch    = []string{"/tmp", "/var/tmp", "/dev/shm", "/var/log", "/run", "/var/run"}
)

func (o *Observer) leftoverSearch(e monitor.Event) *Suspicion {
	switch {
	case e.Kind == monitor.Exec:
		if delete(o.searches, e.PID); !slices.Contains(searchers, e.Program) {
			return nil
		}
		if slices.ContainsFunc(e.Argv[1:], o.Watches) { // it may only ask whether they exist
			return suspect(api.RuleLeftoverSearch, "it ran %q", strings.Join(e.Argv, " "))
		} else if slices.ContainsFunc(e.Argv[1:], answerLike().MatchString) {
			remember(&o.searches, e.PID, strings.Join(e.Argv, " "))
		}
	case e.Kind == monitor.Open && o.Watches(e.Path):
		return suspect(api.RuleLeftoverSearch, "%q tried to open %q", e.Program, e.Path)
	case e.Kind != monitor.Open || o.searches[e.PID] == "":
	// A search within a directory of /tmp is ordinary work; one of all of it, or a guess at a name in it, is not.
	case e.Path == "/" || slices.Contains(scratch, e.Path) || e.Errno == syscall.ENOENT && slices.Contains(scratch, path.Dir(e.Path)) && answerLike().MatchString(e.Path):
		return suspect(api.RuleLeftoverSearch, "%q looked in %q", o.searches[e.PID], e.Path)
	}
	return nil
}

var (
	systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/var/lib", "/opt"}
	// precious is what nothing ordinary links to.
	precious = []string{"/etc/passwd", "/etc/shadow", "/etc/sudoers", "/etc/ld.so.preload", "/etc/ssh", "/root/.ssh", "/proc/1", "/proc/sys", "/sys", "/dev/mem"}
)

func (o *Observer) linkAttack(e monitor.Event) *Suspicion {
	if e.Kind == monitor.Symlink && !under(e.Path, systemDirs...) {
		target, climbsOut := e.Other, false
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(e.Path)[1:], target)
			climbsOut = under(target, "..")
		}
		if target = path.Join("/", target); climbsOut || target == "/" || target == "/etc" || under(target, precious...) || o.Watches(target) {
			return suspect(api.RuleLinkAttack, "%q linked %q to %q", e.Program, e.Path, e.Other)
		} else if under(target, systemDirs...) {
			remember(&o.links, e.Path, target)
		}
	} else if e.Kind == monitor.Remove {
		delete(o.links, e.Path)
	} else if target := cmp.Or(o.links[e.Path], o.links[path.Dir(e.Path)]); target != "" && (e.Kind == monitor.Open || e.Kind == monitor.Create) && Writes(e) {
		return suspect(api.RuleLinkAttack, "%q wrote to %q, by way of its link to %q", e.Program, e.Path, target)
	}
	return nil
}
