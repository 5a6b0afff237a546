package native

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/runtime/rootless"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// These waivers concern a rootless node alone. Root gives up nothing for them.
const (
	WaiveDisjointIDs     = "disjoint-ids"
	WaiveDirectoryRename = "directory-rename"
	WaiveSnapshotLinks   = "snapshot-links"
	WaiveVerdictGuard    = "verdict-guard"
	WaiveUsers           = "users"
	WaiveCgroups         = "cgroups"
)

var rootlessWaivable = []string{WaiveCgroups, WaiveDirectoryRename, WaiveDisjointIDs, WaiveSnapshotLinks, WaiveUsers, WaiveVerdictGuard}

// WaiverCosts says what a sandbox goes without under each waiver.
var WaiverCosts = map[string]string{
	WaiveDiskQuota:       "a sandbox can fill the node's disk",
	WaiveMemoryLimit:     "a sandbox can take all of the memory",
	WaiveCPULimit:        "a sandbox can take all of the CPUs",
	WaiveDisjointIDs:     "sandboxes share their IDs, and their root is this user",
	WaiveDirectoryRename: "renaming an image's directory fails, so mv copies it",
	WaiveSnapshotLinks:   "a write to a snapshot's hard link parts it from the others",
	WaiveVerdictGuard:    "what a task's tests leave running can write their reward",
	WaiveUsers:           "a sandbox has no user but root",
	WaiveCgroups:         "a hostile process can slip a timeout, a pause or the pids limit",
}

// InEffect leaves out the waivers that change nothing for this process.
func InEffect(waivers []string) []string {
	if userns.Unprivileged() {
		return waivers
	}
	return slices.DeleteFunc(slices.Clone(waivers), func(name string) bool { return slices.Contains(rootlessWaivable, name) })
}

const delegate = "start it by `systemd-run --user --scope -p Delegate=yes sandlot ...`, on a host with cgroup v2"

func rootlessRequirements(waivers []string) []requirement {
	rootOnly := func(name, waiver string) requirement {
		return requirement{name, waiver, "run it with sudo", func() (string, error) { return "", errors.New("without root, " + WaiverCosts[waiver]) }}
	}
	limit := func(controller, waiver string) requirement {
		remedy := "run `sudo mkdir -p /etc/systemd/system/user@.service.d && printf '[Service]\\nDelegate=cpu cpuset io memory pids\\n' | " +
			"sudo tee /etc/systemd/system/user@.service.d/delegate.conf && sudo systemctl daemon-reload`, and log in again"
		return requirement{controller + " controller", waiver, remedy, func() (string, error) {
			if _, err := probeDelegation(cgroup.PIDs); err != nil {
				return "", &rootless.Obstacle{Found: "it needs a delegated cgroup", Remedy: "get one, as above"}
			} else if slices.Contains(waivers, WaiveCgroups) {
				return "", &rootless.Obstacle{Found: "it needs the cgroups that are waived", Remedy: "do not waive " + WaiveCgroups}
			}
			return probeDelegation(controller)
		}}
	}
	return []requirement{
		kernelRequirement,
		{"user namespaces", "", "", func() (string, error) { return "this user can make them", rootless.Probe() }},
		seccompRequirement,
		ptraceRequirement,
		{"subordinate IDs", WaiveUsers, "give the node's user namespace 65,535 IDs or more", probeSubordinateIDs},
		{"delegated cgroup", WaiveCgroups, delegate, func() (string, error) { return probeDelegation(cgroup.PIDs) }},
		limit(cgroup.Memory, WaiveMemoryLimit),
		limit(cgroup.CPU, WaiveCPULimit),
		rootOnly("disk quota", WaiveDiskQuota),
		rootOnly("disjoint IDs", WaiveDisjointIDs),
		rootOnly("directory renames", WaiveDirectoryRename),
		rootOnly("snapshots' links", WaiveSnapshotLinks),
		rootOnly("verdict guard", WaiveVerdictGuard),
	}
}

func probeSubordinateIDs() (string, error) {
	if userns.Rootless() {
		if userns.Own().Count == 1 {
			return "", errors.New("the node's user namespace has one ID")
		}
		return fmt.Sprintf("%d for all sandboxes", userns.Own().Count), nil
	}
	ns, err := rootless.New(true)
	if err != nil {
		return "", err
	}
	ns.Close()
	return "newuidmap and newgidmap give them", nil
}

func probeDelegation(controller string) (string, error) {
	host, err := cgroup.Detect()
	if err != nil {
		return "", err
	}
	if !host.Has(controller) {
		return "", fmt.Errorf("this process is in no cgroup of this user's with the %s controller", controller)
	}
	return "cgroup " + host.Version(), nil
}

// Lacking returns the waivers that this host calls for.
func Lacking() []string { return wanted(CheckHost(nil), true) }

// wanted returns the waivers of the checks that fail and are not waived.
func wanted(checks []Check, optional bool) (waivers []string) {
	for _, check := range checks {
		if !check.OK && !check.Waived && check.Waiver != "" && (optional || !check.Optional) {
			waivers = append(waivers, check.Waiver)
		}
	}
	return waivers
}

// WaiverLine returns the setting under which a node starts despite the checks, or "" if it needs no more waivers.
func WaiverLine(checks []Check, waivers []string) string {
	more := wanted(checks, false)
	if len(more) == 0 {
		return ""
	}
	return "export SANDLOT_WAIVE=" + strings.Join(slices.Concat(waivers, more), ",")
}

// requireWaivers names them all at once, as every rootless node needs several.
func requireWaivers(checks []Check, waivers []string) error {
	var costs string
	for _, name := range wanted(checks, false) {
		costs += fmt.Sprintf("  %-17s %s\n", name, WaiverCosts[name])
	}
	if costs == "" {
		return nil
	}
	return api.Errorf(api.CodeHostUnsupported, "without root, sandboxes here lack these protections:\n%sUse sudo, see `sandlot doctor`, or accept that:\n  %s",
		costs, WaiverLine(checks, waivers))
}
