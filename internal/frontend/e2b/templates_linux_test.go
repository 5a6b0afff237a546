package e2b_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const (
	statusFields = "templateID:string buildID:string status:string logs:array logEntries:array"
	copyOfHash   = `{"type": "COPY", "args": ["f", "/f", "", ""], "force": false, "filesHash": "hash"}`
)

// build has the requests that follow the first.
type build struct {
	*rig
	id, start, status, link string
}

func (r *rig) requestBuild(name string) *build {
	r.Helper()
	got := r.do(202, "POST /v3/templates", `{"name": "`+name+`", "cpuCount": 1, "memoryMB": 256}`).
		object("templateID:string buildID:string public:bool names:array tags:array aliases:array")
	template, id := "/templates/"+got.text("templateID"), got.text("buildID")
	r.equal("the build's ID", uuid.Validate(id), nil)
	return &build{r, id, "POST /v2" + template + "/builds/" + id, "GET " + template + "/builds/" + id + "/status", "GET " + template + "/files/hash"}
}

// uploadRequest is to be sent with no key.
func (b *build) uploadRequest() (request string, present any) {
	b.Helper()
	got := b.do(201, b.link, "").object("present:bool url:string")
	return "PUT " + strings.TrimPrefix(got.text("url"), b.url), got["present"]
}

func (b *build) upload(archive []byte) *build {
	b.Helper()
	request, _ := b.uploadRequest()
	b.with("X-API-Key", "").do(200, request, string(archive))
	return b
}

func (b *build) run(body string) (status object) {
	b.Helper()
	b.equal("the length of an empty reply", b.do(202, b.start, body).Header.Get("Content-Length"), "0")
	testenv.Eventually(b.T, "the build has ended", func() bool {
		status = b.do(200, b.status, "").object(statusFields)
		return status["status"] != "building"
	})
	return status
}

func (b *build) succeeds(body string) object {
	b.Helper()
	status := b.run(body)
	if status["status"] != "ready" {
		b.Fatalf("the build ended with %v", status)
	}
	return status
}

func fromBase(steps ...string) string {
	return `{"fromImage": "e2bdev/base", "force": false, "steps": [` + strings.Join(steps, ",") + `]}`
}

func stepOf(kind string, args ...string) string {
	return string(must(json.Marshal(map[string]any{"type": kind, "args": args})))
}

func (r *rig) from(template string) *sandbox {
	r.Helper()
	return r.create(`{"templateID": "` + template + `"}`)
}

func TestATemplatesLife(t *testing.T) {
	r := newRig(t)
	r.fails(404, "GET /templates/aliases/app", "", "app")
	b := r.requestBuild("app:v1")
	r.equal("before its start", b.do(200, b.status, "").object(statusFields)["status"], "waiting")
	_, before := b.uploadRequest()
	_, after := b.upload(it.Gzip(t, it.Tar(t, it.File("f", "copied\n")))).uploadRequest()
	r.equal("present", []any{before, after}, "[false true]")
	entries, _ := b.succeeds(fromBase(copyOfHash, stepOf("RUN", "cat /f | tee ~/g")))["logEntries"].([]any)
	var log []string
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		object(fields).require(t, "timestamp:time level:string message:string step:string")
		log = append(log, fmt.Sprint(fields["level"], " ", fields["step"], " ", fields["message"]))
	}
	r.equal(fmt.Sprint("the step's output is in ", log), slices.Contains(log, "info 2 copied"), true)
	r.equal("a page", r.do(200, b.status+"?logsOffset=1&limit=1", "").object(statusFields)["logEntries"], entries[1:2])
	r.equal("after the last", r.do(200, fmt.Sprint(b.status, "?logsOffset=", len(entries)), "").object(statusFields)["logEntries"], "[]")
	r.fails(400, b.start, fromBase(), "started already")
	r.fails(404, b.link, "", "no build under way")
	r.equal("sandboxes left", len(must(r.node.List(t.Context(), api.ListRequest{})).Sandboxes), 0)
	for _, image := range must(r.node.ListImages(t.Context())).Images {
		r.equal(image.Name+" is the build's", strings.Contains(image.Name, b.id), false)
	}

	// What is finished needs nothing of the process that built it.
	waiting := r.requestBuild("app")
	r = r.restarted(func(*e2b.Options) {})
	r.fails(404, waiting.status, "", "ends with the process that runs it")
	r.equal("its state", r.do(200, b.status, "").object(statusFields)["status"], "ready")
	r.equal("its ID", r.do(200, "GET /templates/aliases/app", "").object("templateID:string public:bool")["templateID"], "app")
	r.equal("the tagged build", r.do(201, "POST /templates/tags", `{"target": "app:v1", "tags": ["default"]}`).object("buildID:string tags:array")["buildID"], b.id)
	r.do(204, "DELETE /templates/tags", `{"name": "app", "tags": ["v1"]}`)
	tags := r.do(200, "GET /templates/app/tags", "").objects("tag:string buildID:string createdAt:time")
	r.equal("its tags", []any{len(tags), tags[0]["tag"], tags[0]["buildID"]}, []any{1, "default", b.id})
	listed := r.do(200, "GET /templates", "").objects("templateID:string buildID:string buildStatus:string names:array cpuCount:int memoryMB:int createdAt:time")
	r.equal("the list", []any{len(listed), listed[0]["memoryMB"]}, "[1 256]")
	r.equal("snapshots", len(r.do(200, "GET /snapshots", "").objects("")), 0)

	s := r.from("app")
	r.do(204, "DELETE /templates/app", "")
	r.fails(404, "DELETE /templates/app", "", "app")
	r.equal("a sandbox of it", s.sh("cat ~/g"), "copied\n")
}

func TestABadBuildSaysWhy(t *testing.T) {
	r := newRig(t)
	for body, cause := range map[string]string{
		`{}`: "the name", `{"name": "a/b"}`: "a/b", `{"name": "a", "tags": ["b c"]}`: "b c", `{"name": "a", "cpuCount": 0}`: "cpuCount",
		`{"name": "a", "minFreeDiskMb": -1}`: "minFreeDiskMb", `{"name": "a", "gpu": 1}`: "gpu",
	} {
		r.fails(400, "POST /v3/templates", body, cause)
	}
	for body, cause := range map[string]string{
		`{}`: "exactly one", `{"fromImage": "a\nRUN b"}`: "no name", fromBase(slices.Repeat([]string{stepOf("USER", "root")}, 401)...): "400 steps",
		`{"fromImage": "a", "startCmd": "` + strings.Repeat("x", 1<<15) + `"}`: "startCmd",
	} {
		b := r.requestBuild("a")
		r.fails(400, b.start, body, cause)
		r.equal("a refused build", r.do(200, b.status, "").object(statusFields)["status"], "error")
	}
	for _, bad := range []struct {
		step, cause string
		upload      []byte
	}{
		{step: stepOf("VOLUME", "/v"), cause: "VOLUME"},
		{step: stepOf("ENV", "A"), cause: "1 arguments"},
		{step: stepOf("USER", "a\nRUN b"), cause: "no USER"},
		{step: stepOf("RUN", "a\x00"), cause: "NUL"},
		{step: stepOf("RUN", strings.Repeat("x", 1<<16)), cause: "bytes"},
		{step: copyOfHash, cause: "not been uploaded"},
		{copyOfHash, "read its upload", []byte("this is no archive")},
		{copyOfHash, "no file, directory or link", it.Tar(t, it.Special("f", '6'))},
		{copyOfHash, "COPY f /f", it.Tar(t, it.File("other", ""))},
	} {
		b := r.requestBuild("a")
		if bad.upload != nil {
			b.upload(bad.upload)
		}
		why := b.run(fromBase(stepOf("USER", "root"), bad.step)).at("reason").require(t, "message:string step:string")
		if why["step"] != "2" || !strings.Contains(why.text("message"), bad.cause) {
			t.Errorf("%.60s: got %v, want step 2 and %q", bad.step, why, bad.cause)
		}
	}
	r.fails(404, "GET /templates/aliases/a", "", "no snapshot")
	r.fails(501, "PATCH /templates/a", `{"public": true}`, "does not support")
}

func TestProjectsKeepTheirTemplatesApart(t *testing.T) {
	admin := newRig(t)
	red, blue := admin.as("red", api.ScopeRun, api.ScopeImages), admin.as("blue", api.ScopeRun, api.ScopeImages)
	admin.as("red", api.ScopeRun).fails(403, "POST /v3/templates", `{"name": "app"}`, "scope images")
	admin.as("red", api.ScopeImages).fails(403, "POST /v3/templates", `{"name": "app"}`, "run")

	reds := red.requestBuild("app").upload(it.Tar(t, it.File("f", "red")))
	blue.fails(404, reds.link, "", "no build under way")
	blues := blue.requestBuild("app")
	blue.fails(404, reds.status, "", "no build")
	blue.fails(404, reds.start, fromBase(), "no build")
	request, present := blues.uploadRequest()
	admin.equal("what another has uploaded is present", present, false)
	unsigned, _, _ := strings.Cut(request, "?")
	for _, request := range []string{unsigned, strings.Replace(request, "/app/", "/other/", 1), strings.Replace(request, "/hash", "/other", 1)} {
		blue.fails(401, request, "", "ticket")
	}
	blues.upload(it.Tar(t, it.File("f", "blue")))
	reds.succeeds(fromBase(copyOfHash))

	for _, other := range []*rig{blue, admin} {
		other.equal("what another lists", len(other.do(200, "GET /templates", "").objects("")), 0)
		for request, body := range map[string]string{
			reds.status: "", "GET /templates/aliases/app": "", "GET /templates/app/tags": "", "DELETE /templates/app": "",
			"POST /templates/tags": `{"target": "app", "tags": ["mine"]}`, "DELETE /templates/tags": `{"name": "app", "tags": ["default"]}`,
			"POST /sandboxes": `{"templateID": "app:` + reds.id + `"}`,
		} {
			other.fails(404, request, body, "app")
		}
		other.equal("a build from it", other.requestBuild("child").run(`{"fromTemplate": "app"}`)["status"], "error")
	}
	blues.succeeds(fromBase(copyOfHash))
	admin.equal("each one's own", []string{red.from("app").sh("cat /f"), blue.from("app").sh("cat /f")}, "[red blue]")

	// Its snapshot would be red:default, which is how the node names one of red's.
	admin.fails(400, "POST /v3/templates", `{"name": "red"}`, "project")
	admin.fails(400, "POST "+admin.create(onHost).path+"/snapshots", `{"name": "red"}`, "project")
}

func TestWithoutCRIUEachSandboxRunsTheStartCommand(t *testing.T) {
	r := newRig(t, func(cfg *node.Config) { cfg.CRIUPath = "/absent" })
	status := r.requestBuild("app").succeeds(`{"fromTemplate": "base", "startCmd": "echo $E2B_SANDBOX_ID >>started; exec sleep 900", "readyCmd": "[ -s started ]"}`)
	r.equal("a warning", strings.Contains(status.text("logs"), "cannot be saved"), true)
	s := r.create(`{"templateID": "app", "timeout": 7200}`)
	r.equal("what has started", s.sh("cat ~/started"), s.id+"\n")
	r.equal("its processes", must(r.node.Usage(t.Context(), s.id)).Processes > 0, true)
	r.equal("its timeout", r.minutesLeft(s), 120)
}

func TestCreatesSucceedWhileATemplateIsReplaced(t *testing.T) {
	r := newRig(t)
	source, replaced := r.create(onHost), make(chan struct{})
	save := "POST " + source.path + "/snapshots"
	r.do(201, save, `{"name": "app"}`)
	go func() {
		defer close(replaced)
		for range 10 {
			response := r.open(save, `{"name": "app"}`)
			response.Body.Close()
			r.equal("a replacement", response.StatusCode, 201)
		}
	}()
	defer func() { <-replaced }()
	for {
		r.do(204, "DELETE "+r.from("app").path, "")
		select {
		case <-replaced:
			r.equal("snapshots", len(must(r.node.ListSnapshots(t.Context(), api.SnapshotListRequest{})).Snapshots), 1)
			return
		default:
		}
	}
}

func TestEveryGatewayServesATemplate(t *testing.T) {
	r := newRig(t)
	cluster := gatewaytest.Start(t, gatewaytest.Options{Nodes: 3, Gateways: 2})
	var fronts []*rig
	for _, g := range cluster.Gateways {
		r.behind = g
		fronts = append(fronts, r.restarted(func(*e2b.Options) {}).as("red", api.ScopeRun, api.ScopeImages))
	}
	read := func(front *rig, template string) string {
		return string(front.from(template).do(200, "GET /files?path=/f", "").body)
	}
	b := fronts[0].requestBuild("app").upload(it.Tar(t, it.File("f", "built")))
	b.succeeds(fromBase(copyOfHash))
	r.equal("its state at another", fronts[1].do(200, b.status, "").object(statusFields)["status"], "ready")
	fronts[1].requestBuild("child").succeeds(`{"fromTemplate": "app"}`)
	r.equal("its file", []string{read(fronts[1], "app"), read(fronts[0], "child")}, "[built built]")

	// A replacement may be made on another node.
	elsewhere := must(cluster.AddNode().Create(t.Context(), api.CreateRequest{Labels: map[string]string{api.ProjectLabel: "red"}}))
	must(cluster.Gateways[0].Exec(t.Context(), elsewhere.ID, api.ExecRequest{Command: "printf replaced >/f"}))
	fronts[0].do(201, "POST /sandboxes/"+elsewhere.ID+"/snapshots", `{"name": "app"}`)
	r.equal("its tags", len(fronts[1].do(200, "GET /templates/app/tags", "").objects("")), 1)
	r.equal("its file", read(fronts[1], "app"), "replaced")
}
