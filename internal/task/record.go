package task

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const recordVersion = 1

// Record is a task's form on disk. One that a Store has returned must not be changed.
type Record struct {
	Version     int       `json:"version"`
	ID          string    `json:"id"`
	Project     string    `json:"project,omitempty"`
	Name        string    `json:"name"`
	Instruction string    `json:"instruction"`
	CreatedAt   time.Time `json:"created_at"`
	Spec        Spec      `json:"spec"`
	// Public is the allow-list of its builds.
	Public      []string     `json:"public,omitempty"`
	HasSolution bool         `json:"has_solution,omitempty"`
	Tests       Tests        `json:"tests"`
	Secrets     []SecretFile `json:"secrets,omitempty"`

	Setup Setup `json:"setup"`
}

// Setup is what a node has made of a task's environments.
type Setup struct {
	// Image is Base, or one made from that without its later git history.
	Base     Image `json:"base"`
	Image    Image `json:"image"`
	Verifier Image `json:"verifier,omitzero"`
	// Made are the images that go with the task.
	Made     []string       `json:"made,omitempty"`
	Later    []LaterCommits `json:"later,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
}

// Image is a name in a node's store, and what it stood for.
type Image struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// SecretFile is a file of the tests or the solution, which the image must not have.
type SecretFile struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Smaller files, such as "1\n", are in any image by chance.
const minSecretBytes = 16

// Tests is what the text of a task's tests tells.
type Tests struct {
	// VerdictFile is set if they name one of the two reward files and not the other.
	VerdictFile string `json:"verdict_file,omitempty"`
	// Silent says that they cannot be writing a verdict.
	Silent bool `json:"silent,omitempty"`
	// Dirs are those that test.sh changes to.
	Dirs []string `json:"dirs,omitempty"`
}

type testsReader struct {
	text, json, hint, unread bool
	dirs                     []string
}

var changeOfDir = pattern.Lazy(`\b(?:cd|pushd) +["']?(/[\w./-]*)`)

func (r *testsReader) read(name string, data []byte) {
	text := string(data)
	r.text, r.json = r.text || strings.Contains(text, RewardText), r.json || strings.Contains(text, RewardJSON)
	if r.hint = r.hint || strings.Contains(text, "reward") || strings.Contains(text, LogsDir); name == "test.sh" {
		for _, match := range changeOfDir().FindAllStringSubmatch(text, 64) {
			r.dirs = append(r.dirs, path.Clean(match[1]))
		}
	}
}

func (r *testsReader) summary() Tests {
	tests := Tests{Silent: !r.hint && !r.unread, Dirs: r.dirs}
	if r.text && !r.json {
		tests.VerdictFile = RewardText
	} else if r.json && !r.text {
		tests.VerdictFile = RewardJSON
	}
	return tests
}

// record checks an upload, and names it by all that bears on what it does.
func (u *upload) record(project string, opts api.TaskOptions) (*Record, error) {
	public := opts.Public
	if len(public) == 0 {
		public = []string{"*"}
	} else if slices.Equal(public, []string{api.NoPublic}) {
		public = nil
	}
	spec, err := ParseSpec(u.texts[specFile], public)
	if err != nil {
		return nil, err
	}
	r := &Record{
		Version: recordVersion, Project: project, Name: cmp.Or(spec.Name, opts.Name, u.root), CreatedAt: time.Now().UTC(), Spec: *spec, Public: public,
		Instruction: strings.ToValidUTF8(strings.ReplaceAll(decodeText(u.texts[instructionFile]), "\r\n", "\n"), "\uFFFD"),
		HasSolution: u.present["solution/solve.sh"], Tests: u.tests.summary(), Secrets: u.secrets,
	}
	if len(r.Name) > api.MaxNameBytes || strings.ContainsFunc(r.Name, func(c rune) bool { return !unicode.IsPrint(c) || c == unicode.ReplacementChar }) {
		return nil, invalid("the task's name must be at most %d bytes of printable text, not %.64q", api.MaxNameBytes, r.Name)
	}
	if err := u.checkLayout(r); err != nil {
		return nil, err
	}
	slices.Sort(u.lines)
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", project, r.Name, public, u.lines))
	r.ID = idPrefix + hex.EncodeToString(digest[:12])
	r.Name = cmp.Or(r.Name, r.ID)
	return r, nil
}

func (u *upload) checkLayout(r *Record) error {
	for _, dir := range [...]string{"environment/", "tests/"} {
		for _, name := range [...]string{"docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml"} {
			if u.present[dir+name] && (dir != "tests/" || r.Spec.Separate != nil) {
				return unsupported("Compose files, and the task has " + dir + name)
			}
		}
	}
	own, separate := &r.Spec.Environment, r.Spec.Separate
	if own.Image == "" {
		own.Context = PartEnvironment
	}
	switch {
	case separate == nil:
	case u.present["tests/Dockerfile"] && (separate.Image == "" || separate.Image == own.Image):
		separate.Image, separate.Context = "", PartTests
	case separate.Image == "":
		separate.Image, separate.Context = own.Image, own.Context
	}
	switch {
	case u.present["steps"] && !u.present[instructionFile]:
		return unsupported("multi-step tasks, and the task has steps/")
	case u.present["tests/test.bat"] && !u.present["tests/test.sh"]:
		return unsupported("Windows tasks, and the task has tests/test.bat")
	case strings.TrimSpace(r.Instruction) == "":
		return invalid("the task's %s is missing or empty", instructionFile)
	case own.Image == "" && !u.present["environment/Dockerfile"]:
		return invalid("the task has neither environment/Dockerfile nor a docker_image in task.toml")
	case u.present["tests/test.sh"]:
	case separate == nil:
		return invalid("the task has no tests/test.sh")
	default:
		r.Tests = Tests{} // the verifier's image has them
	}
	return nil
}

// View returns the task as the API shows it.
func (r *Record) View() *api.Task {
	mode := "shared"
	if r.Spec.Separate != nil {
		mode = "separate"
	}
	return &api.Task{
		ID: r.ID, Name: r.Name, Instruction: r.Instruction, Metadata: r.Spec.Metadata, Image: r.Setup.Image.Name, HasSolution: r.HasSolution,
		AgentTimeoutSeconds: r.Spec.Agent.TimeoutSeconds, VerifierTimeoutSeconds: r.Spec.Verifier.TimeoutSeconds, VerifierMode: mode, FullReward: r.Spec.FullReward(),
		Variables: r.Spec.Variables(), Artifacts: slices.Clone(r.Spec.Artifacts), Warnings: slices.Concat(r.Spec.Warnings, r.Setup.Warnings), CreatedAt: r.CreatedAt,
	}
}
