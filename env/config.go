package env

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/shlex"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/env/extract"
	"github.com/sandlot-rl/sandlot/internal/env/segment"
	"github.com/sandlot-rl/sandlot/internal/env/yamlconfig"
	"github.com/sandlot-rl/sandlot/internal/pyjson"
)

// Config describes one environment, with the keys of llenvs.
type Config struct {
	Name string `json:"name" py:"required"`
	// Adapter is sudoku, qa, code, shell or tasks for a built-in environment, and otherwise one of llenvs's.
	// The default is the name if that is qa, code, shell or tasks, and else reasoning_gym.
	Adapter string `json:"adapter"`
	// Size is the number of tasks; zero is the adapter's default.
	Size int    `json:"size" py:"null"`
	Seed *int64 `json:"seed"`

	AnswerExtractor       string `json:"answer_extractor"`
	AnswerExtractorConfig Object `json:"answer_extractor_config"`
	// AnswerExtractors are tried in turn, in place of the single one.
	AnswerExtractors []Extractor `json:"answer_extractors,omitempty"`
	// PreCleaners and PostCleaners hold names or objects. Nil is the usual ones, and empty is none.
	PreCleaners  []any `json:"pre_cleaners,omitzero"`
	PostCleaners []any `json:"post_cleaners,omitzero"`

	PromptTemplate string `json:"prompt_template,omitempty"`
	// SystemPrompt is a string, or a list of them.
	SystemPrompt any               `json:"system_prompt,omitempty"`
	Prompts      map[string]string `json:"prompts,omitempty"`
	Difficulties []string          `json:"difficulties,omitempty"`
	Params       Object            `json:"params"`

	// Segmenter applies Segment where the environment runs.
	Segmenter *Segmenter `json:"segmenter,omitempty"`
	// Container isolates the environment. Without one, it runs in this process.
	Container *Container `json:"container,omitempty"`

	source source
}

// Extractor names a way to find the answer in a response.
type Extractor struct {
	Type   string `json:"type" py:"required"`
	Config Object `json:"config"`
}

// The runtimes of a Container.
const (
	RuntimeDocker  = "docker"
	RuntimeProcess = "process"
	RuntimeSandlot = "sandlot"
)

// The protocols of a Container.
const (
	ProtocolLLEnvs  = "llenvs"
	ProtocolOpenEnv = "openenv"
)

// Container says how an environment's server runs.
type Container struct {
	// Runtime is docker by default.
	Runtime string `json:"runtime,omitempty" enum:"docker,process,sandlot"`
	// Image is required by docker. For sandlot, the default is the node's host image.
	Image string `json:"image,omitempty"`
	// Port is on this machine's loopback. The default is a free one.
	Port int `json:"port,omitempty"`
	// Timeout bounds the start and each request, in seconds. The default is 60.
	Timeout float64           `json:"timeout,omitempty"`
	EnvVars map[string]string `json:"env_vars,omitempty"`
	// Volumes maps a host path to one inside, which may end in :ro.
	Volumes       map[string]string `json:"volumes,omitempty"`
	DockerCommand string            `json:"docker_command,omitempty"`
	// Command starts a server that is not Sandlot's own. In it, {port} and {config} are replaced.
	Command Command `json:"command,omitempty"`
	// Cwd is where the server runs. For a Command of the process runtime, the default is the config's folder.
	Cwd string `json:"cwd,omitempty"`
	// Protocol is what the server speaks; llenvs by default.
	Protocol string `json:"protocol,omitempty" enum:"llenvs,openenv"`
	// MaxInstances bounds the servers of an environment that needs one for each episode. The default is 64.
	MaxInstances int `json:"max_instances,omitempty"`
	// MemoryMB and CPUs limit the server under docker and sandlot.
	MemoryMB int64   `json:"memory_mb,omitempty"`
	CPUs     float64 `json:"cpus,omitempty"`
}

const (
	defaultTimeout      = time.Minute
	defaultMaxInstances = 64
	maxInstances        = 4096
)

func (c *Container) timeout() time.Duration { return cmp.Or(seconds(c.Timeout), defaultTimeout) }

var seconds = duration.FromSeconds

// Command is a program and its arguments. In a config it may be one string, which is split as a shell would.
type Command []string

// UnmarshalJSON takes a string or a list.
func (c *Command) UnmarshalJSON(text []byte) error {
	var line string
	if pyjson.Unmarshal(text, &line) != nil {
		return pyjson.Unmarshal(text, (*[]string)(c))
	}
	words, err := shlex.Split(line)
	if *c = words; err != nil {
		return pyjson.Mismatch("", "has an unclosed quote")
	}
	return nil
}

// source is where a Config was read, for its errors.
type source struct {
	file, path string
	lines      yamlconfig.Lines
}

// locate types a fault in a config, and names its file and line.
func (s source) locate(err error) error {
	if err == nil {
		return nil
	}
	fault, ok := errors.AsType[*pyjson.Error](err)
	if _, typed := errors.AsType[*Error](err); typed || !ok {
		return err
	}
	var place []string
	if s.file != "" {
		place = append(place, s.file)
	}
	if line := s.lines.Of(strings.Trim(s.path+"."+fault.Path, ".")); line > 0 && (s.file != "" || line > 1) {
		place = append(place, fmt.Sprintf("line %d", line))
	}
	return clientError(TypeValueError, "%s", strings.Join(append(place, err.Error()), ": "))
}

// withDefaults fills in what a server must be told.
func (c Config) withDefaults() Config {
	if c.Adapter == "" {
		if c.Adapter = adapterReasoningGym; c.Name != sudokuName && builtIns()[c.Name] != nil {
			c.Adapter = c.Name
		}
	}
	c.AnswerExtractor = cmp.Or(c.AnswerExtractor, "tag_based")
	c.Difficulties = slices.Sorted(slices.Values(c.Difficulties))
	return c
}

func (c Config) extractor() (*extract.Extractor, error) {
	config := extract.Config{Extractor: c.AnswerExtractor, ExtractorConfig: c.AnswerExtractorConfig, PreCleaners: c.PreCleaners, PostCleaners: c.PostCleaners}
	for _, link := range c.AnswerExtractors {
		config.Chain = append(config.Chain, extract.Link(link))
	}
	return extract.New(config)
}

// SystemText returns the system prompt, with the parts of a list as paragraphs.
func (c Config) SystemText() string {
	text, _ := c.systemText() // check has seen to the error
	return text
}

func (c Config) systemText() (string, error) {
	if text, ok := c.SystemPrompt.(string); ok {
		return text, nil
	}
	var parts []string
	if pyjson.Convert(c.SystemPrompt, &parts) != nil {
		return "", pyjson.Mismatch("system_prompt", "must be text or a list of texts, not %s", pyjson.Describe(c.SystemPrompt))
	}
	return strings.Join(parts, "\n\n"), nil
}

// check finds every fault that shows without opening a file or starting a server.
func (c Config) check() error {
	_, err := pyjson.Marshal(c)
	if err == nil {
		_, err = c.systemText()
	}
	switch {
	case err != nil:
		return err
	case c.Name == "":
		return pyjson.Mismatch("name", "is required")
	case c.Size < 0:
		return pyjson.Mismatch("size", "cannot be negative")
	}
	if c.Segmenter != nil {
		if _, err := segment.New(segment.Config(*c.Segmenter)); err != nil {
			return pyjson.Under(segmenterKey, err)
		}
	}
	if c.Container != nil {
		if err := c.Container.check(); err != nil {
			return pyjson.Under("container", err)
		}
	}
	_, err = c.plan()
	return err
}

func (c *Container) check() error {
	switch {
	case c.Image == "" && cmp.Or(c.Runtime, RuntimeDocker) == RuntimeDocker:
		return pyjson.Mismatch("image", "is required by the docker runtime; `make docker-image` builds sandlot-env. Or set runtime to process or sandlot")
	case strings.HasPrefix(c.Image, "-"):
		return pyjson.Mismatch("image", "cannot start with -")
	case c.Protocol == ProtocolOpenEnv && len(c.Command) == 0 && cmp.Or(c.Runtime, RuntimeDocker) != RuntimeDocker:
		return pyjson.Mismatch("command", "is required for an OpenEnv server outside docker")
	}
	for _, name := range slices.Sorted(maps.Keys(c.EnvVars)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(c.EnvVars[name], "\x00") {
			return pyjson.Mismatch("env_vars."+name, "a name is not empty and holds no =, and a variable holds no NUL")
		}
	}
	for _, host := range slices.Sorted(maps.Keys(c.Volumes)) {
		if inside := c.Volumes[host]; host == "" || !path.IsAbs(inside) {
			return pyjson.Mismatch("volumes."+host, "must map a host path to an absolute one, not to %.64q", inside)
		}
	}
	return cmp.Or(
		checkRange("port", c.Port, 0, 65535), checkRange("timeout", c.Timeout, 0, api.MaxTTLSeconds),
		checkRange("max_instances", c.MaxInstances, 0, maxInstances),
		checkRange("memory_mb", c.MemoryMB, 0, api.MaxMemoryMB), checkRange("cpus", c.CPUs, 0, 4096),
	)
}

func checkRange[T int | int64 | float64](key string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return pyjson.Mismatch(key, "must be from %.f to %.f, not %v", float64(least), float64(most), value)
}
