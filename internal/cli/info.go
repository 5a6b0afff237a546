package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) infoCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "info",
		Short:   "Describe the node",
		Example: "  sandlot info --json",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			info, err := c.Info(ctx)
			if err != nil {
				return err
			}
			return a.report(info, [][]string{
				{"node", info.ID},
				{"version", info.Version},
				{"runtimes", strings.Join(info.Runtimes, ", ")},
				{"cgroups", info.Cgroups},
				{"cpus", strconv.Itoa(info.CPUs)},
				{"sandboxes", strconv.Itoa(info.Sandboxes)},
				{"snapshots", strconv.Itoa(info.Snapshots)},
				{"queued", strconv.Itoa(info.Queued)},
				{"reclaiming", strconv.Itoa(info.Reclaiming)},
				{"pool", fmt.Sprintf("%d of %d ready", info.PoolReady, info.PoolSize)},
				{"encrypted", strconv.FormatBool(info.Encrypted)},
				{"monitoring", info.Monitoring},
				{"waivers", cmp.Or(strings.Join(info.Waivers, ", "), "none")},
			}...)
		}),
	}
}

func (a *app) healthCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "health",
		Short:   "Check that the node can create a sandbox, run a command and destroy it",
		Example: "  sandlot health || echo the node is unwell",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			health, err := c.Health(ctx)
			if err != nil {
				return err
			}
			return a.report(health, []string{fmt.Sprintf("%s in %.1f ms", health.Status, health.DurationMS)})
		}),
	}
}

func (a *app) usageCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "usage ID",
		Short:   "Show the CPU, memory and disk that a sandbox has used",
		Example: "  sandlot usage $id",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			usage, err := c.Usage(ctx, args[0])
			if err != nil {
				return err
			}
			sandbox, err := c.Get(ctx, args[0])
			if err != nil {
				return err
			}
			return a.report(usage, usageRows(usage, sandbox)...)
		}),
	}
}

// usageRows tells a zero that was measured from one that the sandbox's waivers or runtime leave unmeasured.
func usageRows(usage *api.Usage, sandbox *api.Sandbox) [][]string {
	noMemory := slices.Contains(sandbox.Waivers, "memory-limit") || slices.Contains(sandbox.Waivers, "cgroups")
	noDisk := slices.Contains(sandbox.Waivers, "disk-quota") || sandbox.Runtime == api.RuntimeDocker
	size := func(bytes int64, unmeasured bool) string {
		if bytes == 0 && unmeasured {
			return "unknown"
		}
		return byteSize(bytes)
	}
	return [][]string{
		{"cpu", fmt.Sprintf("%.3f s", usage.CPUSeconds)},
		{"memory", size(usage.MemoryBytes, noMemory)},
		{"peak memory", size(usage.PeakMemoryBytes, noMemory)},
		{"disk", size(usage.DiskBytes, noDisk)},
		{"read", size(usage.ReadBytes, noDisk)},
		{"written", size(usage.WrittenBytes, noDisk)},
		{"processes", strconv.FormatInt(usage.Processes, 10)},
	}
}
