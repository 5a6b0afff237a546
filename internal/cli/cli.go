// Package cli is the sandlot command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/cli/configfile"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/version"
)

// The exit statuses of run and exec follow docker and timeout, to stand apart from a command's own.
const (
	statusFailed        = 1
	statusTimedOut      = 124
	statusSandlotFailed = 125
	statusNotExecutable = 126
	statusNotFound      = 127
	statusSignalBase    = 128
)

// exitStatus is an error that sets the status and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// app is what the commands share.
type app struct {
	stdout io.Writer
	json   bool
	// passesStatus is set by the commands that exit with another program's status.
	passesStatus map[*cobra.Command]bool
	// disconnect ends the connection that connect made, once the command has said all it has to.
	disconnect func(context.Context) error
	// spentConfig is the config file if no other process can read it again, as with a pipe.
	spentConfig string
}

// Main runs the command line and returns its exit status.
func Main(args []string) int {
	ctx := watchSignals()
	a := &app{stdout: interruptible{ctx, os.Stdout}, passesStatus: map[*cobra.Command]bool{}}
	root := a.rootCommand()
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		a.completeNames(root)
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	status := a.conclude(ctx, cmd, err)
	if a.disconnect != nil {
		if ctx.Err() != nil {
			ctx = context.WithoutCancel(ctx) // that signal was meant for the command
		}
		if err := a.disconnect(ctx); err != nil {
			warn("%v", err)
		}
	}
	return status
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sandlot",
		Short: "Run programs in disposable Linux sandboxes",
		Long: `Run programs in disposable Linux sandboxes.

Commands use the server at SANDLOT_URL, with the key in SANDLOT_API_KEY.
With no URL they need no server, and work on the directory SANDLOT_DATA.`,
		Example: `  sandlot run -- uname -a
  id=$(sandlot create --image debian:12) && sandlot exec $id -- cat /etc/os-release`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results and errors as JSON")
	root.SetFlagErrorFunc(flagError)
	root.AddCommand(
		a.nodeCommand(), a.runCommand(), a.createCommand(), a.execCommand(), a.copyCommand(), a.filesCommand(), a.forwardCommand(),
		a.listCommand(), a.removeCommand(), a.ttlCommand(), a.imageCommand(), a.infoCommand(),
		a.shellCommand(), a.processCommand(), a.jobCommand(), a.batchCommand(),
		a.snapshotCommand(), a.forkCommand(), a.resetCommand(), a.restoreCommand(), a.pauseCommand(), a.resumeCommand(),
		a.diffCommand("ID", "a sandbox apart from its start", "  sandlot diff $id --path /work", (*client.Client).Diff),
		a.networkCommand(), a.auditCommand(), a.projectCommand(), a.keyCommand(), a.usageCommand(), a.healthCommand(), a.eventsCommand(), a.replayCommand(),
		a.layerCommand(), a.datasetCommand(), a.alertsCommand(), a.logsCommand(), a.mcpCommand(), a.forecastCommand(),
		a.taskCommand(), a.evalCommand(), a.envCommand(), a.demoCommand(), a.benchCommand(), a.drillCommand(), a.simulateCommand(),
	)
	root.AddCommand(append(a.hostCommands(), a.upCommand(), a.downCommand(), a.versionCommand())...)
	a.addCompletion(root)
	return root
}

// conclude reports a command's error and picks the exit status.
func (a *app) conclude(ctx context.Context, cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if errors.Is(err, errOutputClosed) {
		return statusSignalBase + int(syscall.SIGPIPE)
	}
	if sig, ok := errors.AsType[interruption](context.Cause(ctx)); ok {
		if api.CodeOf(err) == api.CodeUnavailable {
			a.printError(err) // something may be left running
		}
		return statusSignalBase + int(sig)
	}
	if !cmd.HasParent() {
		err = api.Errorf(api.CodeInvalidRequest, "%w", err) // an unknown command
	}
	a.printError(err)
	switch {
	case !a.passesStatus[cmd]:
		return statusFailed
	case api.CodeOf(err) == api.CodeCommandNotFound:
		return statusNotFound
	case api.CodeOf(err) == api.CodeNotExecutable:
		return statusNotExecutable
	}
	return statusSandlotFailed
}

func (a *app) printError(err error) {
	if !a.json || writeJSON(os.Stderr, service.AsError(err)) != nil {
		warn("%v", err)
	}
}

// connect returns a client of the server at SANDLOT_URL, or of the data directory's node.
// Call it once; Main closes it.
func (a *app) connect(ctx context.Context) (*client.Client, error) {
	if os.Getenv("SANDLOT_URL") == "" {
		return a.connectLocally(ctx)
	}
	return client.FromEnv()
}

// withClient makes a command's body out of a function that needs a client.
func (a *app) withClient(body func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect(cmd.Context())
		if err != nil {
			return err
		}
		return body(cmd.Context(), c, args)
	}
}

// group makes parent a command that only holds others.
func group(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.Args = takes(0, 0)
	// Without a body, cobra would answer a misspelt subcommand with help and success.
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	parent.AddCommand(children...)
	return parent
}

func usageError(cmd *cobra.Command, format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, "%s; see %s --help", fmt.Sprintf(format, args...), cmd.CommandPath())
}

// flagError words a bad number or switch as the config file does.
func flagError(cmd *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && (errors.Is(err, strconv.ErrSyntax) || errors.Is(err, strconv.ErrRange)) {
		return usageError(cmd, "--%s %v", bad.GetFlag().Name, configfile.Refusal(bad.GetFlag().Value.Type(), bad.GetValue(), err))
	}
	return usageError(cmd, "%v", err)
}

// takes checks the number of arguments. A negative most is no bound.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, "too few arguments for %s", cmd.UseLine())
		case most >= 0 && len(args) > most:
			return usageError(cmd, "unexpected argument %q", args[most])
		}
		return nil
	}
}

func durationArgument(index int, into *seconds) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := into.Set(args[index]); err != nil {
			return usageError(cmd, "%q: %v", args[index], err)
		}
		return nil
	}
}
