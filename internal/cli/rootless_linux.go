package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/cli/local"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/runtime/rootless"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// needsNamespace reports whether the node must be another process, in a user namespace.
func needsNamespace(cfg node.Config) bool { return os.Geteuid() != 0 && node.NeedsHost(cfg.Runtimes) }

// startInNamespace runs this program in the namespace of the node's data directory.
func (a *app) startInNamespace(cfg node.Config, c rootless.Command) (_ *rootless.Process, err error) {
	if a.spentConfig != "" {
		return nil, api.Errorf(api.CodeInvalidRequest, "a rootless node reads its config file twice, so %s must be a regular file, not a pipe", a.spentConfig)
	}
	if c.Path, err = os.Executable(); err != nil {
		return nil, err
	}
	home := rootless.Home{
		DataDir: cfg.DataDir, Subordinate: !slices.Contains(cfg.Waivers, native.WaiveUsers),
		Guests: func() ([]int, error) { return node.Guests(cfg.DataDir) },
	}
	p, err := home.Start(c)
	if _, isObstacle := errors.AsType[*rootless.Obstacle](err); isObstacle {
		err = cmp.Or(native.RequireHost(node.NativeWaivers(cfg.Waivers)), err) // which has the remedy, and all else that is missing
	}
	return p, err
}

// standIn passes signals on to the process that start returns, and ends with its status. If it is killed, so is that.
func standIn(start func() (*rootless.Process, error)) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM)
	if !signal.Ignored(unix.SIGHUP) {
		signal.Notify(signals, unix.SIGHUP)
	}
	defer signal.Stop(signals)
	p, err := start()
	if err != nil {
		return err
	}
	status, err := p.Wait(signals)
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

func (a *app) serveInNamespace(ctx context.Context, cfg node.Config) error {
	return standIn(func() (*rootless.Process, error) {
		if ctx.Err() != nil { // a signal that standIn came too late for
			return nil, ctx.Err()
		}
		return a.startInNamespace(cfg, rootless.Command{Args: os.Args})
	})
}

// holding is the one line that hold prints.
type holding struct {
	Error *api.Error `json:"error,omitempty"`
}

// holdCommand is the node of an ordinary user's command, which itself stays that user, with that user's view of files.
func (a *app) holdCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "hold DIR",
		Short:   "Keep a data directory's node open until the input ends",
		Example: "  sleep 60 | sandlot hold /var/lib/sandlot",
		Hidden:  true,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			cfg, err := a.localConfig()
			var conn *local.Connection
			if cfg.DataDir, cfg.Logger = args[0], newLogger(slog.LevelError, a.json); err == nil {
				conn, err = local.Connect(ctx, cfg)
			}
			if err != nil {
				return json.NewEncoder(os.Stdout).Encode(holding{service.AsError(err)})
			}
			_ = json.NewEncoder(os.Stdout).Encode(holding{}) // if the command has gone, the input has ended too
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				_, _ = io.Copy(io.Discard, os.Stdin)
			}()
			select {
			case <-ended:
			case <-ctx.Done():
			}
			return conn.Close(ctx, func() { closeStreams(unix.Stdin, unix.Stdout, unix.Stderr) })
		},
	}
}

// startHolder returns once the node answers. Its release waits until that has closed, or stays for other commands.
func (a *app) startHolder(ctx context.Context, cfg node.Config) (release func(), _ error) {
	theirIn, ourIn, errIn := os.Pipe()
	ourOut, theirOut, errOut := os.Pipe()
	release = func() {
		ourIn.Close()
		_, _ = io.Copy(io.Discard, ourOut)
		ourOut.Close()
	}
	err := errors.Join(errIn, errOut)
	if err == nil {
		args := []string{os.Args[0], "hold", fmt.Sprint("--json=", a.json), "--", cfg.DataDir}
		_, err = a.startInNamespace(cfg, rootless.Command{Args: args, Stdin: theirIn, Stdout: theirOut, Detached: true})
	}
	theirIn.Close() // a nil one only complains
	theirOut.Close()
	if err == nil {
		defer context.AfterFunc(ctx, func() { ourOut.Close() })()
		var said holding
		if err = json.NewDecoder(ourOut).Decode(&said); err != nil {
			err = api.Errorf(api.CodeUnavailable, "the node's process ended before it was ready: %w", err)
		} else if said.Error != nil {
			err = said.Error
		}
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (a *app) unshareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unshare -- COMMAND [ARG...]",
		Short: "Run a command with the IDs of a rootless node, as to remove its files",
		Long: `Run a command with the IDs of a rootless node, as to remove its files.

Images and volumes hold files of your subordinate IDs, which you cannot remove
as yourself. The command runs on this machine, in no sandbox.`,
		Example: "  sandlot unshare -- rm -rf ~/.local/state/sandlot",
		Args:    takes(1, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if os.Geteuid() == 0 {
				return usageError(cmd, "root has every ID already: run the command as it is")
			}
			return unshare(args...)
		},
	}
	cmd.Flags().SetInterspersed(false)
	a.passesStatus[cmd] = true
	return cmd
}

func unshare(argv ...string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return api.Errorf(api.CodeCommandNotFound, "%w", err)
	}
	ns, err := rootless.New(true)
	if err != nil {
		ns, err = rootless.New(false)
	}
	if obstacle, ok := errors.AsType[*rootless.Obstacle](err); ok {
		return api.Errorf(api.CodeHostUnsupported, "no user namespace can be made (%s): %s", obstacle.Found, obstacle.Remedy)
	} else if err != nil {
		return err
	}
	defer ns.Close()
	return standIn(func() (*rootless.Process, error) { return ns.Start(rootless.Command{Path: path, Args: argv}) })
}

// removeDataDir is tempnode.RemoveDir for a node that may have been rootless.
func removeDataDir(dir string, err *error) {
	if os.Geteuid() != 0 && !errors.Is(*err, tempnode.ErrSandboxesRemain) && os.RemoveAll(dir) != nil {
		_ = unshare("rm", "-rf", "--", dir) // what is still there is reported next
	}
	tempnode.RemoveDir(dir, err)
}
