// Package gvisor describes a sandbox to gVisor's runsc. The native runtime gives that its root, limits and namespaces.
package gvisor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/seccomp"
)

// Find returns the absolute path of runsc, which is by default on PATH.
func Find(path string) (string, error) {
	path, err := exec.LookPath(cmp.Or(path, "runsc"))
	if err != nil {
		return "", api.Errorf(api.CodeHostUnsupported, "the gvisor runtime needs runsc from July 2024 or later, on PATH or given by --runsc: %w", err)
	}
	return filepath.Abs(path)
}

// Sandbox is what runsc is told.
type Sandbox struct {
	// Dir holds config.json, and runsc's state.
	Dir, Root, Hostname string
	Mounts              []Mount
	ShmBytes, Processes int64
}

// Mount shows a path of the host's, which may change meanwhile.
type Mount struct {
	HostPath, Path string
	ReadOnly       bool
}

// OverheadBytes is what gVisor itself may take, beside the sandbox's memory.
const OverheadBytes = 64 << 20

// HostTasks bounds the host's threads for a sandbox with that many processes. Each takes a few.
func HostTasks(processes int64) int64 { return 256 + 4*processes }

// ProgramFD is where runsc is to find the guest's program, beside the guest's socket at wire.GuestFD.
const ProgramFD = wire.NodeFD + 1

// Args returns runsc's arguments.
func (s Sandbox) Args() []string {
	return []string{
		"runsc", "--root=" + s.Dir, "--ignore-cgroups",
		// The writable layer is the node's. gVisor's kernel gets no access of its own to it.
		"--overlay2=none", "--directfs=false",
		// A TUN has no offloads.
		"--network=sandbox", "--gso=false", "--software-gso=false",
		"run", "--bundle=" + s.Dir, fmt.Sprintf("--pass-fd=%d:%[1]d", wire.GuestFD), "--exec-fd=" + strconv.Itoa(ProgramFD), "sandlot",
	}
}

// capabilities are those of a native sandbox's guest, and SYS_ADMIN, which commands lose too.
var capabilities = slices.Concat(seccomp.Capabilities, []string{"CAP_WAKE_ALARM", "CAP_SYS_ADMIN"})

// Config returns config.json.
func (s Sandbox) Config() ([]byte, error) {
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc"},
		{Destination: "/dev/shm", Type: "tmpfs", Options: []string{"mode=1777", "size=" + strconv.FormatInt(s.ShmBytes, 10)}},
	}
	for _, m := range s.Mounts {
		options := []string{"bind", "rw"}
		if m.ReadOnly {
			options[1] = "ro"
		}
		mounts = append(mounts, specs.Mount{Destination: m.Path, Type: "bind", Source: m.HostPath, Options: options})
	}
	return json.Marshal(specs.Spec{
		Version: specs.Version, Hostname: s.Hostname, Root: &specs.Root{Path: s.Root}, Mounts: mounts,
		Process: &specs.Process{
			Args: []string{"sandlot-guest", wire.GVisor, strconv.FormatInt(s.Processes, 10)}, Env: wire.GuestEnv, Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
		},
		Linux: &specs.Linux{
			// runsc is process 1, and takes over the devices of its own network namespace.
			Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.NetworkNamespace, Path: "/proc/1/ns/net"}},
		},
	})
}
