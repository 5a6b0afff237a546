package bench

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/jsonl"
)

const problemWorkdir = "/app"

// problem is one line of HumanEval.jsonl.
type problem struct {
	// Prompt is a function without its body.
	Prompt            string `json:"prompt"`
	CanonicalSolution string `json:"canonical_solution"`
	// Test defines check, which takes the function that EntryPoint names.
	Test       string `json:"test"`
	EntryPoint string `json:"entry_point"`
}

func readProblems(path string) (problems []problem, err error) {
	defer func() {
		if err != nil {
			err = api.Errorf(api.CodeInvalidRequest, "read HumanEval from %s: %w", path, err)
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if text, err = gzip.NewReader(file); err != nil {
			return nil, err
		}
	}
	for line, err := range jsonl.Lines(text) {
		var p problem
		if err == nil {
			err = line.Decode(&p, false)
		}
		if err != nil {
			return nil, err
		} else if p.Prompt == "" || p.CanonicalSolution == "" || p.Test == "" || p.EntryPoint == "" {
			return nil, line.Errorf("it lacks a prompt, canonical_solution, test or entry_point")
		}
		problems = append(problems, p)
	}
	if len(problems) == 0 {
		return nil, errors.New("it holds no problem")
	}
	return problems, nil
}

// writeProblems makes a task of each in dir, and returns their directories.
func writeProblems(dir, image string, problems []problem) (tasks []string, _ error) {
	for i, p := range problems {
		tasks = append(tasks, filepath.Join(dir, fmt.Sprintf("problem-%03d", i)))
		if err := writeFiles(tasks[i], map[string]string{
			"task.toml":            taskSettings(image, problemWorkdir),
			"instruction.md":       "Complete this Python code, and save all of it as /app/solution.py.\n\n```python\n" + p.Prompt + "```\n",
			"solution/solution.py": p.Prompt + p.CanonicalSolution,
			"solution/solve.sh":    "#!/bin/bash\ncp /solution/solution.py /app/\n",
			"tests/check.py":       fmt.Sprintf("exec(open('/app/solution.py', encoding='utf-8').read())\n%s\ncheck(%s)\n", p.Test, p.EntryPoint),
			"tests/test.sh":        rewarding("python3 /tests/check.py"),
		}); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}
