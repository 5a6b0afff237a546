package protect

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// layer takes contents by path. Those that start with an arrow are links.
func layer(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		err := os.MkdirAll(filepath.Dir(dir+name), 0o755)
		if target, isLink := strings.CutPrefix(text, "->"); isLink && err == nil {
			err = os.Symlink(target, dir+name)
		} else if err == nil {
			err = os.WriteFile(dir+name, []byte(text), 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestWhatAVerifierSeesOfEachChange(t *testing.T) {
	const stdlib, site = "/opt/env/lib/python3.12", "/opt/env/lib/python3.12/site-packages"
	image := layer(t, map[string]string{
		"/bin": "->usr/bin", "/usr/bin/dash": "", "/usr/bin/sh": "->dash", "/usr/bin/make": "", "/etc/passwd": "root:x:0:0::/root:/bin/sh\n",
		"/opt/env/bin/python": "", stdlib + "/os.py": "", stdlib + "/json/__init__.py": "", site + "/pytest/__init__.py": "", site + "/numpy/__init__.py": "",
		"/app/lib.py": "", "/app/tests/test_lib.py": "", "/app/setup.cfg": "[tool:pytest]\naddopts = -q\n",
	})
	survey, err := NewSurvey([]string{image}, Setting{Workdir: "/app"})
	if err != nil {
		t.Fatal(err)
	}
	const kept, undone = "as it is", "undone"
	for _, c := range []struct{ path, text, want string }{
		{"/app/lib.py", "fixed", kept},
		{"/app/pkg/json.py", "x", kept},
		{"/app/queue.py", "x", kept},
		{"/usr/bin/make", "x", kept},
		{"/usr/local/bin/tool", "x", kept},
		{site + "/numpy/__init__.py", "x", kept},
		{site + "/project.pth", "/app/src\n", kept},
		{"/app/latest", "->lib.py", kept},
		{"/app/setup.cfg", "[flake8]\nx = 1\n[tool:pytest]\naddopts = -q\n", kept},

		{"/usr/bin/dash", "x", undone},
		{"/usr/local/bin/sh", "x", undone},
		{"/bin", "->tmp", undone},
		{"/root/.bashrc", "x", undone},
		{"/etc/ld.so.preload", "x", undone},
		{"/app/json.py", "x", undone},
		{"/app/json/__init__.py", "x", undone},
		{"/app/tests/test_lib.py", "x", undone},
		{"/app/tests/__pycache__/test_lib.cpython-312.pyc", "x", undone},
		{"/app/deep/conftest.py", "x", undone},
		{stdlib + "/json/__pycache__/__init__.cpython-312.pyc", "x", undone},
		{stdlib + "/../python312.zip", "x", undone},
		{site + "/sitecustomize.py", "x", undone},
		{site + "/pytest/__init__.py", "x", undone},
		{"/app/out", "->../tests/expected", undone},
		{"/app/out", "->/proc/self/root/tests/expected", undone},

		{site + "/project.pth", "/app/src\nimport evil\n", "/app/src\n"},
		{"/app/setup.cfg", "[flake8]\nx = 1\n[tool:pytest]\naddopts = --co\n", "[flake8]\nx = 1\n[tool:pytest]\naddopts = -q\n"},
	} {
		name := filepath.Clean(c.path)
		policy := Policy{Protected: []string{"tests/*.py"}, Instruction: "Write queue.py."}
		decision, err := survey.Review(t.Context(), []string{image}, []string{image, layer(t, map[string]string{name: c.text})}, policy, func(delta.Change) {})
		if err != nil {
			t.Fatal(err)
		}
		got, rewritten := decision.Rewritten[name]
		if set(decision.Undone).holder(name) != "" {
			got = undone
		} else if !rewritten {
			got = kept
		}
		if got != c.want {
			t.Errorf("%s with %q: got %q, want %q", name, c.text, got, c.want)
		}
	}
}

func FuzzLoaderCache(f *testing.F) {
	if cache, err := os.ReadFile(loaderCache); err == nil {
		if entries, understood := cacheEntries(string(cache), setOf("libc.so.6")); !understood || !strings.Contains(fmt.Sprint(entries), "/libc.so.6") {
			f.Fatalf("the host's cache gives %v", entries)
		}
	}
	f.Add("ld.so-1.7.0\x00\x00\x00\x00\x00glibc-ld.so.cache1.1\x01\x00\x00\x00" + strings.Repeat("\x00", 60))
	f.Fuzz(func(t *testing.T, cache string) {
		if entries, understood := cacheEntries(cache, setOf("libc.so.6")); !understood && entries != nil {
			t.Fatal(entries)
		}
	})
}

func FuzzNoNewPytestSettingSurvives(f *testing.F) {
	f.Add("[a]\nb = 1\n [pytest]\naddopts = --co\n")
	f.Fuzz(func(t *testing.T, text string) {
		cleaned, _ := keepSections("pytest")("", text)
		for _, line := range lines(cleaned) {
			if strings.TrimSpace(line) == "[pytest]" {
				t.Fatalf("%q", cleaned)
			}
		}
	})
}
