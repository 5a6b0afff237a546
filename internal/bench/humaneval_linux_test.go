package bench

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

const doubling = `{"prompt": "def f(x):\n", "canonical_solution": "  return 2*x\n", "test": "def check(f): assert f(2) == 4", "entry_point": "f"}` + "\r\n"

func problemsFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestHumanEvalCountsOnlyRightSolutions(t *testing.T) {
	opts := tinyRun(t)
	opts.Only, opts.Rollouts = []string{humanEvalName}, 2
	opts.HumanEval = problemsFile(t, "two.jsonl", "\uFEFF"+doubling+strings.Replace(doubling, "2*x", "3*x", 1))
	report, err := Run(t.Context(), opts, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	result := report.Results[0]
	requireNoFaults(t, result)
	for _, i := range []int{0, 3} {
		if f := result.Figures[i]; !strings.HasPrefix(f.Name, "rewards of 1") || f.Value != 2 || f.Verdict != Missed {
			t.Errorf("two of the four rollouts should pass:\n%s", result)
		}
	}
}

func TestBadHumanEvalIsRefusedAtOnce(t *testing.T) {
	for want, path := range map[string]string{
		"--humaneval":      "",
		"no such file":     filepath.Join(t.TempDir(), "missing.jsonl"),
		"no problem":       problemsFile(t, "empty.jsonl", "\n"),
		"gzip":             problemsFile(t, "plain.jsonl.gz", doubling),
		"line 2: it lacks": problemsFile(t, "short.jsonl", doubling+"{}"),
	} {
		opts := DefaultOptions()
		opts.Only, opts.HumanEval = []string{humanEvalName}, path
		if _, err := Run(t.Context(), opts, io.Discard); api.CodeOf(err) != api.CodeInvalidRequest || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
