package service

import "github.com/sandlot-rl/sandlot/api"

// RunBytes is what a run counts for against api.MaxBatchRunBytes.
func RunBytes(run *api.RunResult) int {
	bytes := len(run.Result.Stdout) + len(run.Result.Stderr)
	for _, file := range run.Files {
		bytes += len(file.Content)
	}
	return bytes
}
