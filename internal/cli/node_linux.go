package cli

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/cli/configfile"
	"github.com/sandlot-rl/sandlot/internal/cli/local"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// nodeConfig returns the settings that the environment gives a node.
func nodeConfig() (cfg node.Config, err error) {
	cfg.Headroom = node.DefaultHeadroom
	cfg.DefaultRegistry = os.Getenv("SANDLOT_DEFAULT_REGISTRY")
	cfg.LazyRepository = os.Getenv("SANDLOT_LAZY_REPOSITORY")
	cfg.Waivers = strings.FieldsFunc(os.Getenv("SANDLOT_WAIVE"), isSeparator)
	cfg.CRIUPath, cfg.KeyFile = os.Getenv("SANDLOT_CRIU"), os.Getenv("SANDLOT_ENCRYPTION_KEY_FILE")
	cfg.Runtimes = strings.FieldsFunc(os.Getenv("SANDLOT_RUNTIMES"), isSeparator)
	cfg.RunscPath, cfg.DockerHost = os.Getenv("SANDLOT_RUNSC"), os.Getenv("DOCKER_HOST")
	cfg.BaseImages = strings.FieldsFunc(os.Getenv("SANDLOT_BASE_IMAGES"), isSeparator)
	cfg.ImagePolicyFile, cfg.TierRepository = os.Getenv("SANDLOT_IMAGE_POLICY"), os.Getenv("SANDLOT_TIER_REPOSITORY")
	cfg.CLIPath = "/proc/self/exe" // even if its file has been replaced
	for root := range strings.SplitSeq(os.Getenv("SANDLOT_VOLUME_ROOTS"), ",") {
		if root = strings.TrimSpace(root); root != "" {
			cfg.VolumeRoots = append(cfg.VolumeRoots, root)
		}
	}
	cfg.EgressOpen, cfg.EgressResolver = strings.FieldsFunc(os.Getenv("SANDLOT_EGRESS_OPEN"), isSeparator), os.Getenv("SANDLOT_EGRESS_RESOLVER")
	for name, setting := range map[string]*bool{"SANDLOT_NO_PULL": &cfg.NoPull, "SANDLOT_NO_LAZY": &cfg.NoLazy, "SANDLOT_MONITOR": &cfg.Monitor} {
		if text := os.Getenv(name); text != "" {
			if *setting, err = strconv.ParseBool(text); err != nil {
				return cfg, api.Errorf(api.CodeInvalidRequest, "%s must be 1 or 0, not %q", name, text)
			}
		}
	}
	return cfg, nil
}

func isSeparator(r rune) bool { return r == ',' || r == ' ' }

// dataDir returns the absolute path of chosen, or else of the default.
func dataDir(chosen string) (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	switch {
	case chosen != "":
		return filepath.Abs(chosen)
	case os.Getenv("SANDLOT_DATA") != "":
		return filepath.Abs(os.Getenv("SANDLOT_DATA"))
	case !userns.Unprivileged():
		return "/var/lib/sandlot", nil
	case filepath.IsAbs(state):
		return filepath.Join(state, "sandlot"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", api.Errorf(api.CodeInvalidRequest, "set SANDLOT_DATA: %w", err)
	}
	return filepath.Join(home, ".local", "state", "sandlot"), nil
}

// localNodeConfig returns the settings for a command with no server. It has serve's policy and budgets, as they may share a directory.
func localNodeConfig(file *configfile.File) (node.Config, error) {
	cfg, err := nodeConfig()
	if err != nil {
		return cfg, err
	}
	var tuning serveOptions
	serve := standInCommand("serve")
	addNodeFlags(serve.Flags(), &cfg)
	tuning.addFlags(serve.Flags(), &cfg)
	if err := configure(file, nodeSection, serve.Flags(), func() error { return tuning.applyLimits(serve, &cfg) }); err != nil {
		return cfg, err
	}
	cfg.DataDir, err = dataDir(cfg.DataDir)
	return cfg, err
}

func (a *app) localConfig() (node.Config, error) {
	file, err := a.loadConfig("")
	if err != nil {
		return node.Config{}, err
	}
	return localNodeConfig(file)
}

// attachLocally reaches the data directory's node only if one is running.
func (a *app) attachLocally(ctx context.Context) (*client.Client, error) {
	cfg, err := a.localConfig()
	if err != nil {
		return nil, err
	}
	conn, err := local.Attach(ctx, cfg.DataDir)
	if err != nil {
		return nil, err
	}
	a.disconnect = func(ctx context.Context) error { return conn.Close(ctx, leavePipeline) }
	return conn.Client, nil
}

func (a *app) connectLocally(ctx context.Context) (*client.Client, error) {
	cfg, err := a.localConfig()
	if err != nil {
		return nil, err
	}
	cfg.Logger = newLogger(slog.LevelError, a.json)
	var conn *local.Connection
	if needsNamespace(cfg) {
		conn, err = local.ConnectThrough(ctx, cfg.DataDir, func() (func(), error) { return a.startHolder(ctx, cfg) })
	} else {
		conn, err = local.Connect(ctx, cfg)
	}
	if err != nil {
		return nil, err
	}
	a.disconnect = func(ctx context.Context) error { return conn.Close(ctx, leavePipeline) }
	return conn.Client, nil
}

func newLogger(level slog.Level, asJSON bool) *slog.Logger {
	opts := &slog.HandlerOptions{Level: level}
	if asJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, opts))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, opts))
}

// leavePipeline lets go of our standard streams before we linger. A command that we wait for may
// be at the other end of one, waiting for it to close.
func leavePipeline() {
	streams := []int{unix.Stdin, unix.Stdout}
	if isTerminal(os.Stderr) {
		warn("done; staying until the other commands on this data directory end")
	} else {
		streams = append(streams, unix.Stderr)
	}
	closeStreams(streams...)
}

func closeStreams(streams ...int) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		warn("%v", err)
		return
	}
	defer null.Close()
	for _, fd := range streams {
		if err := unix.Dup3(int(null.Fd()), fd, 0); err != nil {
			warn("close a standard stream: %v", err)
		}
	}
}
