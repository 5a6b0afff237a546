package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) nodeCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "ls", Short: "List the nodes, and how full each is", Example: "  sandlot node ls", Args: takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.ListNodes(ctx)
			if err != nil {
				return err
			}
			return a.report(list, nodeRows(list.Nodes...)...)
		}),
	}
	return group(&cobra.Command{Use: "node", Short: "Manage the nodes of a cluster", Example: list.Example}, list, a.drainCommand())
}

func nodeRows(nodes ...api.Node) [][]string {
	rows := [][]string{{"ID", "ADDRESS", "STATE", "SANDBOXES", "CPUS", "MEMORY", "LABELS", "DETAIL"}}
	for _, n := range nodes {
		state := string(n.State)
		if n.Draining {
			state += ",draining"
		}
		var labels []string
		for _, name := range slices.Sorted(maps.Keys(n.Labels)) {
			labels = append(labels, name+"="+n.Labels[name])
		}
		rows = append(rows, []string{
			cmp.Or(n.ID, "-"), cmp.Or(n.Address, "-"), state, strconv.Itoa(n.Sandboxes), fmt.Sprintf("%.1f of %d", n.CPUsUsed, n.CPUs),
			byteSize(n.MemoryUsedBytes) + " of " + byteSize(n.MemoryBytes), cmp.Or(strings.Join(labels, ","), "-"), n.Detail,
		})
	}
	return rows
}
