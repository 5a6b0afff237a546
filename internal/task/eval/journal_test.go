package eval

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sandlot-rl/sandlot/api"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func resultOf(agent Agent, rollout int, cause *api.Error) *Result {
	r := &Result{Rollout: rollout, Agent: agent.name, AgentDigest: agent.digest}
	if r.TaskID, r.Cause = "task-1", cause; cause == nil {
		r.Reward = new(0.0)
	}
	return r
}

func lineOf(t *testing.T, r *Result) string {
	var line strings.Builder
	check(t, StreamJournal(&line).add(r))
	return line.String()
}

func TestAJournalGoesOnFromWhatCounts(t *testing.T) {
	wrecked, third := lineOf(t, resultOf(Nop(), 1, api.Errorf(api.CodeNoVerdict, "none"))), lineOf(t, resultOf(Nop(), 2, nil))
	whole := lineOf(t, resultOf(Nop(), 0, nil)) + wrecked
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole)
	check(t, err)
	for name, text := range map[string]string{
		"whole":            whole,
		"torn":             whole + third[:len(third)/2],
		"torn early":       whole + third[:3],
		"after a cut":      whole + "\x00\x00\x00",
		"no last newline":  strings.TrimSpace(whole),
		"saved on Windows": "\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n"),
		"UTF-16":           wide,
		"with a lost one":  lineOf(t, resultOf(Nop(), 2, api.Errorf(api.CodeSandboxLost, "gone"))) + whole,
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "out.jsonl")
			check(t, os.WriteFile(path, []byte(text), 0o640))
			j, err := OpenJournal(path, Nop())
			check(t, err)
			if len(j.earlier) != 2 || j.earlier[member{"task-1", 1}].Cause.Code != api.CodeNoVerdict {
				t.Errorf("it has %v", j.earlier)
			}
			check(t, j.add(resultOf(Nop(), 2, nil)))
			check(t, j.Close())
			got, _ := os.ReadFile(path)
			if files, _ := os.ReadDir(filepath.Dir(path)); string(got) != whole+third || len(files) != 1 {
				t.Errorf("%d files, and %q", len(files), got)
			}
		})
	}
}

func TestOtherFilesAreLeftAsTheyAre(t *testing.T) {
	line := lineOf(t, resultOf(Nop(), 0, nil))
	for text, want := range map[string]string{
		"my notes":                            "line 1: it is no result",
		line + `{"task": "a", "reward": 1}`:   "line 2: it is no result",
		line[:30] + "\n" + line:               "line 1: it is cut short",
		lineOf(t, resultOf(Oracle(), 0, nil)): `another agent, or from other settings ("oracle")`,
	} {
		path := filepath.Join(t.TempDir(), "out.jsonl")
		check(t, os.WriteFile(path, []byte(text), 0o644))
		_, err := OpenJournal(path, Nop())
		got, _ := os.ReadFile(path)
		if files, _ := os.ReadDir(filepath.Dir(path)); !strings.Contains(fmt.Sprint(err), want) || string(got) != text || len(files) != 1 {
			t.Errorf("%q: %v, with %d files and %q", text, err, len(files), got)
		}
	}
}

func TestAJournalHasOneRunAndRemembersItsJob(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "out.jsonl")
	first, err := OpenJournal(path, Nop())
	check(t, err)
	check(t, first.noteJob("job-1"))
	if _, err := OpenJournal(path, Nop()); !strings.Contains(fmt.Sprint(err), "another sandlot eval") {
		t.Errorf("a second run: %v", err)
	}
	check(t, first.Close())
	next, err := OpenJournal(path, Nop())
	check(t, err)
	if check(t, next.Close()); next.leftJob != "job-1" {
		t.Errorf("the job left is %q", next.leftJob)
	}
}
