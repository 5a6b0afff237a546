package cli_test

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/cli/replay"
)

func TestReplayMatchesAWholeSession(t *testing.T) {
	u := newUser(t)
	id := strings.TrimSpace(u.script(`
		id=$($sandlot create --cwd /work --env GREETING=hello --job gone)
		{
			printf '\377\376' > f; $sandlot cp f $id:/work/f
			$sandlot files mkdir $id a/b; $sandlot files mv $id a c; $sandlot files rm $id c/b
			$sandlot exec $id -c 'echo $GREETING; cat f; ls -R'
			echo piped | $sandlot exec $id cat
			$sandlot exec $id seq 100000
			$sandlot exec $id no-such-program || true
			$sandlot exec $id --timeout 0.1 sleep 900 || true
			$sandlot exec $id --shell s -c x=1
			$sandlot exec $id --shell s -c 'echo $x'
			$sandlot shell $id --close s
			$sandlot exec $id --shell s -c 'echo $x'
			$sandlot process start $id --name a --login --whole-output sleep 900
			$sandlot process start $id --name b sleep 900
			$sandlot process start $id --name left sleep 900
			$sandlot process signal --leader-only $id a TERM
			$sandlot process attach $id a || true
			$sandlot process kill $id b
			$sandlot job rm gone
		} > /dev/null 2>&1
		echo $id`))
	report := parse[replay.Report](t, u.ok("replay", id, "--json", "--max-pause", "0"))
	if !report.Matched || report.Commands < 10 || report.Uploads != 1 || report.PathChanges != 3 {
		t.Errorf("got %+v, %+v", report, report.Difference)
	}
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")
}

func TestReplayStopsAtADifferenceOrACut(t *testing.T) {
	u := newUser(t)
	id := u.ok("create")
	u.ok("exec", id, "true")
	u.ok("exec", id, "-c", "echo same; cat /proc/sys/kernel/random/uuid")
	got := u.run(strings.NewReader(u.ok("events", id)), "replay", "--max-pause", "0", "-")
	for _, want := range []string{"first difference", "random/uuid", "stdout, line 2", "1 command and"} {
		if got.status != 1 || !strings.Contains(got.stdout, want) {
			t.Errorf("no %q in %+v", want, got)
		}
	}

	id = strings.TrimSpace(u.script(`id=$($sandlot create); head -c 3000000 /dev/zero > big; $sandlot cp big $id:/tmp; echo $id`))
	if got := u.run(nil, "replay", "--max-pause", "0", id); got.status != 1 || !strings.Contains(got.stdout, "was cut") {
		t.Errorf("a large upload: %+v", got)
	}
	if got := u.run(strings.NewReader("\n{}"), "replay", "-"); got.status != 1 || !strings.Contains(got.stderr, "line 2") {
		t.Errorf("no trajectory: %+v", got)
	}
	for _, when := range []string{`"yesterday"`, `"2026-01-02 15:04:05"`, "1767366245"} {
		got := u.run(strings.NewReader("\n"+`{"type": "created", "time": `+when+"}"), "replay", "-")
		if got.status != 1 || !strings.Contains(got.stderr, `line 2: field "time"`) || !strings.Contains(got.stderr, when) {
			t.Errorf("a bad time: %+v", got)
		}
	}
}
