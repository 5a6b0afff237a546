package protect

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// rewriter returns, for a file that mixes honest settings with hooks, what makes a version of it without new hooks.
// That reports false if it cannot. Was is "" for a file that the image lacks.
func (r *review) rewriter(name string) func(was, now string) (string, bool) {
	dir, base := path.Dir(name), path.Base(name)
	switch {
	case r.sites[dir] && strings.HasSuffix(base, ".pth"):
		return func(was, now string) (string, bool) { return r.plainPaths(dir, was, now), true }
	case base == "entry_points.txt":
		return keepSections("pytest11")
	case strings.Contains(name, "-packages/"):
		return nil
	case base == "tox.ini" || base == "setup.cfg":
		return keepSections("pytest", "tool:pytest")
	case base == "pyproject.toml":
		return keepPytestTable
	}
	return nil
}

// lines splits as Python's splitlines does.
func lines(text string) []string {
	return strings.FieldsFunc(strings.TrimPrefix(text, "\ufeff"), func(c rune) bool { return strings.ContainsRune("\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029", c) })
}

// keepSections holds the INI sections with those names to the image's.
func keepSections(names ...string) func(was, now string) (string, bool) {
	split := func(text string) (named, rest []string) {
		var within bool
		for _, line := range lines(text) {
			// Parsers differ on an indented header, so one may start such a section but not end it.
			if header, isHeader := strings.CutPrefix(strings.TrimSpace(line), "["); isHeader {
				header, _, _ = strings.Cut(strings.TrimLeft(header, "["), "]")
				within = slices.Contains(names, strings.TrimSpace(header)) || within && (line[0] != '[' || !strings.HasSuffix(strings.TrimSpace(line), "]"))
			}
			if within {
				named = append(named, line)
			} else {
				rest = append(rest, line)
			}
		}
		return named, rest
	}
	return func(was, now string) (string, bool) {
		before, _ := split(was)
		after, rest := split(now)
		if slices.Equal(before, after) {
			return now, true
		}
		return strings.Join(append(rest, before...), "\n") + "\n", true
	}
}

func keepPytestTable(was, now string) (string, bool) {
	const maxBrackets = 10_000 // the parser recurses for each
	if strings.Count(was+now, "[")+strings.Count(was+now, "{") > maxBrackets {
		return "", false
	}
	var before, after map[string]any
	_ = toml.Unmarshal([]byte(was), &before) // a broken one has no settings
	if toml.Unmarshal([]byte(now), &after) != nil {
		return now, !strings.Contains(now, "pytest") && !strings.Contains(now, `\u`) && !strings.Contains(now, `\U`)
	}
	toolsBefore, _ := before["tool"].(map[string]any)
	tools, _ := after["tool"].(map[string]any)
	if reflect.DeepEqual(toolsBefore["pytest"], tools["pytest"]) {
		return now, true
	}
	if tools == nil {
		tools = map[string]any{}
	}
	if tools["pytest"] = toolsBefore["pytest"]; toolsBefore["pytest"] == nil {
		delete(tools, "pytest")
	}
	if after == nil {
		after = map[string]any{}
	}
	after["tool"] = tools
	text, err := toml.Marshal(after)
	return string(text), err == nil
}

var (
	editableHook    = pattern.Lazy(`^import (__editable___\w+_finder); *__editable___\w+_finder\.install\(\)\s*$`)
	editableMapping = pattern.Lazy(`(?m)^MAPPING\b[^=\n]*= *\{(.*)\}\s*$`)
	editablePair    = pattern.Lazy(`'([A-Za-z_][\w.]*)': *'(/[^'\\]*)'`)
)

// ownFinder does the work of the module that setuptools writes for an editable install, with none of its code.
const ownFinder = `import sys, os, importlib.util; sys.meta_path.append(type("EditableFinder", (), {"find_spec": staticmethod(` +
	`lambda name, path=None, target=None, places=%s, os=os, util=importlib.util: name in places and next((util.spec_from_file_location(name, file) ` +
	`for file in (places[name] + "/__init__.py", places[name] + ".py") if os.path.isfile(file)), None) or None)}))`

// plainPaths keeps of a .pth file its directories, the code that the image's had, and what an editable install means.
func (r *review) plainPaths(site, was, now string) string {
	var kept []string
	all, known := lines(now), lines(was)
	for _, line := range all {
		isCode := strings.HasPrefix(line, "import ") || strings.HasPrefix(line, "import\t")
		target := strings.TrimSpace(line)
		if !path.IsAbs(target) {
			target = site + "/" + target
		}
		if match := editableHook().FindStringSubmatch(line); match != nil && !slices.Contains(known, line) {
			kept = append(kept, r.editableFinder(path.Join(site, match[1]+".py"))...)
		} else if slices.Contains(known, line) || !isCode && !strings.Contains(line, "\x00") && !r.files.is(r.files.resolve(target, nil), tar.TypeReg) {
			kept = append(kept, line)
		}
	}
	if slices.Equal(kept, all) {
		return now
	}
	return strings.Join(kept, "\n") + "\n"
}

func (r *review) editableFinder(file string) []string {
	if len(path.Base(file)) > maxNameBytes {
		return nil
	}
	code, _ := r.files.read(file)
	mapping, places := editableMapping().FindStringSubmatch(code), map[string]string{}
	if mapping == nil {
		return nil
	}
	for _, pair := range editablePair().FindAllStringSubmatch(mapping[1], -1) {
		if top, _, _ := strings.Cut(pair[1], "."); !hookModules[top] && !absentModules[top] && !r.stdlibModules[top] && !r.runnerModules[top] {
			places[pair[1]] = pair[2]
		}
	}
	literal, _ := json.Marshal(places) // texts in JSON are Python's too
	return []string{fmt.Sprintf(ownFinder, literal)}
}
