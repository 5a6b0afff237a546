package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) drainCommand() *cobra.Command {
	var req api.DrainRequest
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "drain [flags] NODE",
		Short: "Close a node to new sandboxes, and move what it has to the others",
		Example: `  sandlot node drain --wait 10m $node
  sandlot node drain --cancel $node`,
		Args: takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			drain, err := awaitDrain(ctx, c, args[0], req, wait)
			if err != nil {
				return err
			}
			if err = a.report(drain, drainRows(drain)...); err == nil && wait > 0 && !isEmpty(drain) {
				err = fmt.Errorf("node %s is not empty after %v, and goes on draining", args[0], wait)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&req.Cancel, "cancel", false, "let it take new sandboxes again")
	cmd.Flags().Var((*span)(&wait), "wait", "wait up to `DURATION` until it is empty, and fail if it is not")
	cmd.MarkFlagsMutuallyExclusive("cancel", "wait")
	return cmd
}

func isEmpty(drain *api.Drain) bool { return drain.Sandboxes+drain.Snapshots == 0 }

func awaitDrain(ctx context.Context, c *client.Client, nodeID string, req api.DrainRequest, wait time.Duration) (*api.Drain, error) {
	for until := time.Now().Add(wait); ; {
		drain, err := c.DrainNode(ctx, nodeID, req)
		if err != nil || isEmpty(drain) || !time.Now().Before(until) {
			return drain, err
		}
		select {
		case <-time.After(min(time.Until(until), time.Second/2)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func drainRows(drain *api.Drain) [][]string {
	switch {
	case !drain.Draining:
		return [][]string{{"it takes new sandboxes"}}
	case isEmpty(drain):
		return [][]string{{"it is empty"}}
	}
	rows := [][]string{{"it still has " + english.Plural(drain.Sandboxes, "sandbox", "sandboxes") + " and " + english.Plural(drain.Snapshots, "snapshot", "")}}
	for _, stays := range drain.Staying {
		rows = append(rows, []string{stays.SandboxID + " stays: " + stays.Error.Detail})
	}
	return rows
}

func (a *app) restoreCommand() *cobra.Command {
	var req api.RestoreRequest
	cmd := &cobra.Command{
		Use:     "restore [flags] ID",
		Short:   "Start a lost node's sandbox on another, from its latest periodic snapshot",
		Example: "  sandlot restore $id",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportQuietly(c.Restore(ctx, args[0], req))
		}),
	}
	cmd.Flags().BoolVar(&req.FilesOnly, "files-only", false, filesOnlyUsage)
	addSecretFlag(cmd.Flags(), &req.Secrets)
	return cmd
}
