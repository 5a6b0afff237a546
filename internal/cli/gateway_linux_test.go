package cli_test

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/otlp/otlptest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestCommandsAndMCPWorkThroughReplicasByTurns(t *testing.T) {
	t.Parallel()
	var admin *user
	var nodes, replicas []string
	receiver := otlptest.Start(t)
	for range 2 {
		server, its, address := newUser(t).with("OTEL_EXPORTER_OTLP_HEADERS=", "OTEL_SERVICE_NAME=").serveWith("--monitor=false", "--otlp-endpoint", receiver.URL)
		defer server.stop()
		admin, nodes = its, append(nodes, address)
	}
	for range 2 {
		replica := admin.start("gateway", "--listen", "127.0.0.1:0", "--json", "--otlp-endpoint", receiver.URL, "--nodes", strings.Join(nodes, ","))
		defer replica.stop()
		replicas = append(replicas, parse[map[string]string](t, replica.line())["url"])
	}
	admin = admin.with("SANDLOT_URL=" + testenv.Balance(t, replicas...))
	equal(t, "nodes that are up", strings.Count(admin.ok("node", "ls"), " up "), 2)

	team, _ := admin.project("team")
	team.refused(api.CodeForbidden, "node", "ls")
	team.refused(api.CodeForbidden, "alerts")
	equal(t, "nodes with an alert on health", strings.Count(admin.ok("alerts", "--all"), "SandlotUnhealthy "), 2)
	equal(t, "it is listed while it is ok", strings.Contains(admin.ok("alerts"), "SandlotUnhealthy"), false)
	equal(t, "a project's script", team.script(`
		$sandlot job open run > /dev/null
		id=$($sandlot create --job run --count 4 | tail -1)
		echo one > f; $sandlot cp f $id:/f
		$sandlot pause --job run > /dev/null
		echo two | $sandlot exec $id -- cat /f -
		$sandlot job rm run > /dev/null
		$sandlot ls -q`), "one\ntwo\n")

	p, c := team.mcpOverStdio()
	c.Work()
	check(t, p.stdin.Close())
	p.wantStatus(0)
	equal(t, "what is left", admin.holds(), 0)
	equal(t, "the audit log", len(parse[api.AuditList](t, admin.ok("audit", "--admin", "--json")).Entries), 2)
	checkLogsAndTraces(admin, team, receiver)
}
