// Package taskdir finds the tasks in a local directory.
package taskdir

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

// Harbor's downloads have each task in a directory of its own.
const searchDepth = 2

// Find returns the task directories at or beneath the paths, each once.
func Find(paths ...string) (dirs []string, err error) {
	seen := map[string]bool{}
	for _, path := range paths {
		found, err := search(filepath.Clean(path), searchDepth)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalidPath, "want a task's directory, or a directory of them: %w", err)
		} else if len(found) == 0 {
			return nil, api.Errorf(api.CodeInvalidTask, "%s has no tasks: there is no task.toml in it, or within %d levels beneath", path, searchDepth)
		}
		for _, dir := range found {
			if whole, _ := filepath.Abs(dir); !seen[whole] {
				dirs, seen[whole] = append(dirs, dir), true
			}
		}
	}
	return dirs, nil
}

func search(dir string, depth int) (found []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() == name })
	}
	if has("task.toml") {
		return []string{dir}, nil
	}
	for _, entry := range entries {
		child := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(child); depth == 0 || entry.Name()[0] == '.' || entry.Name() == "__MACOSX" || err != nil || !info.IsDir() {
			continue
		}
		levels := depth - 1
		if !entry.IsDir() { // a link counts only if it leads straight to a task, so none leads in a circle
			levels = 0
		}
		within, err := search(child, levels)
		if err != nil {
			return nil, err
		}
		found = append(found, within...)
	}
	// One that was meant as a task is refused by name, and not passed over.
	if len(found) == 0 && (has("task.yaml") || has("instruction.md")) {
		return []string{dir}, nil
	}
	return found, nil
}
