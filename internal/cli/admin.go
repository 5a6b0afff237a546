package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) projectCommand() *cobra.Command {
	var project api.Project
	set := &cobra.Command{
		Use:     "set [flags] NAME",
		Short:   "Make a project, or replace all its settings",
		Example: "  sandlot project set vision --sandboxes 500 --memory-mb 262144",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			project.Name = args[0]
			made, err := c.SetProject(ctx, project)
			if err != nil {
				return err
			}
			return a.report(made, projectRows(*made)...)
		}),
	}
	set.Flags().IntVar(&project.Quota.Sandboxes, "sandboxes", 0, "the most sandboxes at once")
	set.Flags().Float64Var(&project.Quota.CPUs, "cpus", 0, "the most that their CPU limits add up to")
	set.Flags().Int64Var(&project.Quota.MemoryMB, "memory-mb", 0, "the most that their memory limits add up to")
	set.Flags().Int64Var(&project.Quota.DiskMB, "disk-mb", 0, "the most that their disk limits add up to")
	set.Flags().IntVar(&project.Quota.Snapshots, "snapshots", 0, "the most snapshots")
	set.Flags().BoolVar(&project.RegistryCredentials, "registry-credentials", false, "let it pull with the node's credentials, and use the images that were pulled with them")
	list := &cobra.Command{
		Use: "ls", Short: "List projects", Example: "  sandlot project ls", Args: takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.ListProjects(ctx)
			if err != nil {
				return err
			}
			return a.report(list, projectRows(list.Projects...)...)
		}),
	}
	remove := &cobra.Command{
		Use: "rm NAME...", Short: "Remove empty projects, and revoke their keys", Example: "  sandlot project rm vision", Args: takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, names []string) error {
			return a.removeEach(ctx, names, c.DeleteProject)
		}),
	}
	return group(&cobra.Command{Use: "project", Short: "Manage tenants, who see nothing of each other", Example: set.Example}, set, list, remove)
}

func projectRows(projects ...api.Project) [][]string {
	rows := [][]string{{"NAME", "ID", "SANDBOXES", "CPUS", "MEMORY MB", "DISK MB", "SNAPSHOTS", "REGISTRY CREDENTIALS"}}
	for _, p := range projects {
		row := []string{p.Name, p.ID}
		for _, bound := range []any{p.Quota.Sandboxes, p.Quota.CPUs, p.Quota.MemoryMB, p.Quota.DiskMB, p.Quota.Snapshots} {
			if row = append(row, fmt.Sprint(bound)); row[len(row)-1] == "0" {
				row[len(row)-1] = "any"
			}
		}
		rows = append(rows, append(row, strconv.FormatBool(p.RegistryCredentials)))
	}
	return rows
}

func (a *app) keyCommand() *cobra.Command {
	var req api.KeyRequest
	var scopes []string
	create := &cobra.Command{
		Use:     "create [flags]",
		Short:   "Make an API key and print it, this once",
		Example: "  key=$(sandlot key create --project vision --name trainer)",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			for _, scope := range scopes {
				req.Scopes = append(req.Scopes, api.Scope(scope))
			}
			key, err := c.CreateKey(ctx, req)
			if err != nil {
				return err
			}
			return a.report(key, []string{key.Secret})
		}),
	}
	create.Flags().Var(nonEmpty{&req.Project}, "project", "confine it to the project `NAME` (default none: it sees all)")
	create.Flags().StringVar(&req.Name, "name", "", "a `NOTE` of what it is for")
	create.Flags().StringSliceVar(&scopes, "scope", nil, "`SCOPES`: read, run, images, peer or admin (default run,images)")
	list := &cobra.Command{
		Use: "ls", Short: "List API keys", Example: "  sandlot key ls", Args: takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.ListKeys(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "NAME", "PROJECT", "SCOPES", "CREATED"}}
			for _, key := range list.Keys {
				rows = append(rows, []string{key.ID, key.Name, key.Project, strings.Trim(fmt.Sprint(key.Scopes), "[]"), humanize.Time(key.CreatedAt)})
			}
			return a.report(list, rows...)
		}),
	}
	revoke := &cobra.Command{
		Use: "revoke ID...", Short: "Revoke API keys, and end their calls", Example: "  sandlot key revoke $key_id", Args: takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.removeEach(ctx, ids, c.RevokeKey)
		}),
	}
	return group(&cobra.Command{Use: "key", Short: "Manage API keys", Example: create.Example}, create, list, revoke)
}

func (a *app) printAuditLog(ctx context.Context, c *client.Client) error {
	all, rows := api.AuditList{Entries: []api.AuditEntry{}}, [][]string{{"TIME", "KEY", "SOURCE", "ACTION", "ERROR", "SUBJECT"}}
	for cursor := ""; ; {
		page, err := c.AuditLog(ctx, cursor)
		if err != nil {
			return err
		}
		for _, e := range page.Entries {
			rows = append(rows, []string{e.Time.Local().Format(time.RFC3339), e.KeyID, e.Source, e.Action, string(e.Error), e.Subject})
		}
		if all.Entries, cursor = append(all.Entries, page.Entries...), page.Next; cursor == "" {
			return a.report(all, rows...)
		}
	}
}
