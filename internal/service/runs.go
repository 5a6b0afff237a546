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

// ExactBytes returns the parts of runs that need not be UTF-8, so that a digest of their JSON would not tell two requests apart.
func ExactBytes(runs ...api.RunRequest) (exact []string) {
	for _, req := range runs {
		exact = append(exact, req.Exec.Stdin)
		for _, file := range req.Files {
			exact = append(exact, file.Content)
		}
	}
	return exact
}
