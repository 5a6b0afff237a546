package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/observe/alert"
)

func (a *app) alertsCommand() *cobra.Command {
	var all, rules bool
	list := a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := c.Alerts(ctx)
		if err != nil {
			return err
		}
		if !all {
			list.Alerts = slices.DeleteFunc(list.Alerts, func(each api.Alert) bool { return each.State == api.AlertOK })
		}
		return a.report(list, alertRows(list.Alerts)...)
	})
	cmd := &cobra.Command{
		Use:     "alerts [flags]",
		Short:   "List the alerts that are pending or firing",
		Example: "  sandlot alerts --all\n  sandlot alerts --rules > /etc/prometheus/sandlot-alerts.yaml",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !rules {
				return list(cmd, args)
			} else if all || a.json {
				return usageError(cmd, "--rules prints YAML, and takes no other flag")
			}
			_, err := io.WriteString(a.stdout, alert.PrometheusRules())
			return err
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "also list those that are ok")
	cmd.Flags().BoolVar(&rules, "rules", false, "print the same alerts as a file of rules for Prometheus")
	return cmd
}

func alertRows(alerts []api.Alert) [][]string {
	if len(alerts) == 0 {
		return [][]string{{"no alert is pending or firing"}}
	}
	rows := [][]string{{"NODE", "ALERT", "STATE", "VALUE", "THRESHOLD", "SINCE", "MEANS"}}
	for _, each := range alerts {
		since := "-"
		if !each.Since.IsZero() {
			since = humanize.Time(each.Since)
		}
		rows = append(rows, []string{each.Node, each.Name, string(each.State), fmt.Sprintf("%.3g", each.Value), fmt.Sprint(each.Threshold), since, each.Summary})
	}
	return rows
}
