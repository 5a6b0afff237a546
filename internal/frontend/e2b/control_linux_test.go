package e2b_test

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/signing"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// These hold the control plane to what the Python SDK demands: the exact status, and each required field.

const onHost = `{"templateID": "host"}`

func (r *rig) minutesLeft(s *sandbox) float64 {
	end := must(time.Parse(time.RFC3339, r.do(200, "GET "+s.path, "").object(detailFields).text("endAt")))
	return time.Until(end).Round(10 * time.Minute).Minutes()
}

func (r *rig) state(s *sandbox) string {
	return r.do(200, "GET "+s.path, "").object(detailFields).text("state")
}

func TestALifeOnTheOldRoutesAndTheNew(t *testing.T) {
	r := newRig(t)
	for _, version := range []string{"", "/v2"} {
		s := r.enter(r.do(201, "POST "+version+"/sandboxes",
			`{"templateID": "base", "timeout": 3600, "metadata": {"a": "b"}, "envVars": {"X": "y"}, "secure": true, "allow_internet_access": true, "autoPause": false}`,
		).object(sandboxFields + " envdAccessToken:string domain:string"))
		r.equal("its ID's form", regexp.MustCompile(`^[a-z0-9]+$`).MatchString(s.id), true)
		r.equal("inside", s.sh("echo $X $HOME; sudo id -u"), "y /home/user\n0\n")
		info := r.do(200, "GET "+s.path, "").object(detailFields)
		r.equal("its record", []any{info["templateID"], info["state"], info["metadata"], info["lifecycle"]}, "[base running map[a:b] map[autoResume:false onTimeout:kill]]")

		connect := "POST " + version + s.path + "/connect"
		r.do(200, connect, `{"timeout": 60}`).object(sandboxFields)
		r.equal("after a shorter connect", r.minutesLeft(s), 60)
		r.do(200, connect, `{"timeout": 7200}`)
		r.equal("after a longer one", r.minutesLeft(s), 120)
		r.do(204, "POST "+s.path+"/timeout", `{"timeout": 1200}`)
		r.equal("after a shorter timeout", r.minutesLeft(s), 20)

		r.do(204, "POST "+s.path+"/pause", "")
		r.fails(409, "POST "+s.path+"/pause", "{}", "already paused")
		r.equal("paused", []any{r.state(s), r.minutesLeft(s)}, []any{"paused", 30 * 24 * 60})
		resumed := r.do(201, connect, `{"timeout": 600}`).object(sandboxFields)
		r.equal("resumed", []any{r.state(s), r.minutesLeft(s), resumed["envdAccessToken"]}, []any{"running", 10, s.handle["envdAccessToken"]})
		r.fails(409, "POST "+s.path+"/resume", "{}", "already running")
		r.do(204, "POST "+s.path+"/pause", `{"memory": true}`)
		r.do(201, "POST "+s.path+"/resume", `{"timeout": 600, "autoPause": false}`).object(sandboxFields)

		const metricFields = "timestamp:time timestampUnix:int cpuCount:int cpuUsedPct:number memUsed:int memTotal:int memCache:int diskUsed:int diskTotal:int"
		r.equal("its memory", r.do(200, "GET "+s.path+"/metrics?start=1", "").objects(metricFields)[0]["memTotal"], float64(1<<30))
		r.equal("samples of long ago", len(r.do(200, "GET "+s.path+"/metrics?end=1", "").objects(metricFields)), 0)

		r.do(204, "POST "+s.path+"/pause", "")
		r.do(204, "DELETE "+s.path, "")
		for _, request := range []string{
			"GET " + s.path, "DELETE " + s.path, connect, "GET " + s.path + "/metrics", "PUT " + s.path + "/network",
			"POST " + s.path + "/pause", "POST " + s.path + "/fork", "POST " + s.path + "/snapshots",
		} {
			r.fails(404, request, "", s.id)
		}
		r.fails(404, "POST "+s.path+"/timeout", `{"timeout": 1}`, s.id)
	}
}

func TestATimeoutKillsOrPauses(t *testing.T) {
	r := newRig(t)
	killed := r.create(onHost)
	woken := r.create(`{"templateID": "host", "autoPause": true, "autoResume": {"enabled": true}}`)
	rebooted := r.create(`{"templateID": "host", "autoPause": true, "autoPauseMemory": false}`)
	const traces = "cat /file; cat /dev/shm/file 2>/dev/null || echo no memory"
	for _, s := range []*sandbox{killed, woken, rebooted} {
		s.sh("echo disk >/file; echo memory >/dev/shm/file")
		if s == rebooted { // whose own pauses keep all
			r.do(204, "POST "+s.path+"/pause", "")
			r.do(201, "POST "+s.path+"/connect", "")
			r.equal("after a pause", s.sh(traces), "disk\nmemory\n")
		}
		r.do(204, "POST "+s.path+"/timeout", `{"timeout": 0}`)
	}
	testenv.Eventually(t, "two are paused, and one is gone", func() bool {
		return len(r.do(200, "GET /v2/sandboxes", "").objects(detailFields)) == 2 && r.state(woken)+r.state(rebooted) == "pausedpaused"
	})
	killed.fails(502, "GET /health", "", "The sandbox was not found")
	rebooted.fails(502, "GET /health", "", "The sandbox was not found")
	r.equal("a read that wakes it", string(woken.do(200, "GET /files?path=/dev/shm/file", "").body), "memory\n")
	r.equal("its state", r.state(woken), "running")
	r.do(201, "POST "+rebooted.path+"/connect", "")
	r.equal("after its timeout", rebooted.sh(traces), "disk\nno memory\n")
	r.equal("snapshots left", len(must(r.node.ListSnapshots(t.Context(), api.SnapshotListRequest{})).Snapshots), 0)
}

func TestListsFilterAndPage(t *testing.T) {
	r := newRig(t)
	must(r.node.Create(t.Context(), api.CreateRequest{}))
	var ids []string
	for i := range 3 {
		ids = append(ids, r.create(fmt.Sprintf(`{"templateID": "host", "metadata": {"n": "%d", "odd key&": "100%% a=b+c"}}`, i)).id)
	}
	r.do(204, "POST /sandboxes/"+ids[1]+"/pause", "")
	list := func(path string) (found []string, next string) {
		got := r.do(200, "GET "+path, "")
		for _, o := range got.objects(detailFields) {
			found = append(found, o.text("sandboxID"))
		}
		return found, got.Header.Get("X-Next-Token")
	}
	filter := url.QueryEscape(url.Values{"n": {"2"}, url.QueryEscape("odd key&"): {url.QueryEscape("100% a=b+c")}}.Encode())
	since := url.QueryEscape(r.do(200, "GET /sandboxes/"+ids[1], "").object(detailFields).text("startedAt"))
	for path, want := range map[string][]string{
		"/sandboxes":                            {ids[2], ids[0]},
		"/v2/sandboxes":                         {ids[2], ids[1], ids[0]},
		"/v2/sandboxes?state=running,paused":    {ids[2], ids[1], ids[0]},
		"/v2/sandboxes?state=paused":            {ids[1]},
		"/v2/sandboxes?metadata=" + filter:      {ids[2]},
		"/v2/sandboxes?template=host&order=asc": ids,
		"/v2/sandboxes?template=other":          nil,
		"/v2/sandboxes?startedAfter=" + since:   {ids[2], ids[1]},
	} {
		found, next := list(path)
		r.equal(path, []any{found, next}, []any{want, ""})
	}
	first, next := list("/v2/sandboxes?limit=2")
	r.do(204, "DELETE /sandboxes/"+first[1], "")
	rest, next := list("/v2/sandboxes?limit=2&nextToken=" + next)
	r.equal("the pages", []any{first, rest, next}, []any{[]string{ids[2], ids[1]}, ids[:1], ""})
	for _, query := range []string{"state=asleep", "order=up", "limit=0", "nextToken=x", "startedAfter=noon", "metadata=x"} {
		r.fails(400, "GET /v2/sandboxes?"+query, "", query[:5])
	}
}

func TestForksAndSnapshotsWithoutCRIU(t *testing.T) {
	r := newRig(t, func(cfg *node.Config) { cfg.CRIUPath = "/missing" })
	s := r.create(`{"templateID": "host", "metadata": {"a": "b"}}`)
	s.sh("echo one >/file")
	forks := r.do(201, "POST "+s.path+"/fork", `{"count": 2, "timeout": 600}`).objects("sandbox:object")
	fork := r.enter(forks[1].at("sandbox").require(t, sandboxFields))
	r.equal("a fork", []any{string(fork.do(200, "GET /files?path=/file", "").body), r.minutesLeft(fork)}, []any{"one\n", 10})

	const fields = "snapshotID:string names:array"
	unnamed := r.do(201, "POST "+s.path+"/snapshots", "{}").object(fields)
	r.do(201, "POST "+s.path+"/snapshots", `{"name": "Saved"}`)
	s.sh("echo two >/file")
	named := r.do(201, "POST "+s.path+"/snapshots", `{"name": "saved"}`).object(fields)
	r.equal("their names", []any{unnamed["names"], named}, "[[] map[names:[saved:default] snapshotID:saved:default]]")
	r.equal("listed", r.do(200, "GET /snapshots?sandboxID="+s.id, "").objects(fields), []object{named, unnamed})
	r.equal("by name", r.do(200, "GET /snapshots?name=saved", "").objects(fields), []object{named})
	r.equal("of another", len(r.do(200, "GET /snapshots?sandboxID="+fork.id, "").objects(fields)), 0)
	r.equal("from the first", r.create(`{"templateID": "`+unnamed.text("snapshotID")+`"}`).sh("cat /file"), "one\n")
	r.equal("from the latest of a name", r.create(`{"templateID": "saved"}`).sh("cat /file"), "two\n")
	r.do(204, "DELETE /templates/saved:default", "")
	r.fails(404, "DELETE /templates/team/saved:default", "", "saved")
	r.fails(404, "POST /sandboxes", `{"templateID": "saved"}`, `template "saved" not found`)

	s.sh("sleep 900 >/dev/null 2>&1 &")
	r.fails(501, "POST "+s.path+"/fork", "", "CRIU")
	r.fails(501, "POST "+s.path+"/snapshots", "", "CRIU")
	r.do(201, "POST "+s.path+"/snapshots", `{"memory": false}`)
}

// No packet is sent here.
func TestNetworkRulesBecomeAPolicy(t *testing.T) {
	closed := newRig(t)
	open := closed.restarted(func(o *e2b.Options) { o.Internet = true })
	s := open.create(onHost)
	policy := func() any {
		if network := must(open.node.Get(t.Context(), s.id)).Network; network != nil {
			return []any{network.Allow, network.Except}
		}
		return "none"
	}
	open.equal("by default", policy(), "[[*] []]")
	for body, want := range map[string][2]string{
		`{}`:                               {"[[*] []]", "none"},
		`{"allow_internet_access": false}`: {"none", "none"},
		`{"denyOut": ["0.0.0.0/0"]}`:       {"none", "none"},
		`{"denyOut": ["203.0.113.0/24", "::/0"], "allowOut": ["203.0.113.9"]}`: {"[[203.0.113.9 *] [203.0.113.0/24]]", "[[203.0.113.9] []]"},
		`{"denyOut": ["0.0.0.0/0"], "allowOut": ["*.example"]}`:                {"[[*.example] []]", "[[*.example] []]"},
		`{"denyOut": ["203.0.113.9"], "allowOut": ["0.0.0.0/0"]}`:              {"[[*] []]", "none"},
	} {
		for i, r := range []*rig{open, closed} {
			r.do(204, "PUT "+s.path+"/network", body)
			r.equal(body, policy(), want[i])
		}
	}
	open.do(204, "PUT "+s.path+"/network", `{"denyOut": ["203.0.113.9"], "allowOut": ["a.example"]}`)
	open.equal("its record", open.do(200, "GET "+s.path, "").object("allowInternetAccess:bool")["network"],
		"map[allowOut:[a.example] allowPublicTraffic:true denyOut:[203.0.113.9]]")
}

func TestWhatCannotBeDoneIsRefusedByName(t *testing.T) {
	r := newRig(t)
	for body, cause := range map[string]string{
		`{"volumeMounts": [{"name": "a", "path": "/a"}]}`: "volumes",
		`{"mcp": {}}`:                                      "MCP gateway",
		`{"iam": {"tokens": {}}}`:                          "IAM",
		`{"network": {"rules": {"a": []}}}`:                "network.rules",
		`{"network": {"egressProxy": {"address": "a:1"}}}`: "egressProxy",
		`{"network": {"dnsServers": ["203.0.113.9"]}}`:     "dnsServers",
		`{"network": {"denyOut": ["a.example"]}}`:          "denyOut",
		`{"network": {"httpsPorts": [0]}}`:                 "httpsPorts",
		`{"network": {"maskRequestHost": "a\r\nb: c"}}`:    "maskRequestHost",
		`{"gpu": 1}`:          `the field "gpu"`,
		`{"timeout": -1}`:     "timeout",
		`{"timeout": "soon"}`: "timeout",
		`{"metadata": {"sandlot.project": "other"}}`: "sandlot.project",
		`{"autoPauseMemory": false}`:                 "needs autoPause",
		`{`:                                          "malformed",
	} {
		r.fails(400, "POST /v2/sandboxes", body, cause)
	}
	r.fails(400, "GET /v2/sandboxes?label=a", "", `the query parameter "label"`)
	r.fails(501, "GET /sandboxes/metrics?sandbox_ids=a", "", "does not support")
	r.fails(501, "POST /volumes", "{}", "does not support")
	r.fails(501, "PATCH /sandboxes/x", "{}", "does not support")
	r.equal("sandboxes made", len(must(r.node.List(t.Context(), api.ListRequest{})).Sandboxes), 0)
	r.do(418, "GET /v1/sandboxes", "")
	r.with("Host", "10-node.example").do(418, "GET /healthz", "")
}

func TestKeysProjectsAndTheDoor(t *testing.T) {
	admin := newRig(t)
	red, blue := admin.as("red"), admin.as("blue")
	admin.equal("a key's form", regexp.MustCompile(`^e2b_[0-9a-f]+$`).MatchString(red.header.Get("X-API-Key")), true)
	s := red.with("Idempotency-Key", "once").create(onHost)
	admin.equal("a repeat", red.with("Idempotency-Key", "once").create(onHost).id, s.id)
	admin.with("X-API-Key", "").fails(401, "GET /v2/sandboxes", "", "E2B_API_KEY")
	admin.with("X-API-Key", s.handle.text("envdAccessToken")).fails(401, "GET "+s.path, "", "E2B_API_KEY")
	admin.as("red", api.ScopeRead).fails(403, "POST "+s.path+"/connect", "", "scope run")

	admin.equal("what another project lists", len(blue.do(200, "GET /v2/sandboxes", "").objects("")), 0)
	for _, request := range []string{"GET " + s.path, "DELETE " + s.path, "POST " + s.path + "/connect", "PUT " + s.path + "/network"} {
		blue.fails(404, request, "", s.id)
	}
	red.do(201, "POST "+s.path+"/snapshots", `{"name": "ours"}`)
	blue.fails(404, "POST /sandboxes", `{"templateID": "ours"}`, "not found")
	other := blue.create(`{"templateID": "base"}`)
	other.with("E2b-Sandbox-Id", s.id).fails(401, "GET /files?path=/etc/passwd", "", "access token")

	must(admin.options.Access.SetProject(api.Project{Name: "red", Quota: api.Quota{Sandboxes: 1}}))
	red.fails(429, "POST /sandboxes", onHost, "quota")

	successor := admin.as("red")
	_, revoked := signing.Key(red.header.Get("X-API-Key"))
	admin.equal("revoking", admin.options.Access.RevokeKey(revoked), nil)
	s.fails(401, "GET /files?path=/etc/passwd", "", "revoked")
	successor.enter(successor.do(200, "POST "+s.path+"/connect", "").object(sandboxFields)).do(200, "GET /files?path=/etc/passwd", "")

	for cause, change := range map[string]func(*e2b.Options){
		"--e2b=false":       func(o *e2b.Options) { o.Enabled = false },
		"signed requests":   func(o *e2b.Options) { o.RequireSignatures = true },
		"takes no requests": func(o *e2b.Options) { o.Sources = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")} },
	} {
		admin.restarted(change).fails(403, "GET /v2/sandboxes", "", cause)
		other.restarted(change).fails(403, "GET /files?path=/etc/passwd", "", cause)
		other.restarted(change).with("E2b-Sandbox-Port", "80").fails(403, "GET /", "", cause)
	}
}
