package node

import (
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// Config configures a Node.
type Config struct {
	DataDir string
	// GuestPath is the guest program. The default is sandlot-guest beside this one.
	GuestPath string
	// CLIPath is the static sandlot program that with_cli mounts. The default is sandlot beside the guest.
	CLIPath string
	// CRIUPath is the program that dumps and restores processes. The default is criu on PATH.
	CRIUPath string
	// Runtimes are those that a create may name, the default first. None is DefaultRuntimes.
	Runtimes []string
	// RunscPath is gVisor's program, by default runsc on PATH. DockerHost is the engine, in DOCKER_HOST's form.
	RunscPath, DockerHost string
	// KeyFile, if given, has the key under which sandboxes' data is encrypted at rest.
	KeyFile string
	// VolumeRoots are the directories, each as DIR or DIR:ro, beneath which a sandbox may mount the host's files.
	VolumeRoots []string
	// EgressOpen names the internal destinations that allow-lists may have, and EgressResolver a DNS server in place of the host's.
	EgressOpen     []string
	EgressResolver string
	// BaseImages renames the images that Dockerfiles name, each as FROM=TO.
	BaseImages []string
	// Monitor watches sandboxes' processes, if eBPF is available.
	Monitor bool
	// RunDir holds what the nodes of one host share until it reboots. The default is SANDLOT_RUN_DIR, else /run/sandlot.
	RunDir string
	// PoolSize is how many blanks to keep ready.
	PoolSize         int
	ImageBudgetBytes int64
	DefaultRegistry  string
	NoPull           bool
	// CopyUsr builds the host image on a copy of /usr, for a node in a container.
	CopyUsr bool
	// NoLazy has every layer pulled whole. LazyRepository has the seekable form of ordinary layers.
	NoLazy         bool
	LazyRepository string
	// Peers are the nodes that are asked for blobs before a registry is.
	Peers []fetch.Peer
	// ImagePolicyFile, if given, says which images may run.
	ImagePolicyFile string
	// TierRepository, if given, takes the imports and the snapshots that exceed their budgets.
	TierRepository      string
	SnapshotBudgetBytes int64
	// Labels are what creates in a cluster may ask for.
	Labels map[string]string
	// Waivers name the protections to go without.
	Waivers []string
	Logger  *slog.Logger
	// LogBudgetBytes is the disk for the lines that Logs searches, which are of every level. ExportLog, unless nil, gets them too, and must not wait.
	LogBudgetBytes int64
	ExportLog      func(api.LogEntry)

	// MemoryBytes is the memory for sandboxes. The default is all of the host's, shared with whatever else runs there.
	MemoryBytes int64
	// Headroom is the part of that memory which admission keeps free for bursts.
	Headroom float64
	// Overcommit bounds the sum of the sandboxes' memory limits, as a multiple of capacity. Zero is no bound.
	Overcommit float64
	// MaxSandboxes is by default what the host's limits allow. MaxCommands bounds those running at once, if not zero.
	MaxSandboxes, MaxCommands int
	QueueWait, CreateDeadline time.Duration
	// HealthInterval is the time between the health checks that the node starts itself. Zero is none.
	HealthInterval time.Duration

	TrajectoryRetention   time.Duration
	TrajectoryBudgetBytes int64
}

// The usual settings. Zero stands for the last two.
const (
	DefaultPoolSize       = 16
	DefaultHeadroom       = 0.2
	DefaultQueueWait      = 20 * time.Second
	DefaultCreateDeadline = api.DefaultDeadlineSeconds * time.Second
)

const (
	maxPoolSize = native.MaxPoolSize
	maxHeadroom = 0.9
)

func (cfg *Config) complete() (err error) {
	if cfg.DataDir == "" {
		return api.Errorf(api.CodeInvalidRequest, "a node needs a data directory")
	}
	if cfg.PoolSize < 0 || cfg.PoolSize > maxPoolSize {
		return api.Errorf(api.CodeInvalidRequest, "the pool size must be from 0 to %d, not %d", maxPoolSize, cfg.PoolSize)
	}
	if !(cfg.Headroom >= 0 && cfg.Headroom <= maxHeadroom) {
		return invalid("the headroom must be from 0 to %v, not %v", maxHeadroom, cfg.Headroom)
	}
	if !(cfg.Overcommit >= 0) || min(cfg.MemoryBytes, cfg.TrajectoryBudgetBytes, int64(min(cfg.MaxSandboxes, cfg.MaxCommands)), int64(min(cfg.QueueWait, cfg.CreateDeadline, cfg.TrajectoryRetention))) < 0 {
		return invalid("a node's limits and waits cannot be negative")
	}
	setDefault(&cfg.QueueWait, DefaultQueueWait)
	setDefault(&cfg.CreateDeadline, DefaultCreateDeadline)
	if cfg.DataDir, err = filepath.Abs(cfg.DataDir); err != nil {
		return err
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	if cfg.RunDir == "" {
		if cfg.RunDir = os.Getenv("SANDLOT_RUN_DIR"); cfg.RunDir == "" && userns.Rootless() {
			cfg.RunDir = filepath.Join(cfg.DataDir, "run") // it has no ranges of IDs to share
		} else if cfg.RunDir == "" {
			cfg.RunDir = "/run/sandlot"
		}
	}
	setDefault(&cfg.GuestPath, DefaultGuestPath())
	setDefault(&cfg.CLIPath, filepath.Join(filepath.Dir(cfg.GuestPath), "sandlot"))
	return nil
}

// DefaultGuestPath is sandlot-guest beside this program.
func DefaultGuestPath() string {
	self, _ := os.Executable() // without /proc, opening the guest says what is missing
	return filepath.Join(filepath.Dir(self), "sandlot-guest")
}
