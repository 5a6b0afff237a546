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
		Example: "  sudo sandlot serve --listen 127.0.0.1:7070 --data /var/lib/sandlot",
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
			if err := pod.apply(cmd, cfg.Logger); err != nil {
				return err
			}
			return a.serve(cmd.Context(), cfg, &entrance, &pod)
		},
	}
	flags := cmd.Flags()
	entrance.addFlags(flags)
	flags.StringVar(&cfg.DataDir, "data", "", "keep state in `DIR` (default $SANDLOT_DATA, or /var/lib/sandlot)")
	flags.StringVar(&cfg.GuestPath, "guest", "", "`PATH` of sandlot-guest (default beside sandlot)")
	flags.StringVar(&cfg.CRIUPath, "criu", cfg.CRIUPath, "`PATH` of CRIU, for memory snapshots and hibernation (default criu on PATH)")
	flags.StringSliceVar(&cfg.Runtimes, "runtimes", cfg.Runtimes, "offer these `NAMES` of native, gvisor and docker; the first is the default (default native,gvisor)")
	flags.StringVar(&cfg.RunscPath, "runsc", cfg.RunscPath, "`PATH` of gVisor's program (default runsc on PATH)")
	flags.Var(nonEmpty{&cfg.KeyFile}, "encryption-key-file", "encrypt sandboxes at rest, under the key in `FILE`")
	flags.IntVar(&cfg.PoolSize, "pool", node.DefaultPoolSize, "blank sandboxes to keep ready")
	flags.StringVar(&cfg.DefaultRegistry, "default-registry", cfg.DefaultRegistry, "registry `HOST` for image names without one")
	flags.BoolVar(&cfg.NoPull, "no-pull", cfg.NoPull, "never contact a registry")
	flags.BoolVar(&cfg.NoLazy, "no-lazy", cfg.NoLazy, "pull every layer whole")
	flags.BoolVar(&cfg.CopyUsr, "copy-usr", false, "build the image host on a copy of /usr, as a node in a container must")
	flags.StringVar(&cfg.LazyRepository, "lazy-repository", cfg.LazyRepository, "`REPOSITORY` that has the seekable form of ordinary layers, which image convert writes")
	flags.StringSliceVar(&cfg.Waivers, "waive", cfg.Waivers, "run without the protection `NAME` if the host lacks it (repeatable)")
	flags.StringArrayVar(&cfg.VolumeRoots, "volume-root", cfg.VolumeRoots, "let sandboxes mount what is beneath `DIR[:ro]` (repeatable; replaces $SANDLOT_VOLUME_ROOTS)")
	flags.StringSliceVar(&cfg.EgressOpen, "egress-open", cfg.EgressOpen, "let allow-lists name the internal `DESTINATION`: a name, *.suffix, address or CIDR, with or without :port (repeatable)")
	flags.StringSliceVar(&cfg.BaseImages, "base-image", cfg.BaseImages, "in builds, take a base image from elsewhere: `FROM=TO`, each a name or a prefix that ends in * (repeatable)")
	flags.StringVar(&cfg.EgressResolver, "egress-resolver", cfg.EgressResolver, "look sandboxes' names up at `ADDRESS` (default as the host does)")
	flags.BoolVar(&cfg.Monitor, "monitor", cfg.Monitor || os.Getenv("SANDLOT_MONITOR") == "", "watch sandboxes' processes with eBPF")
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
	host, err := openWhenFree(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Close(stopGrace)) }()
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
	host.Serve(linked, host.Service().Join(identity, opts.Sources))
	host.Serve(entrance.secure(public), entrance.frontEnds(host.Service(), opts, cmp.Or(cfg.GuestPath, node.DefaultGuestPath()), cfg.DataDir))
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
