package node

import (
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
)

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1e3 }

// resultOf returns a result with no output.
func (n *Node) resultOf(s *generation, exit *wire.Exit) *api.ExecResult {
	if b, isNative := s.box.(*native.Box); isNative && exit.AtMemoryLimit && b.SqueezedSince(time.Unix(0, exit.StartedAt)) {
		exit.AtMemoryLimit = false
	}
	result := &api.ExecResult{
		ExecID: exit.ID, Outcome: api.Outcome(exit.Outcome), ExitCode: int(exit.Code), Signal: int(exit.Signal),
		StdoutBytes: exit.StdoutBytes, StderrBytes: exit.StderrBytes,
		DurationMS: milliseconds(time.Duration(exit.Duration)), QueueMS: milliseconds(time.Duration(exit.Queued)),
		Blame: blame(exit, s.record.Load().Sandbox.CPUs, n.monitor),
	}
	if s.loading.judge(result, time.Unix(0, exit.StartedAt), s.lease.Stalled); result.Fault != nil {
		n.saveFault(s.sandbox)
	}
	if exit.MemoryKills > 0 {
		result.Memory = &api.MemoryUse{LimitBytes: exit.MemoryLimit, PeakBytes: exit.MemoryPeak, Kills: exit.MemoryKills}
	}
	if len(s.record.Load().Sandbox.DenyPrograms) > 0 {
		s.guard.sync()
		result.DeniedProgram = s.vigil.deniedIn(exit.ID)
	}
	if exit.InShell {
		result.Shell = &api.ShellStatus{Restarted: exit.ShellRestarted, Ended: exit.ShellEnded}
	}
	return result
}

// pressure tells of the host's recent past.
type pressure interface {
	CPUSaturated(since time.Time) bool
	MemoryStalled(since time.Time) bool
}

// blame names the owner of a command's failure. A workload must not be able to earn the platform's
// blame by itself, so each rule for that needs evidence from outside the sandbox.
func blame(exit *wire.Exit, cpus float64, host pressure) api.Blame {
	outcome := api.Outcome(exit.Outcome)
	began := time.Unix(0, exit.StartedAt)
	// The sandbox's own use, and the throttling that this earns it, can explain only so much of a
	// thread's wait. For the rest, others had the CPU.
	starved := float64(exit.Runnable)-float64(exit.CPUUsed)/min(cpus, 1) > float64(exit.Duration)/4
	switch {
	case exit.Abandoned, exit.MemoryKills > 0 && !exit.AtMemoryLimit:
		return api.BlamePlatform
	case exit.Code == 0:
		return ""
	case outcome == api.OutcomeCancelled:
		return api.BlameClient
	case outcome != api.OutcomeTimedOut:
	case starved && host.CPUSaturated(began), !exit.AtMemoryLimit && host.MemoryStalled(began):
		return api.BlamePlatform
	}
	return api.BlameWorkload
}
