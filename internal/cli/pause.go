package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) pauseCommand() *cobra.Command {
	var req api.PauseRequest
	var job string
	cmd := &cobra.Command{
		Use:   "pause [flags] ID | pause [flags] --job NAME",
		Short: "Stop a sandbox's processes until it is resumed or used",
		Example: `  sandlot pause $id
  sandlot pause --job run-7 --hibernate`,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			if job == "" {
				return a.reportQuietly(c.Pause(ctx, ids[0], req))
			}
			change, err := c.PauseJob(ctx, job, req)
			return a.reportJobChange("paused", change, err)
		}),
	}
	cmd.Flags().BoolVar(&req.Hibernate, "hibernate", false, "save it to disk, and free its memory")
	cmd.Flags().BoolVar(&req.StopTTL, "stop-ttl", false, "keep it for 30 days, and let its TTL go on once it is resumed")
	return takingIDOrJob(cmd, &job)
}

func (a *app) resumeCommand() *cobra.Command {
	var job string
	return takingIDOrJob(&cobra.Command{
		Use:     "resume ID | resume --job NAME",
		Short:   "Let a paused or hibernated sandbox run",
		Example: "  sandlot resume --job run-7",
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			if job == "" {
				return a.reportQuietly(c.Resume(ctx, ids[0]))
			}
			change, err := c.ResumeJob(ctx, job)
			return a.reportJobChange("resumed", change, err)
		}),
	}, &job)
}

func takingIDOrJob(cmd *cobra.Command, job *string) *cobra.Command {
	cmd.Flags().Var(nonEmpty{job}, "job", "do it to each sandbox of the job `NAME`")
	cmd.Args = cobra.MatchAll(takes(0, 1), func(cmd *cobra.Command, ids []string) error {
		if (*job != "") == (len(ids) > 0) {
			return usageError(cmd, "give either an ID or --job")
		}
		return nil
	})
	return cmd
}

func (a *app) reportJobChange(done string, change *api.JobChange, err error) error {
	if err != nil {
		return err
	}
	err = a.report(change, []string{done + " " + english.Plural(change.Count, "sandbox", "sandboxes")})
	for _, failure := range change.Failures {
		err = errors.Join(err, fmt.Errorf("%s: %w", failure.SandboxID, failure.Error))
	}
	return err
}

func (a *app) jobPendingCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "pending NAME",
		Short:   "List the commands of a job that parks whose results nobody has received",
		Example: "  sandlot job pending run-7",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			list, err := c.ListPending(ctx, args[0])
			if err != nil {
				return err
			}
			rows := [][]string{{"SANDBOX", "EXEC ID", "STARTED", "COMMAND"}}
			for _, p := range list.Commands {
				rows = append(rows, []string{p.SandboxID, p.ExecID, humanize.Time(p.StartedAt), p.Command})
			}
			return a.report(list, rows...)
		}),
	}
}

func (a *app) jobCollectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "collect ID EXEC_ID",
		Short:   "Wait for a pending command, and pass on its output and status",
		Example: "  sandlot job collect $id step-12",
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			result, err := c.Collect(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return a.passOnResult(result)
		}),
	}
	a.passesStatus[cmd] = true
	return cmd
}

func (a *app) passOnResult(result *api.ExecResult) error {
	if a.json {
		return a.reportResult(result, execOptions{})
	}
	if _, err := io.WriteString(a.stdout, result.Stdout); err != nil {
		return err
	}
	fmt.Fprint(os.Stderr, result.Stderr)
	return conclusion(result)
}
