package cli_test

import (
	"os"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/demo"
)

func TestDemoPassesAndLeavesNothing(t *testing.T) {
	scratch := t.TempDir()
	report := parse[demo.Report](t, newUser(t).with("TMPDIR="+scratch).ok("demo", "--json", "--programs", "24"))
	if !report.OK || report.Correct != 24 || len(report.Mischief) != 5 || len(report.Tasks) != 5 {
		t.Errorf("got %+v", report)
	}
	for _, task := range report.Tasks {
		if task.Cheat == "" || len(task.Restored) == 0 {
			t.Errorf("no cheat was undone: %+v", task)
		}
	}
	left, err := os.ReadDir(scratch)
	check(t, err)
	equal(t, "files left", len(left), 0)
}
