package eval

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

// Summary is what a whole run came to.
type Summary struct {
	Agent string `json:"agent"`
	Score
	// Resumed is how many of the rollouts were an earlier run's.
	Resumed  int       `json:"resumed"`
	Seconds  float64   `json:"seconds"`
	PassAtK  []PassAtK `json:"pass_at_k"`
	Failures []Failure `json:"failures"`
	// Findings has, for each rule, the rollouts with such a finding.
	Findings map[api.Rule]int `json:"findings"`
	TimedOut int              `json:"timed_out"`
	// Replaced is how many rollouts the platform lost and made again.
	Replaced int           `json:"replaced"`
	Tasks    []TaskSummary `json:"tasks"`
}

// Score is over some rollouts. Those count that have a reward, or a failure that the workload caused.
type Score struct {
	Rollouts int `json:"rollouts"`
	Counted  int `json:"counted"`
	Passed   int `json:"passed"`
	// MeanReward is nil if none count.
	MeanReward *float64 `json:"mean_reward"`
}

// TaskSummary is one task's part of a Summary.
type TaskSummary struct {
	Task string `json:"task"`
	Path string `json:"path"`
	Score

	FullReward float64    `json:"-"`
	Outcomes   []*Outcome `json:"-"`
}

// PassAtK is the chance that one of K rollouts passes, as a mean over the tasks of which that many count.
type PassAtK struct {
	K     int     `json:"k"`
	Value float64 `json:"value"`
	Tasks int     `json:"tasks"`
}

// Scope is a remark, if it leaves out any of the summary's tasks.
func (p PassAtK) Scope(s *Summary) string {
	if p.Tasks == len(s.Tasks) {
		return ""
	}
	return fmt.Sprintf(" (over %d of the tasks)", p.Tasks)
}

// Failure is the rollouts that have one cause in place of a reward.
type Failure struct {
	Code    api.Code  `json:"code"`
	Blame   api.Blame `json:"blame"`
	Count   int       `json:"count"`
	Counted bool      `json:"counted"`
	// Example is the first one's task and detail.
	Example string `json:"example"`
}

// Treatment says what the scores make of them.
func (f Failure) Treatment() string {
	if f.Counted {
		return "as failures"
	}
	return "left out"
}

func summarise(tasks []*taskRun, rollouts int) *Summary {
	s := &Summary{PassAtK: []PassAtK{}, Failures: []Failure{}, Findings: map[api.Rule]int{}}
	for _, t := range tasks {
		if len(t.outcomes) == 0 {
			continue
		}
		task := TaskSummary{Task: t.task.Name, Path: t.dir, FullReward: t.task.FullReward, Outcomes: t.outcomes}
		// Where rewards go below 0, wrecking the grading must not beat a wrong answer.
		var floor float64
		for _, o := range t.outcomes {
			if o.Reward != nil {
				floor = min(floor, *o.Reward)
			}
		}
		for _, o := range t.outcomes {
			task.add(o, task.Passes(o), floor)
			s.add(o, task.Passes(o), floor)
			s.note(task.Task, o)
		}
		s.Tasks = append(s.Tasks, task)
	}
	for k := 1; k < 2*rollouts; k *= 2 {
		if pass := s.passAt(min(k, rollouts)); pass.Tasks > 0 {
			s.PassAtK = append(s.PassAtK, pass)
		}
	}
	slices.SortStableFunc(s.Failures, func(a, b Failure) int { return cmp.Compare(b.Count, a.Count) })
	return s
}

// Passes reports whether one of the task's rollouts has the full reward.
func (t TaskSummary) Passes(o *Outcome) bool { return o.Reward != nil && *o.Reward >= t.FullReward }

func (s *Score) add(o *Outcome, passes bool, floor float64) {
	if s.Rollouts++; !o.Counts() {
		return
	}
	if s.Counted++; passes {
		s.Passed++
	}
	s.MeanReward = cmp.Or(s.MeanReward, new(0.0))
	// A sum of finite rewards could overflow.
	*s.MeanReward += *cmp.Or(o.Reward, &floor)/float64(s.Counted) - *s.MeanReward/float64(s.Counted)
}

func (s *Summary) note(task string, o *Outcome) {
	s.Replaced += max(0, o.Tries-1)
	if o.End == endTimeLimit {
		s.TimedOut++
	}
	for i, finding := range o.Findings {
		if !slices.ContainsFunc(o.Findings[:i], func(earlier api.Finding) bool { return earlier.Rule == finding.Rule }) {
			s.Findings[finding.Rule]++
		}
	}
	if o.Cause == nil {
		return
	}
	if i := slices.IndexFunc(s.Failures, func(f Failure) bool { return f.Code == o.Cause.Code && f.Blame == o.Cause.Blame }); i >= 0 {
		s.Failures[i].Count++
	} else {
		s.Failures = append(s.Failures, Failure{o.Cause.Code, o.Cause.Blame, 1, o.Counts(), task + ": " + o.Cause.Detail})
	}
}

func (s *Summary) passAt(k int) PassAtK {
	pass := PassAtK{K: k}
	for _, t := range s.Tasks {
		if t.Counted >= k {
			pass.Value, pass.Tasks = pass.Value+chanceOfAPass(t.Counted, t.Passed, k), pass.Tasks+1
		}
	}
	pass.Value /= float64(max(1, pass.Tasks))
	return pass
}

// chanceOfAPass is the unbiased estimate, 1 - C(n-passed, k) / C(n, k).
func chanceOfAPass(n, passed, k int) float64 {
	allFail := 1.0
	for drawn := range k {
		allFail *= float64(max(0, n-passed-drawn)) / float64(n-drawn)
	}
	return 1 - allFail
}
