package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) taskRolloutsCommand() *cobra.Command {
	var req api.RolloutRequest
	cmd := &cobra.Command{
		Use:     "rollouts [flags] TASK",
		Short:   "Make sandboxes that are ready for an agent, all or none, and print their IDs",
		Example: "  sandlot task rollouts $task --count 8 --job step-17",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.createBatch(ctx, c, "", func(ctx context.Context) (*api.Batch, error) { return c.Rollouts(ctx, args[0], req) })
		}),
	}
	flags := cmd.Flags()
	flags.IntVar(&req.Count, "count", 1, "how many to make")
	flags.StringVar(&req.Job, "job", "", "join the job `NAME` (default $"+jobVariable+")")
	req.Job = os.Getenv(jobVariable)
	flags.VarP(pairs{into: &req.Labels}, "label", "l", "tag the sandboxes (repeatable)")
	flags.Var((*seconds)(&req.TTLSeconds), "ttl", "destroy them after this long (default an hour more than the task's timeouts)")
	flags.StringVar(&req.Runtime, "runtime", "", taskRuntimeUsage)
	addAllowEnvFlag(flags, &req.Variables)
	return cmd
}

func (a *app) taskSolveCommand() *cobra.Command {
	var req api.SolveRequest
	cmd := &cobra.Command{
		Use:     "solve [flags] ID",
		Short:   "Run the task's own solution in a rollout",
		Long:    "Run the task's own solution in a rollout, and print its output once it ends.\n\n" + statusHelp,
		Example: "  sandlot task solve $id",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			result, err := c.Solve(ctx, args[0], req)
			if err == nil && !a.json {
				_, err = io.WriteString(a.stdout, result.Stdout)
				fmt.Fprint(os.Stderr, result.Stderr)
			}
			if err != nil {
				return err
			}
			return a.reportResult(result, execOptions{})
		}),
	}
	a.passesStatus[cmd] = true
	addAllowEnvFlag(cmd.Flags(), &req.Variables)
	return cmd
}

func (a *app) taskGradeCommand() *cobra.Command {
	var req api.GradeRequest
	cmd := &cobra.Command{
		Use:     "grade [flags] ID",
		Short:   "Score a rollout, which runs on",
		Long:    "Score a rollout, which runs on. The status is 1 if there is a cause in place of a reward.",
		Example: "  sandlot task grade $id --final --json | jq .reward",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			req.NoTrajectory = req.NoTrajectory || !a.json
			result, err := c.Grade(ctx, args[0], req)
			if err != nil {
				return err
			}
			if err := a.report(result, gradeRows(result)...); err != nil || result.Cause == nil {
				return err
			}
			return exitStatus(statusFailed)
		}),
	}
	cmd.Flags().BoolVar(&req.Final, "final", false, "the episode is over, so the verifier may reach the agent's own servers in place of copies")
	cmd.Flags().BoolVar(&req.NoTrajectory, "no-trajectory", false, noTrajectoryUsage)
	addAllowEnvFlag(cmd.Flags(), &req.Variables)
	return cmd
}

func gradeRows(result *api.GradeResult) (rows [][]string) {
	if cause := result.Cause; cause != nil {
		rows = append(rows, []string{"cause", string(cause.Code) + ": " + cause.Detail}, []string{"blame", string(cause.Blame)})
	} else if result.Reward != nil {
		rows = append(rows, []string{"reward", fmt.Sprint(*result.Reward)})
	}
	for _, name := range slices.Sorted(maps.Keys(result.Rewards)) {
		if name != "reward" {
			rows = append(rows, []string{"reported", fmt.Sprint(name, ": ", result.Rewards[name])})
		}
	}
	changes := strconv.Itoa(len(result.Changes))
	if result.ChangesTruncated {
		changes = "over " + changes
	}
	rows = append(rows, []string{"changed paths", changes})
	for _, path := range result.Restored {
		rows = append(rows, []string{"put back", path})
	}
	for _, finding := range result.Findings {
		rows = append(rows, []string{"finding", string(finding.Rule) + ": " + finding.Evidence})
	}
	if result.Verifier != nil {
		rows = append(rows, textRows(result.Verifier.Output)...)
	}
	return rows
}
