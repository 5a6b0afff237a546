package cli

import (
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

// seconds is a flag that takes 90 or 1m30s.
type seconds float64

func (s seconds) duration() time.Duration { return duration.FromSeconds(float64(s)) }

func (s *seconds) Type() string { return "duration" }

func (s *seconds) String() string { return strconv.FormatFloat(float64(*s), 'f', -1, 64) }

func (s *seconds) Set(text string) error {
	value, err := strconv.ParseFloat(text, 64)
	if duration, durationErr := time.ParseDuration(text); durationErr == nil {
		value, err = duration.Seconds(), nil
	}
	if err != nil || value < 0 || math.IsNaN(value) || math.IsInf(value, 0) {
		return errors.New("want a duration such as 90, 90s, 15m or 2h")
	}
	*s = seconds(value)
	return nil
}

// span is seconds for a time.Duration.
type span time.Duration

func (s *span) Type() string { return "duration" }

func (s *span) String() string { return new(seconds(time.Duration(*s).Seconds())).String() }

func (s *span) Set(text string) error {
	var value seconds
	err := value.Set(text)
	*s = span(value.duration())
	return err
}

// logLevel is a flag that takes a level in either case, and warning for warn.
type logLevel struct{ into *slog.Level }

func (l logLevel) Type() string { return "level" }

func (l logLevel) String() string { return levelName(l.into.String()) }

func (l logLevel) Set(text string) error {
	if l.into.UnmarshalText([]byte(levelName(text))) != nil {
		return errors.New("want debug, info, warn or error")
	}
	return nil
}

// levelName returns a level as the API spells it.
func levelName(text string) string {
	if text = strings.ToLower(text); text == "warning" {
		return string(api.LogWarn)
	}
	return text
}

// pairs is a repeatable KEY=VALUE flag. Commas are part of the value.
type pairs struct {
	into *map[string]string
	// inherits lets a bare KEY take its value from our environment.
	inherits bool
}

func (p pairs) Type() string { return "KEY=VALUE" }

func (p pairs) String() string { return "" }

func (p pairs) Set(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found && p.inherits {
		if value, found = os.LookupEnv(key); !found {
			return errors.New("want KEY=VALUE, or the name of a variable that is set")
		}
	}
	if !found || key == "" {
		return errors.New("want KEY=VALUE")
	}
	if *p.into == nil {
		*p.into = map[string]string{}
	}
	(*p.into)[key] = value
	return nil
}

// nonEmpty is a flag for which an unset shell variable must not pass.
type nonEmpty struct{ into *string }

func (n nonEmpty) Type() string { return "string" }

func (n nonEmpty) String() string { return *n.into }

func (n nonEmpty) Set(text string) error {
	if *n.into = text; text == "" {
		return errors.New("it is empty")
	}
	return nil
}

// volumeList is a repeatable HOST:PATH[:ro] flag.
type volumeList []api.Volume

func (v *volumeList) Type() string { return "HOST:PATH[:ro]" }

func (v *volumeList) String() string { return "" }

func (v *volumeList) Set(text string) error {
	host, rest, _ := strings.Cut(text, ":")
	path, mode, hasMode := strings.Cut(rest, ":")
	if host == "" || path == "" || hasMode && mode != "ro" && mode != "rw" {
		return errors.New("want HOST:PATH or HOST:PATH:ro")
	}
	host, err := filepath.Abs(host)
	if err == nil {
		*v = append(*v, api.Volume{HostPath: host, Path: path, ReadOnly: mode == "ro"})
	}
	return err
}

func addProcessFlags(flags *pflag.FlagSet, env *map[string]string, user, cwd *string) {
	flags.VarP(pairs{into: env, inherits: true}, "env", "e", "set a variable; a bare KEY passes yours on (repeatable)")
	flags.StringVarP(user, "user", "u", "", "run as `USER`: name, uid, name:group or uid:gid")
	flags.StringVarP(cwd, "cwd", "w", "", "work in `DIR`")
}

const actionUsage = "`ACTION`: destroy (default), pause or hibernate"

func addSecretFlag(flags *pflag.FlagSet, into *map[string]string) {
	flags.Var(pairs{into: into, inherits: true}, "secret", "pass on your variable `KEY`, which the node never stores (repeatable)")
}

// addCreateFlags leaves the defaults to the server.
func addCreateFlags(flags *pflag.FlagSet, req *api.CreateRequest) {
	withDefault := func(usage string, value int) string { return usage + " (default " + strconv.Itoa(value) + ")" }
	flags.StringVar(&req.Image, "image", "", "start from the image `NAME`, pulled if missing (default "+api.HostImage+")")
	flags.Var(nonEmpty{&req.Snapshot}, "snapshot", "start from `SNAPSHOT` instead of an image")
	flags.BoolVar(&req.FilesOnly, "files-only", false, filesOnlyUsage)
	flags.StringVar(&req.Runtime, "runtime", "", "isolate with the runtime `NAME`: native, gvisor or docker (default the node's first)")
	flags.Float64Var(&req.CPUs, "cpus", 0, withDefault("CPU limit in cores", api.DefaultCPUs))
	flags.Int64Var(&req.MemoryMB, "memory-mb", 0, withDefault("memory limit in MiB", api.DefaultMemoryMB))
	flags.Int64Var(&req.DiskMB, "disk-mb", 0, withDefault("disk limit in MiB", api.DefaultDiskMB))
	flags.Int64Var(&req.ShmMB, "shm-mb", 0, "size of /dev/shm in MiB (default half the memory)")
	flags.Int64Var(&req.PIDs, "pids", 0, withDefault("limit on processes and threads", api.DefaultPIDs))
	flags.Var((*seconds)(&req.TTLSeconds), "ttl", "destroy the sandbox after this long (default 1h)")
	flags.VarP(pairs{into: &req.Labels}, "label", "l", "tag the sandbox (repeatable)")
	addProcessFlags(flags, &req.Env, &req.User, &req.Cwd)
	addSecretFlag(flags, &req.Secrets)
	flags.BoolVar(&req.Encrypted, "encrypted", false, "fail unless the node encrypts sandboxes at rest")
	flags.VarP((*volumeList)(&req.Volumes), "volume", "v", "mount a file or directory from beneath one of the node's volume roots (repeatable)")
	flags.BoolVar(&req.WithCLI, "with-cli", false, "mount the node's sandlot program at "+api.CLIPath)

	flags.StringVar(&req.Job, "job", "", "join the job `NAME` (default $"+jobVariable+")")
	req.Job = os.Getenv(jobVariable)
	flags.Var((*seconds)(&req.IdleTimeoutSeconds), "idle-timeout", "do --on-idle after this long unused (default never)")
	flags.StringVar((*string)(&req.OnIdle), "on-idle", "", actionUsage)
	flags.StringVar((*string)(&req.OnTTL), "on-ttl", "", actionUsage)
	flags.IntVar(&req.Priority, "priority", 0, "from -100 to 100; higher leaves the queue first (default the job's)")
	flags.Var((*seconds)(&req.DeadlineSeconds), "deadline", "fail a create that takes longer (default the node's, 30s)")
	flags.StringVar((*string)(&req.Class), "class", "", "`CLASS`: latency_sensitive (default), or best_effort, which yields to it")
	flags.BoolVar(&req.AllowBestEffort, "allow-best-effort", false, "on a busy node, take a best_effort sandbox instead of waiting")
	flags.Var(pairs{into: &req.NodeLabels}, "node-label", "use only a node with this label (repeatable)")
	flags.StringVar(&req.CPUSet, "cpuset", "", "pin to the host's `CPUS`, such as 0-3,8")

	addSecurityFlags(flags, req)
	addLayerFlags(flags, req)

	req.Snapshots = new(api.SnapshotSchedule)
	flags.Var((*seconds)(&req.Snapshots.IntervalSeconds), "snapshot-every", "save the sandbox this often")
	flags.IntVar(&req.Snapshots.Keep, "snapshot-keep", 0, "how many of those snapshots stay (default 3)")
	flags.BoolVar(&req.Snapshots.Memory, "snapshot-memory", false, "save the processes in them too")

	req.IO = new(api.IOLimits)
	flags.Float64Var(&req.IO.ReadMBps, "io-read-mbps", 0, "limit on MiB read from disk a second")
	flags.Float64Var(&req.IO.WriteMBps, "io-write-mbps", 0, "limit on MiB written to disk a second")
	flags.Int64Var(&req.IO.ReadIOPS, "io-read-iops", 0, "limit on disk reads a second")
	flags.Int64Var(&req.IO.WriteIOPS, "io-write-iops", 0, "limit on disk writes a second")
	flags.StringVar(&req.IO.Priority, "io-priority", "", "disk `PRIORITY`: high, normal, low or idle")
}

// withoutUnset drops what addCreateFlags made room for, if no flag filled it.
func withoutUnset(req api.CreateRequest) api.CreateRequest {
	if req.IO != nil && *req.IO == (api.IOLimits{}) {
		req.IO = nil
	}
	if req.Network != nil && len(req.Network.Allow)+len(req.Network.Except) == 0 && req.Network.MBps == 0 {
		req.Network = nil
	}
	if req.Snapshots != nil && *req.Snapshots == (api.SnapshotSchedule{}) {
		req.Snapshots = nil
	}
	return req
}
