package cli

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) taskCheckCommand() *cobra.Command {
	var req api.TaskCheckRequest
	var opts api.TaskOptions
	cmd := &cobra.Command{
		Use:   "check [flags] PATH...",
		Short: "Try tasks before they are trained on",
		Long: `Try tasks before they are trained on: the solution passes, doing nothing fails, repeated
grading agrees, and the image holds no tests, solution or later git history.

A PATH is as for upload, or a task's ID. The status is 1 unless every task passes.`,
		Example: "  sandlot task check examples/tasks",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			paths, err := expandTasks(args)
			if err != nil {
				return err
			}
			checks, err := forEachTask(ctx, paths, func(path string, progress *countBar) (*api.TaskCheck, error) {
				if _, err := os.Stat(path); err != nil && strings.HasPrefix(path, "task-") && !strings.Contains(path, "/") {
					return c.CheckTask(ctx, path, req)
				}
				task, err := uploadTask(ctx, c, path, opts, progress)
				if err != nil {
					return nil, err
				}
				return c.CheckTask(ctx, task.ID, req)
			})
			return a.reportChecks(checks, err)
		}),
	}
	cmd.Flags().IntVar(&req.Repeats, "repeats", 0, "grade each rollout `N` times (default 3)")
	cmd.Flags().StringVar(&req.Runtime, "runtime", "", taskRuntimeUsage)
	addPublicFlag(cmd.Flags(), &opts.Public)
	addAllowEnvFlag(cmd.Flags(), &req.Variables)
	return cmd
}

// reportChecks takes the errors of the tasks that could not be checked.
func (a *app) reportChecks(checks []api.TaskCheck, unchecked error) error {
	var rows [][]string
	allOK := unchecked == nil
	for _, task := range checks {
		if allOK = allOK && task.OK; task.OK {
			rows = append(rows, []string{"ok", task.Task})
		}
		for _, check := range task.Checks {
			if !check.OK {
				rows = append(rows, []string{"failed", task.Task + ": " + check.Name + ": " + check.Detail})
			}
		}
	}
	if err := errors.Join(unchecked, a.report(map[string]any{"ok": allOK, "tasks": checks}, rows...)); err != nil || allOK {
		return err
	}
	return exitStatus(statusFailed)
}
