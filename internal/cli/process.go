package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) processCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "process",
		Short: "Run and manage background processes in a sandbox",
		Example: `  sandlot process start $id --name web -- python3 -m http.server
  sandlot process attach $id web`,
	}, a.processStartCommand(), a.processListCommand(), a.attachCommand(), a.signalCommand(), a.killCommand())
}

func (a *app) processStartCommand() *cobra.Command {
	var program execOptions
	var req api.ProcessRequest
	var onTerminal bool
	cmd := &cobra.Command{
		Use:   "start [flags] ID -- PROGRAM [ARG...]",
		Short: "Start a process in the background and print its name",
		Example: `  sandlot process start $id --name web -- python3 -m http.server
  sandlot process start $id --stdin -c 'sort > /tmp/sorted'`,
		Args: cobra.MatchAll(takes(1, -1), program.setProgramAfterID),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			req.Command, req.Argv = program.req.Command, program.req.Argv
			if onTerminal {
				req.Terminal, req.Env = new(terminalSize()), withTerm(req.Env)
			}
			process, err := c.StartProcess(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.report(process, []string{process.ExecID})
		}),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVarP(&program.req.Command, "command", "c", "", "run `TEXT` in a shell, in place of a program")
	flags.StringVar(&req.ExecID, "name", "", "the process's `NAME` in later commands (default a random one)")
	flags.VarP((*seconds)(&req.TimeoutSeconds), "timeout", "t", "kill the process and all it started after this long")
	flags.BoolVarP(&req.KeepStdinOpen, "stdin", "i", false, "keep its input open, for attach --stdin")
	flags.BoolVar(&onTerminal, "terminal", false, "run it on a terminal")
	flags.BoolVar(&req.Login, "login", false, "set USER and LOGNAME, and start in the user's home if the sandbox's directory is /")
	flags.BoolVar(&req.WholeOutput, "whole-output", false, "lose no output: wait up to a minute for the first attach")
	addProcessFlags(flags, &req.Env, &req.User, &req.Cwd)
	return cmd
}

func (a *app) processListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls ID",
		Short:   "List a sandbox's background processes, oldest first",
		Example: "  sandlot process ls $id",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			list, err := c.ListProcesses(ctx, args[0])
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "PID", "STATE", "STARTED", "COMMAND"}}
			for _, p := range list.Processes {
				state := "running"
				if p.Result != nil {
					state = fmt.Sprintf("%s (%d)", p.Result.Outcome, p.Result.ExitCode)
				}
				rows = append(rows, []string{p.ExecID, strconv.Itoa(p.PID), state, humanize.Time(p.StartedAt), p.Command})
			}
			return a.report(list, rows...)
		}),
	}
}

func (a *app) signalCommand() *cobra.Command {
	var leaderOnly bool
	cmd := &cobra.Command{
		Use:     "signal [flags] ID NAME SIGNAL",
		Short:   "Signal a process's group",
		Example: "  sandlot process signal $id web TERM",
		Args:    takes(3, 3),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Signal(ctx, args[0], args[1], api.SignalRequest{Signal: args[2], LeaderOnly: leaderOnly}); err != nil {
				return err
			}
			return a.report(map[string]string{"signalled": args[1]})
		}),
	}
	cmd.Flags().BoolVar(&leaderOnly, "leader-only", false, "spare the rest of its group")
	return cmd
}

func (a *app) killCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "kill ID NAME",
		Short:   "Kill a process and all that it started",
		Long:    "Kill a process and all that it started. One that has ended is no error.",
		Example: "  sandlot process kill $id web",
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			// A cancel that finds nothing running would hit the next process of that name.
			process, err := findProcess(ctx, c, args[0], args[1])
			if err == nil && process.Result == nil {
				err = c.CancelExec(ctx, args[0], args[1])
			}
			if err != nil {
				return err
			}
			return a.report(map[string]string{"killed": args[1]})
		}),
	}
}

// findProcess returns the latest process of that name.
func findProcess(ctx context.Context, c *client.Client, id, name string) (found *api.Process, err error) {
	list, err := c.ListProcesses(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, process := range list.Processes {
		if process.ExecID == name {
			found = &process
		}
	}
	if found == nil {
		return nil, api.Errorf(api.CodeExecNotFound, "sandbox %s has no process %q", id, name)
	}
	return found, nil
}
