// Package tasktest makes tasks for tests.
package tasktest

import (
	"archive/tar"
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Files are a task's, by path.
type Files map[string]string

// OnHost is the least of a task.toml: the host image, with no network. It ends within [environment].
const OnHost = "[environment]\ndocker_image = \"host\"\nnetwork_mode = \"no-network\"\nworkdir = \"/app\"\n"

// Checking returns a test.sh that gives 1 if the shell text succeeds, and else 0.
func Checking(condition string) string {
	return "#!/bin/bash\nif " + condition + "; then echo 1; else echo 0; fi >/tmp/score\necho $(tail -n1 /tmp/score) >/logs/verifier/reward.txt\n"
}

// Simple returns a task whose solution writes 42 to /app/answer, with those files in place of its own. An empty one is left out.
func Simple(over Files) Files {
	files := Files{
		"task.toml": OnHost, "instruction.md": "Write the answer to /app/answer.\n",
		"tests/test.sh": Checking(`[ "$(cat /app/answer)" = 42 ]`), "solution/solve.sh": "#!/bin/sh\necho 42 >/app/answer\n",
	}
	maps.Copy(files, over)
	maps.DeleteFunc(files, func(_, text string) bool { return text == "" })
	return files
}

// Tar returns the files as an upload.
func (f Files) Tar() *bytes.Reader {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(f[name]))}) // to memory
		_, _ = w.Write([]byte(f[name]))
	}
	_ = w.Close()
	return bytes.NewReader(archive.Bytes())
}

// Write puts the files in a directory, and returns that.
func (f Files) Write(t testing.TB, dir string) string {
	t.Helper()
	for name, text := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
