package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const (
	noTrajectoryUsage = "leave the trajectory out of the JSON"
	taskRuntimeUsage  = "isolate with the runtime `NAME`: native or gvisor (default the node's first)"
)

func addPublicFlag(flags *pflag.FlagSet, into *[]string) {
	flags.StringArrayVar(into, "public", nil, "let a task that asks for the public network reach only `DESTINATION`, or none (repeatable; default *)")
}

func addAllowEnvFlag(flags *pflag.FlagSet, into *map[string]string) {
	flags.Var(pairs{into: into, inherits: true}, "allow-env", "let the task read your variable `NAME`, which the node never stores (repeatable)")
}

func (a *app) taskCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "task",
		Short: "Upload, check, roll out and grade tasks",
		Example: `  task=$(sandlot task upload examples/tasks/fix-durations)
  id=$(sandlot task rollouts $task) && sandlot task solve $id && sandlot task grade $id`,
	}, a.taskUploadCommand(), a.taskListCommand(), a.taskShowCommand(), a.taskRemoveCommand(), a.taskCheckCommand(),
		a.taskRolloutsCommand(), a.taskSolveCommand(), a.taskGradeCommand())
}

func (a *app) taskUploadCommand() *cobra.Command {
	var opts api.TaskOptions
	cmd := &cobra.Command{
		Use:   "upload [flags] PATH...",
		Short: "Store tasks, get their images ready, and print their IDs",
		Long: `Store tasks, get their images ready, and print one ID a line.
A PATH is a task's directory, a directory of them, or one task's tar; - is stdin.`,
		Example: "  task=$(sandlot task upload examples/tasks/fix-durations)",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			paths, err := expandTasks(args)
			if err != nil {
				return err
			} else if opts.Name != "" && len(paths) > 1 {
				return api.Errorf(api.CodeInvalidRequest, "--name is for one task, and there are %d", len(paths))
			}
			tasks, err := forEachTask(ctx, paths, func(path string, progress *countBar) (*api.Task, error) {
				return uploadTask(ctx, c, path, opts, progress)
			})
			return errors.Join(err, a.report(api.TaskList{Tasks: tasks}, taskRows(true, tasks)...))
		}),
	}
	cmd.Flags().Var(nonEmpty{&opts.Name}, "name", "call it `NAME`, unless its task.toml has one (default its directory's)")
	addPublicFlag(cmd.Flags(), &opts.Public)
	return cmd
}

func (a *app) taskListCommand() *cobra.Command {
	var quiet bool
	cmd := &cobra.Command{
		Use:     "ls [flags]",
		Short:   "List tasks",
		Example: "  sandlot task ls",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.ListTasks(ctx)
			if err != nil {
				return err
			}
			return a.report(list, taskRows(quiet, list.Tasks)...)
		}),
	}
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only IDs")
	return cmd
}

func taskRows(onlyIDs bool, tasks []api.Task) (rows [][]string) {
	if !onlyIDs {
		rows = append(rows, []string{"ID", "NAME", "VERIFIER", "SOLUTION", "CREATED"})
	}
	for _, t := range tasks {
		row := []string{t.ID, t.Name, t.VerifierMode, strconv.FormatBool(t.HasSolution), humanize.Time(t.CreatedAt)}
		if onlyIDs {
			row = row[:1]
		}
		rows = append(rows, row)
	}
	return rows
}

func (a *app) taskShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show TASK",
		Short:   "Show a task's settings and its instruction",
		Example: "  sandlot task show $task --json | jq -r .instruction",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			t, err := c.GetTask(ctx, args[0])
			if err != nil {
				return err
			}
			limit := "none"
			if t.AgentTimeoutSeconds > 0 {
				limit = seconds(t.AgentTimeoutSeconds).duration().String()
			}
			rows := [][]string{
				{"id", t.ID}, {"name", t.Name}, {"image", t.Image}, {"solution", strconv.FormatBool(t.HasSolution)}, {"agent timeout", limit},
				{"verifier", t.VerifierMode}, {"verifier timeout", seconds(t.VerifierTimeoutSeconds).duration().String()}, {"full reward", fmt.Sprint(t.FullReward)},
			}
			for _, v := range t.Variables {
				rows = append(rows, []string{"variable", fmt.Sprintf("%s (required: %t)", v.Name, v.Required)})
			}
			for _, artifact := range t.Artifacts {
				rows = append(rows, []string{"artifact", artifact.Source})
			}
			for _, warning := range t.Warnings {
				rows = append(rows, []string{"warning", warning})
			}
			return a.report(t, append(rows, textRows(t.Instruction)...)...)
		}),
	}
}

// textRows sets text apart beneath a table, and indents it so that no line can pass for one of that.
func textRows(text string) (rows [][]string) {
	for line := range strings.Lines(text) {
		if rows == nil {
			rows = append(rows, nil)
		}
		rows = append(rows, []string{"  " + strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")})
	}
	return rows
}

func (a *app) taskRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm TASK...",
		Short:   "Remove tasks, whose rollouts can then not be graded",
		Example: "  sandlot task rm $(sandlot task ls -q)",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.removeEach(ctx, ids, c.DeleteTask)
		}),
	}
}
