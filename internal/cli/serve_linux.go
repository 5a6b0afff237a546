package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/cli/local"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

const (
	defaultListen = "127.0.0.1:7070"
	// How long calls in flight get to finish when the server stops.
	stopGrace = 5 * time.Second
	// How long to wait for a short command that holds the data directory.
	lockWait       = 2 * time.Second
	lockRetryDelay = 20 * time.Millisecond
)

func (a *app) serveCommand() *cobra.Command {
	cfg, envErr := nodeConfig()
	var entrance door
	var tuning serveOptions
	var pod podOptions
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Run a node and serve its API",
		Long: `Run a node and serve its API.

The key is SANDLOT_API_KEY, or else one that is made on the first start and kept
in the file ` + keyFileName + ` of the data directory. Ctrl-C or SIGTERM stops the server;
sandboxes keep running, and the next start adopts them.`,
		Example: "  sandlot serve\n  sudo sandlot serve --listen 127.0.0.1:7070 --data /var/lib/sandlot",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if envErr != nil {
				return envErr
			}
			if err := tuning.apply(cmd, &cfg, a.json); err != nil {
				return err
			}
			if cfg.DataDir, err = dataDir(cfg.DataDir); err != nil {
				return err
			}
			if needsNamespace(cfg) {
				return a.serveInNamespace(cmd.Context(), cfg)
			}
			if err := entrance.readKey(); err != nil {
				return err
			}
			if err := pod.apply(cmd, cfg.Logger); err != nil {
				return err
			}
			return a.serve(cmd.Context(), cfg, &entrance, &pod)
		},
	}
	flags := cmd.Flags()
	entrance.addFlags(flags)
	flags.IntVar(&cfg.PoolSize, "pool", node.DefaultPoolSize, "blank sandboxes to keep ready")
	cfg.Monitor = cfg.Monitor || os.Getenv("SANDLOT_MONITOR") == ""
	addNodeFlags(flags, &cfg)
	tuning.addFlags(flags, &cfg)
	pod.addFlags(flags)
	return cmd
}

func (a *app) serve(ctx context.Context, cfg node.Config, entrance *door, pod *podOptions) (err error) {
	opts, err := entrance.options()
	if err != nil {
		return err
	}
	listener, err := entrance.listen(cfg.Logger)
	if err != nil {
		return err
	}
	defer listener.Close()
	export := &entrance.telemetry
	if err := export.open("sandlot-node", cfg.Logger); err != nil {
		return err
	}
	defer export.close()
	cfg.ExportLog = export.exportLog
	host, err := openWhenFree(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Close(stopGrace)) }()
	export.start(host.Service().ID())
	cfg.Logger = host.Service().Logger()
	key, keyFile, err := adminKey(cfg.DataDir)
	if err != nil {
		return fmt.Errorf("get the API key: %w", err)
	}
	if opts.Access, err = access.Open(filepath.Join(cfg.DataDir, "access"), key); err != nil {
		return err
	}
	opts.Logger = cfg.Logger
	identity := link.NewIdentity(key)
	public, linked := identity.Split(listener)
	host.Serve(linked, export.tracer.Continue(host.Service().Join(identity, opts.Sources)))
	host.Serve(entrance.secure(public), export.tracer.Serve(entrance.frontEnds(host.Service(), opts, nil, cmp.Or(cfg.GuestPath, node.DefaultGuestPath()), cfg.DataDir)))
	stopAnnouncing, err := pod.announce(ctx, host.Service(), cfg.Labels, listener)
	if err != nil {
		return err
	}
	defer stopAnnouncing()

	url := entrance.url(listener)
	started := map[string]string{"url": url, "data": cfg.DataDir}
	rows := [][]string{{"listening on " + url}}
	if keyFile != "" {
		started["key_file"] = keyFile
		rows = append(rows, []string{"the API key is in " + keyFile})
	}
	if err := a.report(started, rows...); err != nil && ctx.Err() == nil {
		return err
	}
	if err := notifyReady(); err != nil {
		cfg.Logger.Warn(err.Error())
	}
	<-ctx.Done()
	cfg.Logger.Info("stopping; sandboxes keep running")
	return nil
}

func openWhenFree(ctx context.Context, cfg node.Config) (*local.Host, error) {
	for deadline := time.Now().Add(lockWait); ; time.Sleep(lockRetryDelay) {
		host, err := local.Open(ctx, cfg)
		if !errors.Is(err, node.ErrLocked) {
			return host, err
		}
		if time.Now().After(deadline) || ctx.Err() != nil {
			return nil, api.Errorf(api.CodeUnavailable, "%w; stop it, or choose another directory with --data", err)
		}
	}
}
