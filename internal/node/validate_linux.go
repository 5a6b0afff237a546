package node

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
)

func validateCreate(req api.CreateRequest) error {
	if req.Runtime != "" && !slices.Contains(knownRuntimes, req.Runtime) {
		return invalid("runtime must be native, gvisor or docker, not %.64q", req.Runtime)
	}
	if req.Class != "" && req.Class != api.ClassLatencySensitive && req.Class != api.ClassBestEffort {
		return invalid("class must be %s or %s, not %.64q", api.ClassLatencySensitive, api.ClassBestEffort, req.Class)
	}
	switch {
	case req.Image != "" && req.Snapshot != "":
		return invalid("give at most one of image and snapshot: a snapshot has its image")
	case req.FilesOnly && req.Snapshot == "":
		return invalid("files_only needs a snapshot")
	case unlessDestroy(req.OnIdle) != "" && req.IdleTimeoutSeconds == 0:
		return invalid("on_idle needs idle_timeout_seconds")
	}
	memory := cmp.Or(req.MemoryMB, api.DefaultMemoryMB)
	if req.MemoryMB == 0 && req.Snapshot != "" {
		memory = api.MaxMemoryMB // it is checked again with the snapshot's
	}
	if req.CPUSet != "" {
		if _, err := native.ParseCPUSet(req.CPUSet); err != nil {
			return err
		}
	}
	return firstError(
		checkRange("cpus", req.CPUs, api.MinCPUs, float64(native.HostCPUs())),
		checkRange("memory_mb", req.MemoryMB, api.MinMemoryMB, api.MaxMemoryMB),
		checkRange("disk_mb", req.DiskMB, api.MinDiskMB, api.MaxDiskMB),
		checkRange("shm_mb", req.ShmMB, 1, memory),
		checkRange("pids", req.PIDs, 1, api.MaxPIDs),
		checkSeconds("ttl_seconds", req.TTLSeconds),
		checkSettings(req.Env, req.User, req.Cwd),
		checkLabels(req.Labels),
		checkLabels(req.NodeLabels),
		checkOptionalName("job", req.Job),
		checkSeconds("idle_timeout_seconds", req.IdleTimeoutSeconds),
		checkSeconds("deadline_seconds", req.DeadlineSeconds),
		checkPriority(req.Priority),
		checkIO(req.IO),
		checkVolumes(req.Volumes, req.WithCLI),
		checkOptionalName("snapshot", req.Snapshot),
		checkAction("on_idle", req.OnIdle),
		checkAction("on_ttl", req.OnTTL),
		checkSchedule(req.Snapshots),
		checkSecrets(req.Secrets),
		checkNetwork(req.Network),
		checkProfile(req),
		checkLayers(req.Layers),
	)
}

func checkAction(field string, action api.Action) error {
	if !slices.Contains([]api.Action{"", api.ActionDestroy, api.ActionPause, api.ActionHibernate}, action) {
		return invalid("%s must be destroy, pause or hibernate, not %.64q", field, action)
	}
	return nil
}

func checkVolumes(volumes []api.Volume, withCLI bool) error {
	if len(volumes) > api.MaxVolumes {
		return api.Errorf(api.CodeTooLarge, "volumes has %d entries; the limit is %d", len(volumes), api.MaxVolumes)
	}
	var taken []string
	for _, v := range volumes {
		if err := firstError(checkVolumeSource(v), checkAbsolute("a volume's path", v.Path)); err != nil {
			return err
		}
		target := path.Clean(v.Path)
		switch top, _, _ := strings.Cut(target[1:], "/"); {
		case top == "" || top == "proc" || top == "sys" || top == "dev":
			return invalid("a volume's path cannot be / or under /proc, /sys or /dev, as %.64q is", v.Path)
		case withCLI && "/"+top == path.Dir(api.CLIPath):
			return invalid("a volume's path cannot be under /%s, which with_cli takes", top)
		case slices.Contains(taken, target):
			return invalid("two volumes have the path %.64q", target)
		}
		taken = append(taken, target)
	}
	return nil
}

func checkAbsolute(field, text string) error {
	if !path.IsAbs(text) {
		return invalid("%s must be absolute, not %.64q", field, text)
	}
	return checkText(field, text, api.MaxPathBytes)
}

func checkPriority(priority int) error {
	return checkRange("priority", priority, -api.MaxPriority, api.MaxPriority)
}

func checkIO(io *api.IOLimits) error {
	const leastMBps, mostMBps, leastIOPS, mostIOPS = 0.1, 1 << 20, 2, 1 << 30
	if io == nil {
		return nil
	}
	if !slices.Contains([]string{"", "high", "normal", "low", "idle"}, io.Priority) {
		return invalid("io.priority must be high, normal, low or idle, not %.64q", io.Priority)
	}
	return firstError(
		checkRange("io.read_mbps", io.ReadMBps, leastMBps, mostMBps), checkRange("io.write_mbps", io.WriteMBps, leastMBps, mostMBps),
		checkRange("io.read_iops", io.ReadIOPS, leastIOPS, mostIOPS), checkRange("io.write_iops", io.WriteIOPS, leastIOPS, mostIOPS),
	)
}

func validateProcess(req api.ProcessRequest) error {
	if req.Terminal != nil {
		if err := checkTerminal(*req.Terminal); err != nil {
			return err
		}
	}
	return validateExec(&api.ExecRequest{
		Command: req.Command, Argv: req.Argv, Env: req.Env, Cwd: req.Cwd, User: req.User, TimeoutSeconds: req.TimeoutSeconds, ExecID: req.ExecID,
	})
}

func checkTerminal(size api.TerminalSize) error {
	return firstError(checkCount("rows", size.Rows, math.MaxUint16), checkCount("columns", size.Columns, math.MaxUint16))
}

func validateRun(req *api.RunRequest) error {
	if max(len(req.Files), len(req.Collect)) > api.MaxRunFiles {
		return api.Errorf(api.CodeTooLarge, "a run may write, and collect, up to %d files", api.MaxRunFiles)
	}
	if req.Exec.KeepStdinOpen {
		return invalid("a run cannot keep stdin open")
	}
	errs := []error{validateCreate(req.Sandbox), validateExec(&req.Exec)}
	for _, file := range req.Files {
		errs = append(errs, checkPath(file.Path))
	}
	for _, path := range req.Collect {
		errs = append(errs, checkPath(path))
	}
	return firstError(errs...)
}

func validateExec(req *api.ExecRequest) error {
	switch {
	case (req.Command == "") == (len(req.Argv) == 0):
		return invalid("give exactly one of command and argv")
	case len(req.Argv) > 0 && req.Argv[0] == "":
		return invalid("argv starts with an empty program name")
	case req.Shell != "" && (len(req.Argv) > 0 || req.KeepStdinOpen):
		return invalid("a persistent shell takes neither argv nor keep_stdin_open")
	case len(req.Stdin) > api.MaxStdinBytes:
		return tooLarge("stdin", len(req.Stdin), api.MaxStdinBytes)
	case req.Encoding != "" && req.Encoding != api.EncodingText && req.Encoding != api.EncodingBase64:
		return invalid("encoding must be text or base64, not %.64q", req.Encoding)
	}
	return firstError(
		checkOptionalName("exec_id", req.ExecID),
		checkOptionalName("shell", req.Shell),
		checkText("command", req.Command, api.MaxCommandBytes),
		checkArguments("argv", req.Argv),
		checkSettings(req.Env, req.User, req.Cwd),
		checkSeconds("timeout_seconds", req.TimeoutSeconds),
		checkRange("max_output_bytes", req.MaxOutputBytes, 1, api.MaxOutputBytes),
	)
}

func checkSettings(env map[string]string, user, cwd string) error {
	for name := range env {
		if name == "" || strings.Contains(name, "=") {
			return invalid("env has the name %.64q: a name is not empty and holds no =", name)
		}
	}
	return firstError(checkArguments("env", envList(env)), checkText("user", user, api.MaxNameBytes), checkText("cwd", cwd, api.MaxPathBytes))
}

func checkArguments(field string, arguments []string) error {
	total := 0
	for _, argument := range arguments {
		if err := checkText("an entry of "+field, argument, api.MaxArgBytes); err != nil {
			return err
		}
		total += len(argument) + 1
	}
	if total > api.MaxArgvBytes {
		return tooLarge(field, total, api.MaxArgvBytes)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > api.MaxLabels {
		return api.Errorf(api.CodeTooLarge, "labels has %d entries; the limit is %d", len(labels), api.MaxLabels)
	}
	for key, value := range labels {
		if key == "" || strings.Contains(key, "=") {
			return invalid("labels has the key %.64q: a key is not empty and holds no =", key)
		}
		if err := firstError(checkText("a key of labels", key, api.MaxLabelBytes), checkText("a value of labels", value, api.MaxLabelBytes)); err != nil {
			return err
		}
	}
	return nil
}

// checkName keeps to what is safe as one segment of a URL's path.
func checkName(field, name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:"
	if strings.Trim(name, ".") == "" || strings.Trim(name, allowed) != "" {
		return invalid("%s %.64q must be made of letters, digits and -_.:", field, name)
	}
	return checkText(field, name, api.MaxNameBytes)
}

func checkOptionalName(field, name string) error {
	if name == "" {
		return nil
	}
	return checkName(field, name)
}

func checkCount(field string, count, most int) error {
	if count < 1 || count > most {
		return invalid("%s must be from 1 to %d, not %d", field, most, count)
	}
	return nil
}

func checkPath(path string) error {
	if path == "" {
		return invalid("path is required")
	}
	return checkText("path", path, api.MaxPathBytes)
}

func checkText(field, text string, limit int) error {
	if len(text) > limit {
		return tooLarge(field, len(text), limit)
	}
	if strings.Contains(text, "\x00") {
		return invalid("%s holds a NUL byte, which the kernel cannot pass on", field)
	}
	return nil
}

// checkRange lets zero through, which stands for the default.
func checkRange[T int | int64 | float64](field string, value, least, most T) error {
	if value == 0 || (value >= least && value <= most) {
		return nil
	}
	return invalid("%s must be from %v to %v, not %v", field, least, most, value)
}

func checkSeconds(field string, value float64) error {
	if value >= 0 && value <= api.MaxTTLSeconds {
		return nil
	}
	return invalid("%s must be above 0 and at most %d, not %v", field, api.MaxTTLSeconds, value)
}

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, format, args...)
}

func tooLarge(field string, size, limit int) error {
	return api.Errorf(api.CodeTooLarge, "%s has %d bytes; the limit is %d", field, size, limit)
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
