package cli_test

import (
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/mcp/mcptest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (u *user) mcpOverStdio(flags ...string) (*process, *mcptest.Client) {
	p := u.start(append([]string{"mcp"}, flags...)...)
	return p, mcptest.Connect(u.t, &sdk.IOTransport{Reader: p.stdout, Writer: p.stdin}, nil)
}

func (u *user) mcpOverHTTP(flags ...string) (_ *process, url string) {
	p := u.start(append([]string{"mcp", "--listen", "127.0.0.1:0", "--json"}, flags...)...)
	return p, parse[map[string]string](u.t, p.line())["url"]
}

// holds counts the node's sandboxes and snapshots.
func (u *user) holds() int {
	info := parse[api.NodeInfo](u.t, u.ok("info", "--json"))
	return info.Sandboxes + info.Snapshots
}

func refusesKey(t *testing.T, url, key string) {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), mcptest.HTTP(url, key), nil)
	if err == nil {
		session.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "Unauthorized") {
		t.Errorf("the key %q: %v", key, err)
	}
}

func TestMCPOverStdioWithNoServer(t *testing.T) {
	u := newUser(t)
	c := mcptest.Connect(t, &sdk.CommandTransport{Command: u.command("mcp", "--memory-mb", "64", "--env", "GIVEN=yes"), TerminateDuration: hangLimit}, nil)
	equal(t, "the revision", c.InitializeResult().ProtocolVersion, sdk.SupportedProtocolVersions()[0])
	c.Work()
	c.Prints(c.Create(nil), "echo $GIVEN", "yes\n")
	for _, box := range parse[api.SandboxList](t, u.ok("ls", "--json")).Sandboxes {
		if box.MemoryMB != 64 || box.Network != nil {
			t.Errorf("%+v", box)
		}
	}
	check(t, c.Close())
	equal(t, "what is left", u.holds(), 0)
}

func TestMCPSandboxesEndWithTheProcess(t *testing.T) {
	t.Parallel() // it spends its time waiting for a lease
	server, admin, _ := newUser(t).serveWith("--monitor=false")
	defer server.stop()
	for name, end := range map[string]func(*process) error{
		"the end of input": func(p *process) error { return p.stdin.Close() },
		"SIGTERM":          func(p *process) error { return p.Process.Signal(syscall.SIGTERM) },
	} {
		p, c := admin.mcpOverStdio()
		id := c.Create(nil)
		c.Snapshot(id)
		go func() {
			call := &sdk.CallToolParams{Name: "sandbox_run", Arguments: mcptest.Args{"sandbox_id": id, "command": "touch /began; sleep 600", "timeout_seconds": 600}}
			_, _ = c.CallTool(t.Context(), call) // it is never answered
		}()
		admin.ok("exec", id, "-c", "until test -e /began; do sleep 0.01; done")
		check(t, end(p))
		p.wantStatus(0)
		equal(t, "what is left after "+name, admin.holds(), 0)
		equal(t, "its stderr", p.stderr.String(), "")
	}

	p, c := admin.mcpOverStdio("--lease", "3s")
	c.Snapshot(c.Create(nil))
	check(t, p.Process.Kill())
	testenv.Eventually(t, "the lease lapses", func() bool { return admin.holds() == 0 })
}

func TestMCPOverHTTPWithItsOwnKey(t *testing.T) {
	u := newUser(t)
	p, url := u.with("SANDLOT_MCP_KEY=secret").mcpOverHTTP()
	refusesKey(t, url, "wrong")
	mcptest.Connect(t, mcptest.HTTP(url, "secret"), nil).Work()
	equal(t, "what it holds", u.holds(), 3)
	p.stop()
	equal(t, "what is left", u.holds(), 0)
}

func TestMCPOverHTTPWithTheNodesKeys(t *testing.T) {
	server, admin, _ := newUser(t).serveWith("--monitor=false")
	defer server.stop()
	tenant, key := admin.project("team", "--sandboxes", "2")
	p, url := admin.mcpOverHTTP()
	defer p.stop()
	refusesKey(t, url, "wrong")

	c := mcptest.Connect(t, mcptest.HTTP(url, key), nil)
	c.Work()
	equal(t, "the project's sandboxes", len(strings.Fields(tenant.ok("ls", "-q"))), 2)
	c.Fails("create", nil, "quota_exceeded")
	c.Fails("fork", mcptest.Args{"sandbox_id": ""}, "this session has no sandbox")
	c.Fails("fork", mcptest.Args{"sandbox_id": ".."}, "this session has no sandbox")
	check(t, c.Close())
	equal(t, "what is left", admin.holds(), 0)

	c = mcptest.Connect(t, mcptest.HTTP(url, key), nil)
	admin.ok("key", "revoke", parse[api.KeyList](t, admin.ok("key", "ls", "--json")).Keys[0].ID)
	c.Fails("create", nil, "unauthorized", "tell the user")
	refusesKey(t, url, key)

	// With a key of its own it takes no other.
	own, url := admin.with("SANDLOT_MCP_KEY=secret").mcpOverHTTP()
	defer own.stop()
	refusesKey(t, url, "admin")
}

func TestMCPRefusesBadSettings(t *testing.T) {
	u := newUser(t)
	for want, flags := range map[string][]string{
		"SANDLOT_MCP_KEY":    {"--listen", "127.0.0.1:0"},
		"it is empty":        {"--listen", ""},
		"needs --listen":     {"--session-timeout", "5m"},
		"over --max-timeout": {"--timeout", "2m", "--max-timeout", "1m"},
		"from 1s":            {"--lease", "0"},
		"--max-sandboxes":    {"--max-sandboxes", "0"},
		"--max-output-bytes": {"--max-output-bytes", "1"},
		"no pattern":         {"--allow-image", "["},
	} {
		if got := u.run(nil, append([]string{"mcp"}, flags...)...); got.status != 1 || got.stdout != "" || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: %+v", flags, got)
		}
	}
}
