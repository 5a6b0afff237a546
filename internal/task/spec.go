// Package task reads and keeps tasks in Harbor's directory format, and reads their verdicts.
package task

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// Where a sandbox has a task's files.
const (
	TestsDir     = "/tests"
	TestScript   = TestsDir + "/test.sh"
	SolutionDir  = "/solution"
	LogsDir      = "/logs"
	VerdictDir   = LogsDir + "/verifier"
	ArtifactsDir = LogsDir + "/artifacts"
)

// Spec is a task.toml with its defaults filled in.
type Spec struct {
	Name        string         `json:"name,omitempty"`
	Metadata    map[string]any `json:"metadata,omitempty"`
	Environment Environment    `json:"environment"`
	Agent       Phase          `json:"agent"`
	Verifier    Phase          `json:"verifier"`
	// Separate is where the verifier runs, unless that is a fork of the agent's sandbox.
	Separate    *Environment   `json:"separate,omitempty"`
	SolutionEnv Env            `json:"solution_env,omitempty"`
	Artifacts   []api.Artifact `json:"artifacts,omitempty"`

	Protected      []string  `json:"protected,omitempty"`
	Unprotected    []string  `json:"unprotected,omitempty"`
	RewardRange    []float64 `json:"reward_range,omitempty"`
	KeepGitHistory bool      `json:"keep_git_history,omitempty"`

	Warnings []string `json:"warnings,omitempty"`
}

// Environment is a sandbox's image and settings.
type Environment struct {
	// Image is "" if it is built from the part that Context names.
	Image               string       `json:"image,omitempty"`
	Context             Part         `json:"context,omitempty"`
	BuildTimeoutSeconds float64      `json:"build_timeout_seconds"`
	CPUs                float64      `json:"cpus,omitempty"`
	MemoryMB            int64        `json:"memory_mb"`
	DiskMB              int64        `json:"disk_mb,omitempty"`
	Workdir             string       `json:"workdir,omitempty"`
	Env                 Env          `json:"env,omitempty"`
	Allow               []string     `json:"allow,omitempty"`
	Healthcheck         *Healthcheck `json:"healthcheck,omitempty"`
}

// Phase is the agent's turn, or the verifier's.
type Phase struct {
	TimeoutSeconds float64  `json:"timeout_seconds,omitempty"`
	User           string   `json:"user,omitempty"`
	Env            Env      `json:"env,omitempty"`
	Allow          []string `json:"allow,omitempty"`
}

// Healthcheck is a command that succeeds once an environment is ready.
type Healthcheck struct {
	Command              string  `json:"command"`
	IntervalSeconds      float64 `json:"interval_seconds"`
	TimeoutSeconds       float64 `json:"timeout_seconds"`
	StartPeriodSeconds   float64 `json:"start_period_seconds"`
	StartIntervalSeconds float64 `json:"start_interval_seconds"`
	Retries              int     `json:"retries"`
}

// Env is variables as task.toml has them: a value may name one of the user's.
type Env map[string]string

var hostVariable = pattern.Lazy(`(?s)^\$\{([^}:]+)(:-(.*))?\}$`)

// Resolve returns apart the variables whose values are the user's, unless they are too short to be hidden.
func (e Env) Resolve(allowed map[string]string) (plain, secret map[string]string, _ error) {
	plain, secret = map[string]string{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(e)) {
		match := hostVariable().FindStringSubmatch(e[name])
		if match == nil {
			plain[name] = e[name]
			continue
		}
		switch value, given := allowed[match[1]]; {
		case len(value) >= api.MinSecretBytes:
			secret[name] = value
		case given || match[2] != "":
			plain[name] = cmp.Or(value, match[3])
		default:
			return nil, nil, api.Errorf(api.CodeInvalidRequest, "the task reads the host variable %.64q, which has not been allowed: give it in variables, or with --allow-env", match[1])
		}
	}
	return plain, secret, nil
}

// Variables lists the host variables that the task reads.
func (s *Spec) Variables() (variables []api.TaskVariable) {
	required := map[string]bool{}
	note := func(env Env, needed bool) {
		for _, value := range env {
			if match := hostVariable().FindStringSubmatch(value); match != nil {
				required[match[1]] = required[match[1]] || needed && match[2] == ""
			}
		}
	}
	note(s.Environment.Env, true)
	note(s.Verifier.Env, true)
	if note(s.SolutionEnv, false); s.Separate != nil {
		note(s.Separate.Env, true)
	}
	for _, name := range slices.Sorted(maps.Keys(required)) {
		variables = append(variables, api.TaskVariable{Name: name, Required: required[name]})
	}
	return variables
}

// FullReward is the least that counts as a pass.
func (s *Spec) FullReward() float64 {
	if s.RewardRange == nil {
		return 1
	}
	return s.RewardRange[1]
}

// Handover returns what a separate verifier gets of the agent's files. None lies within another.
func (s *Spec) Handover() (artifacts []api.Artifact) {
	all := append([]api.Artifact{{Source: ArtifactsDir}}, s.Artifacts...)
	slices.SortStableFunc(all, func(a, b api.Artifact) int { return len(a.Source) - len(b.Source) })
	for _, a := range all {
		if !slices.ContainsFunc(artifacts, func(outer api.Artifact) bool { return Within(a.Source, outer.Source) }) {
			artifacts = append(artifacts, a)
		}
	}
	return artifacts
}

// Excluded reports whether one name within an artifact matches any of its Exclude.
func Excluded(name string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { found, _ := path.Match(pattern, name); return found })
}

// Within reports whether a clean absolute path is dir or beneath it.
func Within(name, dir string) bool {
	rest, found := strings.CutPrefix(name, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidTask, format, args...)
}

func unsupported(what string) error {
	return api.Errorf(api.CodeTaskUnsupported, "Sandlot does not run %s", what)
}
