package node

import "github.com/sandlot-rl/sandlot/api"

// maxExtraSeconds keeps a grading's attempts within the hour that a sandbox has beyond its timeouts.
const maxExtraSeconds = 1200

// allowance is a verifier's time. Endless loops side by side starve each other, and must still count as failures.
// So a run that was starved is repeated for longer, and is judged by the CPU time that a calm node would have given it.
type allowance struct {
	limit, extra float64 // in seconds
}

func (a *allowance) seconds() float64 { return a.limit + a.extra }

// exceeded reports whether a run was over the limit by its own doing. If it was starved, the next gets more time.
func (a *allowance) exceeded(ran *api.ExecResult, cpus, cpuSeconds float64) bool {
	const margin, mostGrowth = 1.5, 8
	timedOut, budget := ran.Outcome == api.OutcomeTimedOut, a.limit*cpus
	switch {
	case ran.Fault != nil:
		return false
	case timedOut && ran.Blame != api.BlamePlatform, cpuSeconds > budget && (timedOut || a.extra > 0):
		return true
	case timedOut:
		a.extra = min(a.seconds()*min(margin*budget/cpuSeconds, mostGrowth)-a.limit, maxExtraSeconds)
	}
	return false
}
