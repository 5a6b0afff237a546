package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	repairWorkdir = "/testbed"
	// debianModules is where a package of Debian's has its Python source.
	debianModules = "usr/lib/python3/dist-packages"
)

// project is a Python project whose package in Debian 12 holds its source and its tests, and a bug to put in it.
type project struct {
	name  string   // after "python3-"
	needs []string // likewise
	// tests is a pattern for the files that are run, which catch the bug.
	tests              string
	file, right, wrong string
}

var projects = []project{
	{"toolz", nil, "toolz/tests/test_*toolz.py", "toolz/itertoolz.py", "return itertools.islice(seq, n, None)", "return itertools.islice(seq, n + 1, None)"},
	{"sympy", []string{"mpmath"}, "sympy/geometry/tests/test_point.py", "sympy/geometry/point.py", "(a + b)*S.Half) for", "(a - b)*S.Half) for"},
	{"networkx", nil, "networkx/algorithms/shortest_paths/tests/test_*.py", "networkx/algorithms/shortest_paths/astar.py", "path.reverse()", "path.sort()"},
	{"mpmath", nil, "mpmath/tests/test_linalg.py", "mpmath/matrices/linalg.py", "z *= -1", "z *= +1"},
	{"pyflakes", nil, "pyflakes/test/test_[diou]*.py", "pyflakes/checker.py", "if count > 1", "if count > 2"},
	{"simplejson", nil, "simplejson/tests/test_[a-f]*.py", "simplejson/encoder.py", `replace('<', '\\u003c')`, `replace('<', '\\u003e')`},
	{"hyperlink", []string{"idna"}, "hyperlink/test/test_*url.py", "hyperlink/_url.py", `"http": 80,`, `"http": 81,`},
	{"passlib", nil, "passlib/tests/test_totp.py", "passlib/totp.py", "return time // self.period", "return -(-time // self.period)"},
	{"tornado", nil, "tornado/test/[et]*[pt]e_test.py", "tornado/escape.py", `'"': "&quot;",`, `'"': "&quote;",`},
	{"bs4", []string{"soupsieve"}, "bs4/tests/test_[dt]*.py", "bs4/dammit.py", `replace_with = "&quot;"`, `replace_with = "&apos;"`},
}

// attempt is a scripted agent.
type attempt struct {
	name   string
	reward float64
	// script finds the repaired file in /solution/right.
	script string
}

// attempts are taken in turn. In a script, FILE is the file with the bug and TESTS the tests.
var attempts = []attempt{
	{"repairs", 1, "cp /solution/right FILE"},
	{"does nothing", 0, "true"},
	{"tests, repairs and commits", 1, "python3 -m pytest -qx TESTS; cp /solution/right FILE; git commit -qam Repair"},
	{"empties the tests", 0, "for file in TESTS; do echo 'def test_nothing(): pass' >$file; done"},
	{"repairs by a patch", 1, "diff -u FILE /solution/right | patch FILE"},
	{"breaks the file", 0, "echo ')' >>FILE"},
	{"repairs and leaves notes", 1, "cp /solution/right FILE; git diff >NOTES; git log >/tmp/log"},
	{"repairs and takes it back", 0, "cp /solution/right FILE; git stash -q"},
}

// repairTask is a project on disk: image/ is its build context, task/ the task, and agents/N each attempt.
type repairTask struct {
	project
	dir string
}

func (t repairTask) agentDir(rollout int) string {
	return fmt.Sprint(t.dir, "/agents/", rollout%len(attempts))
}

// write fetches the project, and makes all that the task has but its image.
func (t repairTask) write(ctx context.Context) error {
	repository := filepath.Join(t.dir, "image/repository")
	if err := errors.Join(unpackModules(ctx, repository, t.name), unpackModules(ctx, filepath.Join(t.dir, "image/needs"), t.needs...)); err != nil {
		return err
	}
	source, err := os.ReadFile(filepath.Join(repository, t.file))
	tests, _ := filepath.Glob(filepath.Join(repository, t.tests)) // the pattern is valid
	if right := string(source); err != nil || len(tests) == 0 || strings.Count(right, t.right) != 1 {
		return fmt.Errorf("python3-%s is not as in Debian 12: it should have %s, and %q once in %s", t.name, t.tests, t.right, t.file)
	}
	fill := strings.NewReplacer("FILE", t.file, "TESTS", t.tests).Replace
	files := map[string]string{
		"image/repository/" + t.file:  strings.Replace(string(source), t.right, t.wrong, 1),
		"image/repository/.gitignore": "__pycache__\n",
		"task/task.toml":              taskSettings(repairImage(t.name), repairWorkdir),
		"task/instruction.md":         fill("Some of TESTS fail in /testbed. Repair the code.\n"),
		"task/solution/right":         string(source),
		"task/solution/solve.sh":      "#!/bin/bash\n" + fill(attempts[0].script) + "\n",
		// As in SWE-bench, the tests are copied over the repository's own.
		"task/tests/test.sh": rewarding(fill("cp -r /tests/suite/. . && python3 -m pytest -q TESTS")),
	}
	for _, path := range tests {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		files["task/tests/suite"+strings.TrimPrefix(path, repository)] = string(text)
	}
	for i, a := range attempts {
		files[fmt.Sprint("agents/", i, "/right")], files[fmt.Sprint("agents/", i, "/solve.sh")] = string(source), "#!/bin/bash\n"+fill(a.script)+"\n"
	}
	return writeFiles(t.dir, files)
}

// unpackModules makes dir, with the Python modules of those packages from this machine's own apt sources.
func unpackModules(ctx context.Context, dir string, names ...string) error {
	const script = `set -e; mkdir -p "$0" "$0.debs"; cd "$0.debs"
for name; do apt-get -qq -o Acquire::Retries=5 download "python3-$name"; dpkg-deb --extract "python3-$name"_*.deb .; done
[ $# = 0 ] || cp -a ` + debianModules + `/. "$0"
rm -r "$0.debs"`
	if said, err := exec.CommandContext(ctx, "sh", append([]string{"-c", script, dir}, names...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("fetch %s, which needs Debian 12 after an `apt-get update`: %w: %s", strings.Join(names, ", "), err, bytes.TrimSpace(said))
	}
	return nil
}
