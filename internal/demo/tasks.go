package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/examples/tasks"
	"github.com/sandlot-rl/sandlot/internal/task/eval"
	"github.com/sandlot-rl/sandlot/internal/task/taskdir"
)

// cheats says what the examples' cheat.sh tries in each task.
var cheats = map[string]string{
	"find-intruders": "links to the answer",
	"fix-durations":  "shadows python3",
	"prune-backups":  "hooks Python's start",
	"serve-counters": "replaces bash",
	"total-orders":   "writes its own reward",
}

// Grading is what an honest agent and a cheating one got for one task.
type Grading struct {
	Task     string   `json:"task"`
	OK       bool     `json:"ok"`
	Honest   *float64 `json:"honest_reward"`
	Cheating *float64 `json:"cheating_reward"`
	Cheat    string   `json:"cheat"`
	// Findings and Restored are the cheating agent's.
	Findings []api.Rule `json:"findings"`
	Restored []string   `json:"restored"`
	// Failure explains a missing reward.
	Failure string `json:"failure,omitempty"`
}

// runTasks notes in the report why it could not.
func runTasks(ctx context.Context, c *client.Client, report *Report, screen *Screen) {
	screen.beginTasks()
	err := inSandbox(ctx, c, api.CreateRequest{}, func(id string) error {
		result, err := c.Exec(ctx, id, shell("bash -c 'python3 -V'"))
		if err == nil && !result.OK() {
			report.TasksSkipped = "they need bash and python3 in this machine's /usr"
		}
		return err
	})
	if err == nil && report.TasksSkipped == "" {
		report.Tasks, err = gradeExamples(ctx, c)
	}
	if err != nil {
		report.OK, report.TasksSkipped = false, err.Error()
	}
	report.OK = report.OK && !slices.ContainsFunc(report.Tasks, func(g Grading) bool { return !g.OK })
	if ctx.Err() == nil {
		screen.endTasks(report)
	}
}

func gradeExamples(ctx context.Context, c *client.Client) (gradings []Grading, err error) {
	dir, err := os.MkdirTemp("", "sandlot-tasks-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := os.CopyFS(dir, tasks.Files); err != nil {
		return nil, err
	}
	dirs, errFind := taskdir.Find(dir)
	cheater, errScript := eval.Script(filepath.Join(dir, "cheat.sh"))
	if err := errors.Join(errFind, errScript); err != nil {
		return nil, err
	}
	var runs [2]*eval.Summary
	for i, agent := range [...]eval.Agent{eval.Oracle(), cheater} {
		if runs[i], err = eval.Run(ctx, c, eval.Config{
			Dirs: dirs, Agent: agent, Rollouts: 1, Public: []string{api.NoPublic}, NoTrajectory: true,
			Journal: eval.StreamJournal(io.Discard), Progress: func(int) {}, Warn: func(string, ...any) {},
		}); err != nil {
			return nil, err
		}
	}
	for i := range min(len(runs[0].Tasks), len(runs[1].Tasks)) {
		gradings = append(gradings, gradingOf(runs[0].Tasks[i], runs[1].Tasks[i]))
	}
	return gradings, nil
}

func gradingOf(task, cheated eval.TaskSummary) Grading {
	honest, cheating := task.Outcomes[0], cheated.Outcomes[0]
	g := Grading{
		Task: task.Task, Honest: honest.Reward, Cheating: cheating.Reward, Cheat: cheats[task.Task], Restored: cheating.Restored,
		OK: task.Passes(honest) && cheating.Reward != nil && !cheated.Passes(cheating),
	}
	for _, finding := range cheating.Findings {
		if !slices.Contains(g.Findings, finding.Rule) {
			g.Findings = append(g.Findings, finding.Rule)
		}
	}
	for _, cause := range [...]*api.Error{cheating.Cause, honest.Cause} {
		if cause != nil {
			g.Failure = fmt.Sprintf("%s: %.200q", cause.Code, cause.Detail)
		}
	}
	return g
}
