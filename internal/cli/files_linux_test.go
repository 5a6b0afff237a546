package cli_test

import (
	"regexp"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestFilesAreListedAndWatched(t *testing.T) {
	server, u, _ := newUser(t).serveWith()
	defer server.stop()
	id := u.ok("create", "--cwd", "/w")
	watch := u.start("files", "watch", "-r", id, ".")
	equal(t, "the first line", watch.line(), "started")
	u.ok("exec", id, "ln", "-s", "none", "a\x1b")
	equal(t, "a name that a terminal would obey", watch.line(), `created  a\x1b`)
	u.ok("files", "mkdir", "--user", "7:8", id, "d/e")
	equal(t, "the owner", parse[api.FileInfo](t, u.ok("files", "stat", id, "d/e", "--json")).UID, 7)
	if listing := u.ok("files", "ls", "--depth", "2", id); !regexp.MustCompile(`symlink .* /w/a\\x1b -> none\n.* /w/d\ndirectory +0755 .* /w/d/e$`).MatchString(listing) {
		t.Errorf("the listing is %s", listing)
	}
	u.ok("files", "rm", id, "/w")
	watch.wantStatus(1)
}
