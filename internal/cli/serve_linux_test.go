package cli_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

// serve returns a server once it is ready, and what it printed.
func (u *user) serve() (*process, map[string]string) {
	p := u.start("serve", "--listen", "127.0.0.1:0", "--pool", "2", "--json")
	return p, parse[map[string]string](u.t, p.line())
}

func (p *process) stop() {
	p.user.t.Helper()
	check(p.user.t, p.Process.Signal(syscall.SIGTERM))
	p.wantStatus(0)
}

func TestServeKeepsItsKeyAndSandboxes(t *testing.T) {
	u := newUser(t)
	server, started := u.serve()
	info, err := os.Stat(started["key_file"])
	check(t, err)
	equal(t, "the key's mode", info.Mode(), 0o600)
	key, err := os.ReadFile(started["key_file"])
	check(t, err)

	remote := u.with("SANDLOT_URL="+started["url"], "SANDLOT_API_KEY="+string(key))
	id := remote.ok("create")
	equal(t, "a command beside the server", u.ok("exec", id, "-c", "echo kept | tee /tmp/f"), "kept")
	equal(t, "its node's pool", parse[api.NodeInfo](t, u.ok("info", "--json")).PoolSize, 2)
	if got := remote.with("SANDLOT_API_KEY=wrong").run(nil, "ls"); got.status != 1 || !strings.Contains(got.stderr, "key is wrong") {
		t.Errorf("a wrong key: %+v", got)
	}
	server.stop()
	equal(t, "status with no server", remote.run(nil, "exec", id, "true").status, 125)

	server, started = u.serve()
	equal(t, "after a restart", remote.with("SANDLOT_URL="+started["url"]).ok("exec", id, "cat", "/tmp/f"), "kept")
	server.stop()
}

func TestServeWithAGivenKeyTakesTheBlameForStopping(t *testing.T) {
	t.Parallel() // it spends its time in the server's grace
	u := newUser(t).with("SANDLOT_API_KEY=given")
	server, started := u.serve()
	if _, err := os.Stat(filepath.Join(u.data, "api-key")); err == nil {
		t.Error("a key was stored")
	}
	if got := u.run(nil, "serve", "--listen", "127.0.0.1:0"); got.status != 1 || !strings.Contains(got.stderr, "--data") {
		t.Errorf("a second server: %+v", got)
	}
	remote := u.with("SANDLOT_URL=" + started["url"])
	cut := remote.start("exec", remote.ok("create"), "-c", "head -n 1; sleep 900")
	// Its input is a call of its own, which must be in flight too: one that came later would be cut off.
	_, err := cut.stdin.WriteString("up\n")
	check(t, err)
	cut.line()
	server.stop()
	cut.wantStatus(125)
	equal(t, "its error", cut.stderr.String(), "sandlot: the node is stopping\n")
}

func TestCommandsShareADataDirectory(t *testing.T) {
	u := newUser(t)
	var commands sync.WaitGroup
	for i := range 6 {
		commands.Go(func() {
			for j := range 4 {
				equal(t, "output", u.ok("run", "echo", fmt.Sprint(i, j)), fmt.Sprint(i, j))
			}
		})
	}
	commands.Wait()
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")
}

func TestHolderLingersWithItsOutputClosed(t *testing.T) {
	u := newUser(t)
	holder := u.start("run", "-c", "echo up; read line; exit 3")
	holder.line()
	visitor := u.start("run", "-c", "echo up; cat")
	visitor.line()
	info, err := os.Stat(filepath.Join(u.data, "api-sockets"))
	check(t, err)
	equal(t, "the sockets' mode", info.Mode().Perm(), 0o700)

	// In a pipeline, the visitor would be waiting for this end.
	fmt.Fprintln(holder.stdin)
	_, err = io.ReadAll(holder.stdout)
	check(t, err)

	fmt.Fprintln(visitor.stdin, "still served")
	equal(t, "output", visitor.line(), "still served")
	visitor.stdin.Close()
	visitor.wantStatus(0)
	holder.wantStatus(3)
}

func TestKilledHolderIsReplaced(t *testing.T) {
	u := newUser(t)
	id := u.ok("create")
	holder := u.start("exec", id, "-c", "echo up; sleep 900")
	holder.line()
	check(t, holder.Process.Kill())
	holder.wantStatus(-1)
	equal(t, "output", u.ok("exec", id, "echo", "adopted"), "adopted")
}
