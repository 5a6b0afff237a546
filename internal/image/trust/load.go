package trust

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	policyVersion = 1
	maxFileBytes  = 16 << 20

	defaultScanInterval = 24 * time.Hour
	defaultScanTimeout  = 10 * time.Minute
	// By default a result outlasts this many scans that are due, should those fail.
	defaultIntervalsInAge = 3
)

type policyFile struct {
	Version        int         `yaml:"version"`
	Registries     []*ruleFile `yaml:"registries"`
	AllowImports   bool        `yaml:"allow_imports"`
	AllowHost      bool        `yaml:"allow_host"`
	AllowConverted bool        `yaml:"allow_converted"`
	Scan           *scanFile   `yaml:"scan"`
}

type ruleFile struct {
	Match         string   `yaml:"match"`
	RequireDigest bool     `yaml:"require_digest"`
	Digests       []string `yaml:"digests"`
	Keys          []string `yaml:"keys"`
}

type scanFile struct {
	Command     []string      `yaml:"command"`
	MaxSeverity string        `yaml:"max_severity"`
	Every       time.Duration `yaml:"every"`
	MaxAge      time.Duration `yaml:"max_age"`
	Timeout     time.Duration `yaml:"timeout"`
}

// Load reads a policy in YAML or JSON, and the keys that it names.
func Load(path string) (*Policy, error) {
	policy, err := load(path)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "the image policy %s: %w", path, err)
	}
	return policy, nil
}

func load(path string) (*Policy, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return parse(text, dir)
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	return text, err
}

// typeNames are what the decoder says of our types, which means nothing to the file's author.
var typeNames = pattern.Lazy(`yaml: (unmarshal errors:\s+)?| in type trust\.\w+`)

func decode(text []byte) (file policyFile, _ error) {
	var root yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	if err := documents.Decode(&root); errors.Is(err, io.EOF) {
		return file, errors.New("it is empty")
	} else if err != nil {
		return file, err
	}
	if err := documents.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return file, cmp.Or(err, errors.New("it has more than one document"))
	}
	if err := checkFilled(&root); err != nil {
		return file, err
	}
	fields := yaml.NewDecoder(bytes.NewReader(text))
	fields.KnownFields(true)
	return file, fields.Decode(&file)
}

// checkFilled keeps a list that was left or emptied by mistake, such as of keys, from requiring nothing.
func checkFilled(node *yaml.Node) error {
	if node.ShortTag() == "!!null" || node.Kind == yaml.SequenceNode && len(node.Content) == 0 {
		return fmt.Errorf("line %d: a value is empty: give one, or remove the setting", node.Line)
	}
	for _, child := range node.Content {
		if err := checkFilled(child); err != nil {
			return err
		}
	}
	return nil
}

// parse takes the directory that the text's paths start from.
func parse(text []byte, dir string) (_ *Policy, err error) {
	file, err := decode(text)
	switch {
	case file.Version > policyVersion:
		return nil, fmt.Errorf("it has version %d, and this release reads version %d", file.Version, policyVersion)
	case err != nil:
		return nil, errors.New(typeNames().ReplaceAllString(err.Error(), ""))
	case file.Version != policyVersion:
		return nil, fmt.Errorf("it needs version: %d", policyVersion)
	}
	p := &Policy{allowImports: file.AllowImports, allowHost: file.AllowHost, allowConverted: file.AllowConverted}
	matches := map[string]bool{}
	for i, written := range file.Registries {
		r, err := written.rule(dir)
		if err == nil && matches[r.match] {
			err = fmt.Errorf("an earlier entry matches %s too", r.match)
		}
		if err != nil {
			return nil, fmt.Errorf("entry %d of registries: %w", i+1, err)
		}
		p.rules, matches[r.match] = append(p.rules, r), true
	}
	if sortRules(p.rules); file.Scan != nil {
		if p.Scanner, err = file.Scan.scanner(dir); err != nil {
			return nil, fmt.Errorf("scan: %w", err)
		}
	}
	return p, nil
}

var (
	// A host has a dot or a port, or is localhost: else it would be a name on the default registry.
	matchPattern  = pattern.Lazy(`^(\*|((localhost|[a-z0-9-]+(\.[a-z0-9-]+)+|\[[0-9a-f:]+\])(:\d+)?|[a-z0-9-]+:\d+)(/[a-z0-9][a-z0-9._-]*)*)$`)
	digestPattern = pattern.Lazy(`^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
)

func (f *ruleFile) rule(dir string) (rule, error) {
	r := rule{match: canonical(strings.TrimSpace(f.Match)), requireDigest: f.RequireDigest}
	if !matchPattern().MatchString(r.match) {
		return r, fmt.Errorf(`match must be "*" or HOST[/path], with no scheme, tag or wildcard, such as docker.io/library; not %.200q`, f.Match)
	}
	for _, digest := range f.Digests {
		if digest = strings.ToLower(strings.TrimSpace(digest)); !digestPattern().MatchString(digest) {
			return r, fmt.Errorf("%.200q is no digest: that is sha256: and 64 hexadecimal digits", digest)
		}
		if r.digests == nil {
			r.digests = map[string]bool{}
		}
		r.digests[digest] = true
	}
	for _, path := range f.Keys {
		keys, err := readKeys(within(dir, path))
		if err != nil {
			return r, fmt.Errorf("the key %.200q: %w", path, err)
		}
		r.keys = append(r.keys, keys...)
	}
	return r, nil
}

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func (f *scanFile) scanner(dir string) (_ *Scanner, err error) {
	s := &Scanner{command: f.Command, dir: dir, Interval: cmp.Or(f.Every, defaultScanInterval), timeout: cmp.Or(f.Timeout, defaultScanTimeout)}
	s.MaxAge, s.maxSeverity = cmp.Or(f.MaxAge, defaultIntervalsInAge*s.Interval), slices.Index(severities, strings.ToLower(f.MaxSeverity))
	switch {
	case len(f.Command) == 0:
		return nil, errors.New("it needs a command, such as [trivy, rootfs, --format, json]")
	case s.maxSeverity < 0:
		return nil, fmt.Errorf("max_severity must be one of %s; not %.50q", strings.Join(severities, ", "), f.MaxSeverity)
	case s.Interval < time.Second || s.timeout <= 0:
		return nil, errors.New("every must be at least 1s, and timeout positive")
	case s.MaxAge < s.Interval:
		return nil, errors.New("max_age cannot be less than every")
	}
	if s.program = f.Command[0]; strings.Contains(s.program, "/") {
		s.program = within(dir, s.program)
	}
	if s.program, err = exec.LookPath(s.program); err != nil {
		return nil, err
	}
	return s, nil
}
