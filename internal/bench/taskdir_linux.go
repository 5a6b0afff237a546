package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandlot-rl/sandlot/api"
)

// maxRollouts bounds a group, all of which the repair scenario runs at once.
const maxRollouts = 64

// taskSettings returns a task.toml with the limits that Docker's containers get.
func taskSettings(image, workdir string) string {
	return fmt.Sprintf("[environment]\ndocker_image = %q\nworkdir = %q\nnetwork_mode = \"no-network\"\ncpus = %d\nmemory_mb = %d\n",
		image, workdir, api.DefaultCPUs, api.DefaultMemoryMB)
}

// rewarding returns a test.sh that gives 1 if the command succeeds, and else 0.
func rewarding(command string) string {
	return "#!/bin/bash\nif " + command + "; then echo 1 >/logs/verifier/reward.txt; else echo 0 >/logs/verifier/reward.txt; fi\n"
}

// writeFiles takes contents by their paths in dir.
func writeFiles(dir string, files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
			return err
		}
	}
	return nil
}

// firstTasks cuts a set down to Options.Tasks.
func firstTasks[T any](all []T, limit int) []T {
	if limit == 0 {
		return all
	}
	return all[:min(limit, len(all))]
}
