package task

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	defaultTimeoutSeconds = 600 // of a build, and of a verifier
	defaultMemoryMB       = 2048
	leastSeconds          = 0.001
	maxTimeoutSeconds     = 7 * 24 * 3600
	maxWarnings           = 50
)

// ParseSpec reads a task.toml. Public is the allow-list that stands for the public network.
func ParseSpec(data []byte, public []string) (*Spec, error) {
	top, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	if top.ignore("schema_version", "version", "source", "multi_step_reward_strategy"); len(top.list("steps")) > 0 {
		return nil, unsupported("multi-step tasks, and task.toml has [[steps]]")
	}
	about, agent, verifier := top.table("task"), top.table("agent"), top.table("verifier")
	about.ignore("version", "description", "authors", "keywords")
	s := &Spec{Name: about.text("name"), Metadata: top.freeForm("metadata"), SolutionEnv: top.table("solution").env("env")}
	s.Environment = s.readEnvironment(top.table("environment"), public)
	s.Agent = Phase{
		TimeoutSeconds: agent.number("timeout_sec", 0, leastSeconds, maxTimeoutSeconds), User: agent.user("user"),
		Allow: readNetwork(agent, s.Environment.Allow, public),
	}
	mode, baseline := verifier.choice("environment_mode", "shared", "separate"), s.Environment.Allow
	switch own := verifier.has("environment"); {
	case own && mode == "shared":
		top.fail(invalid(`task.toml: verifier.environment needs environment_mode = "separate"`))
	case own:
		s.Separate = new(s.readEnvironment(verifier.table("environment"), public))
		baseline = s.Separate.Allow
	case mode == "separate":
		s.Separate = new(s.Environment)
	}
	s.Verifier = Phase{
		TimeoutSeconds: verifier.number("timeout_sec", defaultTimeoutSeconds, leastSeconds, maxTimeoutSeconds), User: verifier.user("user"),
		Env: verifier.env("env"), Allow: readNetwork(verifier, baseline, public),
	}
	s.readArtifacts(top)
	s.readOwnSettings(top.table("sandlot"))
	for _, t := range top.file.tables {
		s.Warnings = append(s.Warnings, t.unknown()...)
	}
	if s.Warnings = s.Warnings[:min(len(s.Warnings), maxWarnings)]; top.file.err != nil {
		return nil, top.file.err
	}
	return s, nil
}

func (s *Spec) readEnvironment(t *table, public []string) Environment {
	if t.choice("os", "linux", "windows") == "windows" {
		t.fail(unsupported("Windows tasks, and " + t.name + "os is windows"))
	}
	if types := t.list("gpu_types"); t.whole("gpus", 0, 0, math.MaxInt32) > 0 || len(types) > 0 && !t.has("gpus") {
		t.fail(unsupported("tasks with GPUs, which " + t.name + "gpus or gpu_types asks for"))
	}
	if len(t.list("mcp_servers")) > 0 {
		s.Warnings = append(s.Warnings, "task.toml: "+t.name+"mcp_servers is not passed to any agent")
	}
	baseline := public
	if t.has("allow_internet") && !t.flag("allow_internet") {
		baseline = nil
	}
	e := Environment{
		Image: t.text("docker_image"), BuildTimeoutSeconds: t.number("build_timeout_sec", defaultTimeoutSeconds, leastSeconds, maxTimeoutSeconds),
		CPUs: t.number("cpus", 0, api.MinCPUs, 1<<16), Workdir: t.text("workdir"), Env: t.env("env"), Allow: readNetwork(t, baseline, public),
		MemoryMB: cmp.Or(readSize(t, "memory", api.MinMemoryMB, api.MaxMemoryMB), defaultMemoryMB), DiskMB: readSize(t, "storage", api.MinDiskMB, api.MaxDiskMB),
	}
	if e.Workdir != "" && !path.IsAbs(e.Workdir) {
		t.wrong("workdir", "an absolute path")
	}
	if t.has("healthcheck") {
		h := t.table("healthcheck")
		e.Healthcheck = &Healthcheck{
			Command: h.text("command"), Retries: int(h.whole("retries", 3, 0, 1<<20)),
			IntervalSeconds: h.number("interval_sec", 5, 0, maxTimeoutSeconds), TimeoutSeconds: h.number("timeout_sec", 30, leastSeconds, maxTimeoutSeconds),
			StartPeriodSeconds: h.number("start_period_sec", 0, 0, maxTimeoutSeconds), StartIntervalSeconds: h.number("start_interval_sec", 5, 0, maxTimeoutSeconds),
		}
		if strings.TrimSpace(e.Healthcheck.Command) == "" {
			t.fail(invalid("task.toml: %scommand is missing", h.name))
		}
	}
	return e
}

var sizeText = pattern.Lazy(`(?i)^\s*([\d.]+)\s*([KMG])i?B?\s*$`)

// readSize returns MiB, or 0 if the table has neither the key nor its older form.
func readSize(t *table, name string, least, most int64) int64 {
	size := t.whole(name+"_mb", 0, least, most)
	if !t.has(name) {
		return size
	}
	text, _ := t.values[name].(string)
	var older float64
	if match := sizeText().FindStringSubmatch(text); match != nil {
		older, _ = parseDecimal(match[1])
		older = math.Trunc(older * map[string]float64{"K": 1.0 / 1024, "M": 1, "G": 1024}[strings.ToUpper(match[2])])
	}
	if older < float64(least) || older > float64(most) {
		t.wrong(name, `a size such as "512M" or "2G"`)
	} else if size != 0 && size != int64(older) {
		t.fail(invalid("task.toml: %s%s is %s, but %[2]s_mb is %[4]d: keep one", t.name, name, text, size))
	}
	return int64(older)
}

func readNetwork(t *table, baseline, public []string) []string {
	mode, hosts := t.choice("network_mode", "public", "no-network", "allowlist"), t.texts("allowed_hosts")
	if len(hosts) > 0 && mode != "allowlist" {
		t.fail(invalid(`task.toml: %sallowed_hosts needs network_mode = "allowlist" beside it`, t.name))
	}
	switch mode {
	case "":
		return baseline
	case "public":
		return public
	}
	return hosts
}

func (s *Spec) readArtifacts(top *table) {
	for _, item := range top.list("artifacts") {
		values, isTable := item.(map[string]any)
		if !isTable {
			values = map[string]any{"source": item}
		}
		t := top.child("artifacts", values)
		a := api.Artifact{Source: t.text("source"), Destination: t.text("destination"), Exclude: t.texts("exclude")}
		if service := t.text("service"); service != "" && service != "main" {
			t.fail(unsupported("Compose services, and an artifact is from " + service))
		}
		if a.Source = path.Clean(a.Source); !path.IsAbs(a.Source) || a.Source == "/" {
			t.wrong("source", "an absolute path other than /")
		}
		if a.Destination = path.Clean(cmp.Or(a.Destination, "."+a.Source)); path.IsAbs(a.Destination) || strings.HasPrefix(a.Destination+"/", "../") {
			t.wrong("destination", "a relative path without ..")
		}
		if slices.ContainsFunc(a.Exclude, func(pattern string) bool { _, err := path.Match(pattern, ""); return err != nil }) {
			t.wrong("exclude", "a list of patterns such as *.tmp")
		}
		s.Artifacts = append(s.Artifacts, a)
	}
}

// readOwnSettings refuses what it does not know, as a slip here would weaken the grading.
func (s *Spec) readOwnSettings(t *table) {
	patterns := func(key string) []string {
		list := t.texts(key)
		for _, pattern := range list {
			if matcher, err := patternmatcher.New([]string{pattern}); err != nil || matcher.Exclusions() {
				t.wrong(key, "a list of paths or patterns such as /app/tests or **/*.cfg")
			}
		}
		return list
	}
	s.Protected, s.Unprotected, s.KeepGitHistory = patterns("protected"), patterns("unprotected"), t.flag("keep_git_history")
	bounds := t.list("reward_range")
	for _, bound := range bounds {
		if number, ok := asNumber(bound); ok {
			s.RewardRange = append(s.RewardRange, number)
		}
	}
	if t.has("reward_range") && (len(bounds) != 2 || len(s.RewardRange) != 2 || s.RewardRange[0] >= s.RewardRange[1]) {
		t.wrong("reward_range", "the least and the greatest reward, such as [0, 1]")
	}
	for _, text := range t.unknown() {
		t.fail(invalid("%s", text))
	}
}
