package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) imageScanCommand() *cobra.Command {
	var now bool
	cmd := &cobra.Command{
		Use:     "scan NAME",
		Short:   "Show what the image policy's scanner has found in an image",
		Example: "  sandlot image scan --now debian:12",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) (err error) {
			var scan *api.Scan
			if now {
				scan, err = c.ScanImage(ctx, api.ScanRequest{Image: args[0]})
			} else {
				scan, err = c.GetImageScan(ctx, args[0])
			}
			if err != nil {
				return err
			}
			return a.report(scan, scanRows(scan)...)
		}),
	}
	cmd.Flags().BoolVar(&now, "now", false, "scan it again first")
	return cmd
}

func scanRows(scan *api.Scan) [][]string {
	verdict, total := "refused", 0
	if scan.Passed {
		verdict = "passed"
	}
	for _, count := range scan.Counts {
		total += count
	}
	rows := [][]string{{fmt.Sprintf("%s; scanned %s; found: %d; worst: %s", verdict, humanize.Time(scan.ScannedAt), total, scan.Severity)}}
	if total > 0 {
		rows = append(rows, []string{"SEVERITY", "ID", "PACKAGE", "VERSION", "FIXED IN", "TARGET"})
	}
	for _, v := range scan.Vulnerabilities {
		rows = append(rows, []string{v.Severity, v.ID, v.Package, v.Version, v.FixedIn, v.Target})
	}
	return rows
}

// trustOf sums up what the policy knows of an image.
func trustOf(image api.Image) string {
	var marks []string
	if image.Refusal != "" {
		marks = append(marks, "refused")
	}
	if image.Signed {
		marks = append(marks, "signed")
	}
	if image.Scan != nil {
		marks = append(marks, "scan:"+image.Scan.Severity)
	}
	return cmp.Or(strings.Join(marks, ","), "-")
}
