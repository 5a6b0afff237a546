package cli_test

import (
	"regexp"
	"strings"
	"testing"
)

func TestSimulateSaysThatItSimulates(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	day := u.ok("simulate", "--sandboxes", "20", "--peak", "5", "--nodes", "1", "--gateways", "1", "--status-seconds", "60")
	if !strings.HasPrefix(day, "SIMULATION") || !regexp.MustCompile(`sandboxes +20 +20 +20`).MatchString(day) {
		t.Errorf("got %s", day)
	}
	cost := parse[struct {
		Simulation bool
		Costs      []struct{ Nodes int }
	}](t, u.ok("simulate", "cost", "--nodes", "10,20", "--requests", "50", "--json"))
	if !cost.Simulation || len(cost.Costs) != 2 || cost.Costs[1].Nodes != 20 {
		t.Errorf("got %+v", cost)
	}
	for flags, want := range map[string]string{"--baseline best": `not "best"`, "--target 2": "the target must be", "cost --nodes 3": "nodes must be from 10"} {
		if got := u.run(nil, strings.Fields("simulate "+flags)...); got.status == 0 || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: %+v", flags, got)
		}
	}
}
