package eval

import (
	"fmt"
	"math"
	"math/bits"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestPassAtKIsTheShareOfSubsetsWithAPass(t *testing.T) {
	const n = 7
	for passed := range n + 1 {
		var subsets, withAPass [n + 1]float64
		for subset := range uint(1 << n) {
			if subsets[bits.OnesCount(subset)]++; subset&(1<<passed-1) != 0 {
				withAPass[bits.OnesCount(subset)]++
			}
		}
		for k := 1; k <= n; k++ {
			if got, want := chanceOfAPass(n, passed, k), withAPass[k]/subsets[k]; math.Abs(got-want) > 1e-12 {
				t.Errorf("%d passes, k = %d: got %v, want %v", passed, k, got, want)
			}
		}
	}
}

// played takes a reward or a code for each rollout.
func played(name string, fullReward float64, results ...any) *taskRun {
	t := &taskRun{dir: name, task: &api.Task{Name: name, FullReward: fullReward}}
	for _, result := range results {
		if reward, ok := result.(float64); ok {
			t.outcomes = append(t.outcomes, &Outcome{Reward: &reward})
		} else {
			t.outcomes = append(t.outcomes, &Outcome{Cause: api.Errorf(result.(api.Code), "%s", name)})
		}
	}
	return t
}

func TestOnlyTheWorkloadsFailuresCount(t *testing.T) {
	s := summarise([]*taskRun{
		played("a", 1, 1.0, 0.5, api.CodeVerifierTimeout),
		played("b", 10, 10.0, api.CodeSandboxLost, api.CodeAgentFailed),
		played("c", 10, 1.0, -2.0, api.CodeVerifierTimeout),
	}, 3)
	got := fmt.Sprintf("%d %d %d %.4f %.3v", s.Rollouts, s.Counted, s.Passed, *s.MeanReward, s.PassAtK)
	if want := "9 7 2 1.2143 [{001 0.444 003} {002 0.333 002} {003 0.5 002}]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	got = fmt.Sprint(s.Failures)
	if want := "[{verifier_timeout workload 2 true a: a} {sandbox_lost platform 1 false b: b} {agent_failed client 1 false b: b}]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if none := summarise([]*taskRun{played("a", 1, api.CodeUnavailable)}, 1); none.MeanReward != nil || len(none.PassAtK) > 0 {
		t.Errorf("with nothing that counts: %+v", none)
	}
}

func TestTheReportKeepsTextAsText(t *testing.T) {
	const hostile = `"><script>alert(1)</script>`
	task := played(hostile, 1, 0.0, api.CodeNoVerdict)
	*task.outcomes[0] = Outcome{Reward: new(0.0), Output: hostile, Restored: []string{hostile}, Findings: []api.Finding{{Rule: hostile, Evidence: hostile}}}
	s := summarise([]*taskRun{task}, 2)
	s.Agent = hostile
	if page := string(s.Report()); strings.Contains(page, "<script") || strings.Count(page, "&lt;script&gt;") < 10 || strings.Contains(page, "%!") {
		t.Error(page)
	}
}
