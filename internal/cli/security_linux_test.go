package cli_test

import (
	"io"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestWhatWouldDoNothingIsRefused(t *testing.T) {
	u := newUser(t)
	u.refused(api.CodeInvalidRequest, "create", "--network-mbps", "5")
	u.refused(api.CodeInvalidRequest, "network", u.ok("create"), "--none", "--network-mbps", "5")
	for _, args := range [][]string{{"project", "ls"}, {"key", "ls"}, {"key", "create", "--project", "a"}, {"audit", "--admin"}} {
		u.refused(api.CodeHostUnsupported, args...)
	}
}

func TestADeniedProgramIsNamedAndEventsAreFollowed(t *testing.T) {
	server, admin, _ := newUser(t).serveWith()
	defer server.stop()
	const notice = `"touch" was killed as it started`
	if got := admin.run(nil, "run", "--deny-program", "touch", "touch", "/f"); got.status != 137 || !strings.Contains(got.stderr, notice) {
		t.Errorf("run: %+v", got)
	}
	id := admin.ok("create", "--deny-program", "touch")
	follower := admin.start("events", "--follow", id)
	equal(t, "the first event", parse[api.Event](t, follower.line()).Type, api.EventCreated)
	if got := admin.run(nil, "exec", id, "-c", "touch /f; true"); got.status != 0 || !strings.Contains(got.stderr, notice) {
		t.Errorf("exec: %+v", got)
	}
	for found := false; !found; { // while the sandbox lives
		found = parse[api.Event](t, follower.line()).Type == api.EventFinding
	}
	admin.ok("exec", id, "true")
	admin.ok("rm", id)
	rest, err := io.ReadAll(follower.lines)
	check(t, err)
	lines := strings.Split(strings.TrimSpace(string(rest)), "\n")
	equal(t, "the last event", parse[api.Event](t, lines[len(lines)-1]).Type, api.EventDestroyed)
	follower.wantStatus(0)
}
