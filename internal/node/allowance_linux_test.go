package node

import (
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestAStarvedVerifierIsJudgedByItsCPUTime(t *testing.T) {
	starved := api.ExecResult{Outcome: api.OutcomeTimedOut, Blame: api.BlamePlatform}
	ended := api.ExecResult{Outcome: api.OutcomeExited}
	for name, c := range map[string]struct {
		ran               api.ExecResult
		extra, cpuSeconds float64
		exceeded          bool
		next              float64
	}{
		"its own timeout":             {api.ExecResult{Outcome: api.OutcomeTimedOut, Blame: api.BlameWorkload}, 0, 0, true, 10},
		"starved":                     {starved, 0, 5, false, 30},
		"given no CPU at all":         {starved, 0, 0, false, 80},
		"starved, but past its share": {starved, 20, 15, true, 30},
		"done within its share":       {ended, 20, 9, false, 30},
		"done only by the extra time": {ended, 20, 15, true, 30},
		"done within the limit":       {ended, 0, 10.1, false, 10},
	} {
		a := allowance{10, c.extra}
		if got := a.exceeded(&c.ran, 1, c.cpuSeconds); got != c.exceeded || a.seconds() != c.next {
			t.Errorf("%s: got %v and %v s, want %v and %v s", name, got, a.seconds(), c.exceeded, c.next)
		}
	}
}
