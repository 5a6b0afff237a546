package cli

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// jobVariable names the job that new sandboxes join.
const jobVariable = "SANDLOT_JOB"

func (a *app) jobCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "job",
		Short: "Group sandboxes under a lease, so that they go when their owner dies",
		Example: `  sandlot job run -- python3 train.py
  sandlot job ls`,
	}, a.jobRunCommand(), a.jobOpenCommand(), a.jobRenewCommand(), a.jobListCommand(), a.jobRemoveCommand(), a.jobPendingCommand(), a.jobCollectCommand(),
		a.jobPrefetchCommand())
}

func addJobFlags(flags *pflag.FlagSet, req *api.JobRequest) {
	flags.Var((*seconds)(&req.LeaseSeconds), "lease", "how long the job lives after each renewal (default 60s)")
	flags.IntVar(&req.Priority, "priority", 0, "of its creates, from -100 to 100")
	flags.StringVar((*string)(&req.OnLapse), "on-lapse", "", "when the lease lapses, "+actionUsage)
	flags.StringVar((*string)(&req.OnFinding), "on-finding", "", "when a sandbox has a finding, `RESPONSE`: report (default), pause or kill")
	flags.Var((*seconds)(&req.ParkSeconds), "park", "how long paused sandboxes then wait for a new owner (default 24h)")
	addPrefetchFlags(flags, req)
}

func (a *app) jobOpenCommand() *cobra.Command {
	var req api.JobRequest
	cmd := &cobra.Command{
		Use:     "open [flags] [NAME]",
		Short:   "Open a job and print its name",
		Long:    "Open a job and print its name. Unless it is renewed within each lease, its sandboxes are destroyed, or parked.",
		Example: "  export SANDLOT_JOB=$(sandlot job open --lease 10m)",
		Args:    takes(0, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) == 1 {
				req.Name = args[0]
			}
			job, err := c.OpenJob(ctx, req)
			if err != nil {
				return err
			}
			return a.report(job, []string{job.Name})
		}),
	}
	addJobFlags(cmd.Flags(), &req)
	return cmd
}

func (a *app) jobRenewCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "renew NAME",
		Short:   "Renew a job's lease, and print when it lapses",
		Example: "  sandlot job renew $SANDLOT_JOB",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			job, err := c.RenewJob(ctx, args[0])
			if err != nil {
				return err
			}
			lapse := "never"
			if !job.ExpiresAt.IsZero() {
				lapse = job.ExpiresAt.Local().Format(time.RFC3339)
			}
			return a.report(job, []string{lapse})
		}),
	}
}

func (a *app) jobListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Short:   "List jobs",
		Example: "  sandlot job ls",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.ListJobs(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "SANDBOXES", "PRIORITY", "LEASE", "LAPSES IN"}}
			for _, job := range list.Jobs {
				lease, left := "none", "never"
				if !job.ExpiresAt.IsZero() {
					lease, left = seconds(job.LeaseSeconds).duration().String(), timeLeft(job.ExpiresAt)
				}
				if !job.ParkedUntil.IsZero() {
					left = "parked for " + timeLeft(job.ParkedUntil)
				}
				rows = append(rows, []string{job.Name, strconv.Itoa(job.Sandboxes), strconv.Itoa(job.Priority), lease, left})
			}
			return a.report(list, rows...)
		}),
	}
}

func (a *app) jobRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Short:   "End a job and destroy its sandboxes",
		Long:    "End a job and destroy its sandboxes. One that is gone already is no error.",
		Example: "  sandlot job rm $SANDLOT_JOB",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportDeletion(c.DeleteJob(ctx, args[0]))
		}),
	}
}
