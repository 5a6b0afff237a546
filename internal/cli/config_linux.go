package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/cli/configfile"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

const (
	configVariable = "SANDLOT_CONFIG"
	systemConfig   = "/etc/sandlot/config.yaml"

	nodeSection    = "node"
	gatewaySection = "gateway"
)

// settingVariables names, by flag, the variables that count for more than the file.
var settingVariables = map[string]string{
	"api-key-file":        "SANDLOT_API_KEY",
	"base-image":          "SANDLOT_BASE_IMAGES",
	"criu":                "SANDLOT_CRIU",
	"data":                "SANDLOT_DATA",
	"default-registry":    "SANDLOT_DEFAULT_REGISTRY",
	"egress-open":         "SANDLOT_EGRESS_OPEN",
	"egress-resolver":     "SANDLOT_EGRESS_RESOLVER",
	"encryption-key-file": "SANDLOT_ENCRYPTION_KEY_FILE",
	"image-policy":        "SANDLOT_IMAGE_POLICY",
	"lazy-repository":     "SANDLOT_LAZY_REPOSITORY",
	"monitor":             "SANDLOT_MONITOR",
	"no-lazy":             "SANDLOT_NO_LAZY",
	"no-pull":             "SANDLOT_NO_PULL",
	"peers":               "SANDLOT_PEERS",
	"runsc":               "SANDLOT_RUNSC",
	"runtimes":            "SANDLOT_RUNTIMES",
	"tier-repository":     "SANDLOT_TIER_REPOSITORY",
	"volume-root":         "SANDLOT_VOLUME_ROOTS",
	"waive":               "SANDLOT_WAIVE",
}

// overriding returns the variable that is set in a setting's place, or "".
func overriding(s configfile.Setting) string {
	if name := settingVariables[s.Key]; name != "" && os.Getenv(name) != "" {
		return name
	}
	return ""
}

// defaultConfig keeps other users from the system's file, whose directories are root's.
func defaultConfig() string {
	if !userns.Unprivileged() {
		return systemConfig
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return os.DevNull // there is no home
	}
	return filepath.Join(dir, "sandlot", "config.yaml")
}

// loadConfig reads the chosen file, or else the usual one, which may be missing.
func (a *app) loadConfig(chosen string) (*configfile.File, error) {
	chosen = cmp.Or(chosen, os.Getenv(configVariable))
	path, err := filepath.Abs(cmp.Or(chosen, defaultConfig()))
	if err != nil {
		return nil, err
	}
	text, err := configfile.Read(path)
	if chosen == "" && errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return &configfile.File{Path: path}, nil
	} else if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "read the config file: %w", err)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		a.spentConfig = path
	}
	return configfile.Parse(path, text, configfile.Sections{nodeSection: a.serveCommand().Flags(), gatewaySection: a.gatewayCommand().Flags()})
}

// configure sets those of the flags that neither the command line nor a variable has, and then calls use.
// If its error names such a flag, it also says where that was set.
func configure(file *configfile.File, section string, flags *pflag.FlagSet, use func() error) error {
	var taken []configfile.Setting
	for _, s := range file.Settings {
		if flag := flags.Lookup(s.Key); s.Section == section && flag != nil && !flag.Changed && overriding(s) == "" {
			if err := s.Set(flag); err != nil {
				return api.Errorf(api.CodeInvalidRequest, "%s: line %d: %s %w", file.Path, s.Line, s.Key, err)
			}
			taken = append(taken, s)
		}
	}
	err := use()
	if api.CodeOf(err) != api.CodeInvalidRequest {
		return err
	}
	for _, s := range taken {
		if regexp.MustCompile(`--` + regexp.QuoteMeta(s.Key) + `($|[^\w-])`).MatchString(err.Error()) {
			return api.Errorf(api.CodeInvalidRequest, "%s: line %d: %w", file.Path, s.Line, err)
		}
	}
	return err
}

// configured gives a command the flag --config, and its other flags their values in a section of that file.
func (a *app) configured(section string, cmd *cobra.Command) *cobra.Command {
	var path string
	addConfigFlag(cmd.Flags(), &path)
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := a.loadConfig(path)
		if err != nil {
			return err
		}
		return configure(file, section, cmd.Flags(), func() error { return run(cmd, args) })
	}
	return cmd
}

func addConfigFlag(flags *pflag.FlagSet, path *string) {
	flags.Var(nonEmpty{path}, "config", "take settings from `FILE` (default $"+configVariable+", or "+systemConfig+" for root and ~/.config/sandlot/config.yaml for others)")
}

// hostCommands are those that work on this machine's node or gateway, and so read the config file.
func (a *app) hostCommands() []*cobra.Command {
	return []*cobra.Command{
		a.configured(nodeSection, a.serveCommand()), a.configured(gatewaySection, a.gatewayCommand()),
		a.configured(nodeSection, a.doctorCommand()), a.configCommand(), a.holdCommand(), a.unshareCommand(),
	}
}

func (a *app) configCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "config [flags]",
		Short: "Check the config file, and list its settings",
		Long: `Check the config file, and list its settings.

The file is YAML. Beneath node: it has flags of serve, and beneath gateway: flags
of gateway, without their dashes. A flag or a variable counts for more than the file.`,
		Example: "  sudo sandlot config\n  sandlot config --config new.yaml",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			file, err := a.loadConfig(path)
			if err != nil {
				return err
			}
			if err := errors.Join(checkSection(file, nodeSection), checkSection(file, gatewaySection), checkGatewayNodes(file)); err != nil {
				return err
			}
			return a.reportConfig(file)
		},
	}
	addConfigFlag(cmd.Flags(), &path)
	return cmd
}

// checkSection finds what a server would refuse before it opens anything.
func checkSection(file *configfile.File, section string) error {
	var cfg node.Config
	var entrance door
	var tuning serveOptions
	var pod podOptions
	cmd := standInCommand(map[string]string{nodeSection: "serve", gatewaySection: "gateway"}[section])
	entrance.addFlags(cmd.Flags())
	pod.addFlags(cmd.Flags())
	addNodeFlags(cmd.Flags(), &cfg)
	tuning.addFlags(cmd.Flags(), &cfg)
	cmd.Flags().IntVar(&cfg.PoolSize, "pool", 0, "")
	return configure(file, section, cmd.Flags(), func() error {
		_, errSources := entrance.options()
		_, errKey := entrance.keyFromFile()
		log := slog.New(slog.DiscardHandler)
		return cmp.Or(tuning.apply(cmd, &cfg, false), cfg.CheckNames(), entrance.checkAddress(), pod.checkAddress(cmd), errSources, errKey, entrance.loadCertificate(log), entrance.telemetry.open(section, log))
	})
}

func checkGatewayNodes(file *configfile.File) error {
	var o gatewayOptions
	cmd := standInCommand("gateway")
	o.kube.addFlags(cmd.Flags())
	cmd.Flags().StringSliceVar(&o.nodes, "nodes", nil, "")
	return configure(file, gatewaySection, cmd.Flags(), func() error { return o.kube.checkGiven(cmd, o.nodes) })
}

// standInCommand holds some of a server's flags, and gives errors its name.
func standInCommand(name string) *cobra.Command {
	cmd := &cobra.Command{Use: name}
	(&cobra.Command{Use: "sandlot"}).AddCommand(cmd)
	return cmd
}

func (a *app) reportConfig(file *configfile.File) error {
	type entry struct {
		configfile.Setting
		OverriddenBy string `json:"overridden_by,omitempty"`
	}
	entries, rows := []entry{}, [][]string{{file.Path + " has no settings"}}
	if len(file.Settings) > 0 {
		rows = [][]string{{"# " + file.Path}, {"LINE", "SETTING", "VALUE"}}
	} else if _, err := os.Stat(file.Path); errors.Is(err, fs.ErrNotExist) {
		rows = [][]string{{file.Path + " does not exist, so there are no settings"}}
	}
	for _, s := range file.Settings {
		e, value := entry{s, overriding(s)}, strings.Join(s.Values, ", ")
		if e.OverriddenBy != "" {
			value += " (overridden by " + e.OverriddenBy + ")"
		}
		entries, rows = append(entries, e), append(rows, []string{strconv.Itoa(s.Line), s.Section + "." + s.Key, value})
	}
	return a.report(map[string]any{"path": file.Path, "settings": entries}, rows...)
}
