package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const defaultLastLines = 1000

func (a *app) logsCommand() *cobra.Command {
	var req api.LogsRequest
	var last uint
	cmd := &cobra.Command{
		Use:   "logs [flags] [ID]",
		Short: "Search what the nodes and the gateway have logged",
		Long: `Search what the nodes and the gateway have logged, and print it oldest first.

These are the platform's own lines. For a sandbox's commands and their output, see events.`,
		Example: `  sandlot logs $id
  sandlot logs --job run-7 --level warn --since 2h
  sandlot logs --node $node --since 2026-03-01T14:00 --until 2026-03-01T14:05 --last 0`,
		Args: cobra.MatchAll(takes(0, 1), func(cmd *cobra.Command, ids []string) error {
			if len(ids) == 1 && (ids[0] == "" || req.SandboxID != "") {
				return usageError(cmd, "give one sandbox's ID, or none")
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			if len(ids) == 1 {
				req.SandboxID = ids[0]
			}
			req.Level = api.LogLevel(levelName(string(req.Level)))
			if last == 0 {
				_, err := eachLogPage(ctx, c, req, 0, a.printLines)
				return err
			}
			var lines []api.LogEntry
			req.NewestFirst = true
			more, err := eachLogPage(ctx, c, req, last, func(page []api.LogEntry) error {
				lines = append(lines, page...)
				return nil
			})
			if err != nil {
				return err
			}
			slices.Reverse(lines)
			if err := a.printLines(lines); err != nil {
				return err
			}
			if more && last == defaultLastLines {
				warn("these are the last %d lines; --last 0 prints all", last)
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.Var(nonEmpty{&req.SandboxID}, "sandbox", "only lines about the sandbox `ID`, also after it is gone")
	flags.Var(nonEmpty{&req.Job}, "job", "only lines about the job `NAME` and its sandboxes")
	flags.Var(nonEmpty{&req.Project}, "project", "only lines about the project `NAME`")
	flags.Var(nonEmpty{&req.Node}, "node", "only lines from or about the node `ID`, which is HOST:PORT for one that never answered")
	flags.Var(nonEmpty{(*string)(&req.Level)}, "level", "only lines of this `LEVEL` or above: debug, info, warn or error")
	flags.Var(nonEmpty{&req.Text}, "text", "only lines that have this `TEXT` in their message or a value")
	flags.Var(moment{&req.Since}, "since", "only lines from then on: an age such as 15m, or a time such as '2026-03-01 14:00'")
	flags.Var(moment{&req.Until}, "until", "only lines before then")
	flags.UintVar(&last, "last", defaultLastLines, "print only the last `N` lines; 0 is all")
	return cmd
}

// eachLogPage stops after count lines, unless that is zero, and reports whether there were more. It warns of nodes that were left out.
func eachLogPage(ctx context.Context, c *client.Client, req api.LogsRequest, count uint, take func([]api.LogEntry) error) (more bool, _ error) {
	missing := map[string]bool{}
	for taken := uint(0); count == 0 || taken < count; {
		if count > 0 {
			req.Limit = int(min(count-taken, api.DefaultPageSize))
		}
		page, err := c.Logs(ctx, req)
		if err == nil {
			err = take(page.Entries)
		}
		if err != nil {
			return false, err
		}
		for _, node := range page.Missing {
			missing[node] = true
		}
		if taken, req.Cursor = taken+uint(len(page.Entries)), page.Next; req.Cursor == "" {
			break
		}
	}
	if len(missing) > 0 {
		warn("these nodes could not be searched: %s", strings.Join(slices.Sorted(maps.Keys(missing)), ", "))
	}
	return req.Cursor != "", nil
}

func (a *app) printLines(entries []api.LogEntry) error {
	out := bufio.NewWriter(a.stdout)
	for _, entry := range entries {
		if !a.json {
			fmt.Fprintln(out, logLine(entry))
		} else if err := writeJSON(out, entry); err != nil {
			return err
		}
	}
	return out.Flush()
}

// logLine quotes a value that could pass for several, and escapes what a terminal would obey.
func logLine(e api.LogEntry) string {
	words := []string{e.Time.Local().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf("%-5s", strings.ToUpper(string(e.Level))), cmp.Or(e.Gateway, e.Node), e.Message}
	add := func(key, value string) {
		if strings.ContainsAny(value, ` ="\`) {
			value = strconv.Quote(value)
		}
		if value != "" {
			words = append(words, key+"="+value)
		}
	}
	if e.Gateway != "" {
		add("node", e.Node)
	}
	add("sandbox", e.SandboxID)
	add("job", e.Job)
	add("project", e.Project)
	for _, key := range slices.Sorted(maps.Keys(e.Attributes)) {
		add(key, e.Attributes[key])
	}
	add("trace", e.TraceID)
	return printable(strings.Join(words, " "))
}

// moment is a flag that takes an age, or a time, which is local unless it has a zone.
type moment struct{ into *time.Time }

func (m moment) Type() string { return "WHEN" }

func (m moment) String() string { return "" }

func (m moment) Set(text string) error {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		*m.into = time.Now().Add(-age)
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, strings.Replace(strings.TrimSpace(text), " ", "T", 1), time.Local); err == nil {
			*m.into = at
			return nil
		}
	}
	return errors.New("want an age such as 90s, 15m or 48h, or a time such as 2026-03-01, '2026-03-01 14:00' or 2026-03-01T14:00:00Z")
}
