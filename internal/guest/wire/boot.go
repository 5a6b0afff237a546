package wire

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// What a guest finds open when it starts, beside /dev/null on 0, 1 and 2.
const (
	// GuestFD and NodeFD are the two ends of the control channel. The node takes its end with
	// pidfd_getfd, so the channel has no name. When it breaks, the guest offers a new end at NodeFD.
	GuestFD = 3
	NodeFD  = 4
	// TreesFD is the cgroup under which the guest makes one for each command.
	TreesFD = 5
	// MemoryEventsFD is a file with an oom_kill line, and MemoryPeakFD one with the peak in bytes.
	MemoryEventsFD = 6
	MemoryPeakFD   = 7
	// CPUUsageFD is the workload's cpu.stat, or its cpuacct.usage on cgroup v1.
	CPUUsageFD = 8
	// FirstJoinFD starts the files that a command writes 0 to, to come under its limits on cgroup v1.
	FirstJoinFD = 9
)

// The guest's arguments are one of these, and the number of files from FirstJoinFD on. A rootless node adds the number of IDs.
const (
	NoCgroups = "none"
	CgroupV1  = "v1"
	CgroupV2  = "v2"
)

// Under the other runtimes they are one of these, and the sandbox's limit on processes. The guest then sets itself up.
const (
	// GVisor gives the guest a socket at GuestFD, over which each node sends one end of a new channel.
	GVisor = "gvisor"
	// Docker gives it DockerBootDir, where it listens on DockerSocket. The node then takes that name away.
	Docker = "docker"
)

const (
	DockerBootDir = "/dev/sandlot"
	DockerSocket  = "socket"
	// DockerShellDir is where the guest leaves a copy of the image's shell. In DockerBootDir it is writable, and in /dev not.
	DockerShellDir = "shell"
	// GuestThreads is how many of the container's processes are set aside for the guest.
	GuestThreads = 12
)

// GuestEnv has the guest run one thread at a time, and send itself no signals.
var GuestEnv = []string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1,memprofilerate=0"}

// GuestMark is CAP_WAKE_ALARM, which grants nothing in a user namespace. The kernel lets no process
// trace, renice or pin another that has a capability which it lacks, so the guest alone keeps this one.
const GuestMark = 35

// Welcome is the first request on a connection. Its reply is a Hello.
type Welcome struct {
	Hello
	// Cookie lets the guest's clone3 through the seccomp filter. Only the first connection's counts.
	Cookie int64
	// Suspended is as in Suspend. It undoes what a node that died in a snapshot had asked for.
	Suspended bool
}

func (*Welcome) op() op { return opWelcome }
func (m *Welcome) fields(c *codec) {
	m.Hello.fields(c)
	c.int(&m.Cookie)
	c.bool(&m.Suspended)
}

// Greet sends the Welcome, with this node's version.
func (s *Session) Greet(ctx context.Context, welcome Welcome) error {
	var hello Hello
	welcome.Version = Version
	if err := s.Call(ctx, &welcome, &hello); err != nil {
		return err
	}
	if hello.Version != Version {
		return api.Errorf(api.CodeHostUnsupported, "the guest speaks protocol %d and the node %d: install sandlot and sandlot-guest together", hello.Version, Version)
	}
	return nil
}

// Hello names the newest Version that its sender speaks.
type Hello struct{ Version int64 }

func (m *Hello) fields(c *codec) { c.int(&m.Version) }
