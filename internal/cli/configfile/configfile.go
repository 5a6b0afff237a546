// Package configfile reads the config file: YAML whose sections are commands, and whose keys are their flags.
package configfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/env/yamlconfig"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/suggest"
)

const (
	formatVersion = "1"
	maxBytes      = 1 << 20
)

// Sections has the flags that each section may set.
type Sections map[string]*pflag.FlagSet

// File is a config file without fault.
type File struct {
	Path string
	// Settings are in the file's order.
	Settings []Setting
}

// Setting is one key of a section.
type Setting struct {
	Section string `json:"section"`
	Key     string `json:"key"`
	// Values are as the flag takes them, with paths made absolute.
	Values []string `json:"values"`
	Line   int      `json:"line"`
}

// Read returns the text of the file at path.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxBytes>>20)
	}
	return text, err
}

// Parse checks each value of the file at the absolute path by setting it in sections, which are then of no other use.
func Parse(path string, text []byte, sections Sections) (*File, error) {
	p := parser{sections: sections, dir: filepath.Dir(path)}
	if err := p.parse(text); err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%s: %w", path, err)
	}
	slices.SortStableFunc(p.settings, func(a, b Setting) int { return cmp.Compare(a.Line, b.Line) })
	return &File{Path: path, Settings: p.settings}, nil
}

type parser struct {
	sections Sections
	dir      string
	lines    yamlconfig.Lines
	settings []Setting
}

// idleIndent is before a comment or the end of a blank line, where YAML allows tabs and its library does not.
var idleIndent = pattern.Lazy(`(?m)^[ \t]+(#|\r?$)`)

func (p *parser) parse(text []byte) error {
	if utf8.Valid(text) {
		text = idleIndent().ReplaceAll(text, []byte("$1"))
	}
	// In this shape every scalar stays text, which is what a flag takes.
	document, lines, err := yamlconfig.Read(text, reflect.TypeFor[map[string]string]())
	if err != nil || document == nil {
		return err
	}
	top, isMapping := document.(map[string]any)
	if !isMapping {
		return errors.New("it must be YAML, with lines such as `node:` and, indented beneath, `pool: 32`")
	}
	p.lines = lines
	if version, given := top["version"]; given && version != formatVersion {
		return fmt.Errorf("line %d: this release reads version %s, not %.64q", lines.Of("version"), formatVersion, fmt.Sprint(version))
	}
	delete(top, "version")
	for _, name := range slices.Sorted(maps.Keys(top)) {
		if err := p.section(name, top[name]); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) section(name string, body any) error {
	entries, isMapping := body.(map[string]any)
	switch {
	case p.sections[name] == nil:
		known := append(slices.Sorted(maps.Keys(p.sections)), "version")
		return fmt.Errorf("line %d: %.64q is no section; %s", p.lines.Of(name), name, cmp.Or(p.whereItBelongs(name), suggest.Hint(name, known)))
	case body != nil && !isMapping:
		return fmt.Errorf("line %d: %s must have settings beneath it, each as `key: value`", p.lines.Of(name), name)
	}
	lineOf := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		s := Setting{Section: name, Key: flagName(key), Line: p.lines.Of(name + "." + key)}
		flag := lookUp(p.sections[name], key)
		if flag == nil {
			return fmt.Errorf("line %d: %s has no setting %.64q%s", s.Line, name, key, p.hint(name, key))
		}
		if other, repeated := lineOf[s.Key]; repeated {
			return fmt.Errorf("line %d: %s is set already, on line %d", max(s.Line, other), s.Key, min(s.Line, other))
		}
		lineOf[s.Key] = s.Line
		err := s.take(entries[key], flag, p.dir)
		if err == nil {
			err = s.Set(flag)
		}
		if err != nil {
			return fmt.Errorf("line %d: %s %w", s.Line, s.Key, err)
		}
		p.settings = append(p.settings, s)
	}
	return nil
}

// flagName takes underscores too, which the image policy and the API have.
func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }

// lookUp passes over the flag that names the file.
func lookUp(flags *pflag.FlagSet, key string) *pflag.Flag {
	if key == "config" {
		return nil
	}
	return flags.Lookup(flagName(key))
}

func (p *parser) whereItBelongs(key string) string {
	var homes []string
	for _, name := range slices.Sorted(maps.Keys(p.sections)) {
		if lookUp(p.sections[name], key) != nil {
			homes = append(homes, "`"+name+":`")
		}
	}
	if len(homes) == 0 {
		return ""
	}
	return "it belongs, indented, beneath " + strings.Join(homes, " or ")
}

func (p *parser) hint(section, key string) string {
	if home := p.whereItBelongs(key); home != "" {
		return "; " + home
	}
	if flag := lookUp(p.sections[section], key+"-file"); flag != nil {
		return "; put the value in a file, and name that with " + flag.Name
	}
	var known []string
	p.sections[section].VisitAll(func(flag *pflag.Flag) {
		if flag.Name != key {
			known = append(known, flag.Name)
		}
	})
	if nearest := suggest.Nearest(flagName(key), known); nearest != "" {
		return "; did you mean " + nearest + "?"
	}
	return ""
}
