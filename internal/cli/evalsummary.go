package cli

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sandlot-rl/sandlot/internal/task/eval"
)

// With more tasks than this, their rows would push the totals off the screen.
const mostTaskRows = 20

func (a *app) reportSummary(s *eval.Summary) error {
	if a.json {
		return a.report(s)
	}
	var rows [][]string
	if len(s.Tasks) <= mostTaskRows {
		rows = append(rows, []string{"TASK", "MEAN REWARD", "PASSED"})
		for _, t := range s.Tasks {
			rows = append(rows, []string{t.Task, eval.FormatReward(t.MeanReward), fmt.Sprintf("%d of %d", t.Passed, t.Counted)})
		}
		rows = append(rows, nil)
	}
	rows = append(rows, []string{"tasks", strconv.Itoa(len(s.Tasks))}, []string{"rollouts", fmt.Sprintf("%d in %.1f s", s.Rollouts-s.Resumed, s.Seconds)})
	addCount := func(name string, count int) {
		if count > 0 {
			rows = append(rows, []string{name, strconv.Itoa(count)})
		}
	}
	addCount("from earlier runs", s.Resumed)
	addCount("replaced", s.Replaced)
	addCount("timed out", s.TimedOut)
	addCount("left out", s.Rollouts-s.Counted)
	for _, rule := range slices.Sorted(maps.Keys(s.Findings)) {
		addCount("with "+string(rule), s.Findings[rule])
	}
	rows = append(rows, []string{"mean reward", eval.FormatReward(s.MeanReward)})
	for _, pass := range s.PassAtK {
		rows = append(rows, []string{"pass@" + strconv.Itoa(pass.K), fmt.Sprintf("%.3f%s", pass.Value, pass.Scope(s))})
	}
	if len(s.Failures) > 0 {
		rows = append(rows, nil, []string{"CAUSE", "BLAME", "ROLLOUTS", "IN THE SCORES", "EXAMPLE"})
	}
	for _, f := range s.Failures {
		rows = append(rows, []string{string(f.Code), string(f.Blame), strconv.Itoa(f.Count), f.Treatment(), fmt.Sprintf("%.200s", f.Example)})
	}
	return a.report(s, rows...)
}
