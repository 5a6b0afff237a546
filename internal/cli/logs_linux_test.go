package cli_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/otlp/otlptest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (u *user) logs(args ...string) (entries []api.LogEntry) {
	u.t.Helper()
	for line := range strings.Lines(u.ok(append([]string{"logs", "--json"}, args...)...)) {
		entries = append(entries, parse[api.LogEntry](u.t, line))
	}
	return entries
}

func (u *user) logged(args ...string) string {
	u.t.Helper()
	var messages []string
	for _, entry := range u.logs(args...) {
		messages = append(messages, entry.Message)
	}
	return strings.Join(messages, ", ")
}

// checkLogsAndTraces needs a cluster that exports to receiver, in which the project team has run four sandboxes in the job run.
func checkLogsAndTraces(admin, team *user, receiver *otlptest.Receiver) {
	const secret = "hunter2-hunter2"
	t := admin.t
	other, key := admin.project("other")
	id := other.ok("create", "--job", "run", "--secret", "TOKEN="+secret)
	other.run(nil, "exec", id, "/"+secret)
	other.run(nil, "files", "stat", id, "/"+secret)
	other.refused(api.CodeImageNotFound, "create", "--job", "run", "--image", "none", "--secret", "TOKEN="+secret)
	other.ok("pause", id)
	other.ok("rm", id)

	lines := other.logs(id)
	equal(t, "a sandbox's lines", other.logged("--sandbox", id), "created, exec failed, paused, destroyed")
	if len(lines) != 4 {
		t.FailNow()
	}
	created, node := lines[0], id[:6]
	equal(t, "the first", fmt.Sprint(created.Node, " ", created.Job, " ", created.Project, " ", created.Attributes["image"]), node+" run other host")
	equal(t, "the last two", other.logged(id, "--last", "2"), "paused, destroyed")
	equal(t, "a period", other.logged(id, "--since", lines[2].Time.Format(time.RFC3339Nano), "--until", lines[3].Time.Format(time.RFC3339Nano)), "paused")
	equal(t, "its node's", admin.logged(id, "--node", node, "--last", "0", "--since", "1h"), "created, exec failed, paused, destroyed")
	equal(t, "another node's", admin.logged(id, "--node", "nosuch"), "")
	equal(t, "a failure", strings.Contains(other.ok("logs", "--job", "run", "--text", "image_not_found"), " create failed job=run project=other "), true)
	equal(t, "a job's creates", team.logged("--job", "run", "--text", "created"), "created, created, created, created")
	equal(t, "the gateway's own", admin.logged("--node", node, "--text", "is up"), "a node is up")
	other.refused(api.CodeInvalidRequest, "logs", "--level", "loud")
	equal(t, "a level as a line shows it", other.logged(id, "--level", "DEBUG", "--last", "1"), "destroyed")

	for _, args := range [][]string{{}, {id}, {"--project", "other"}, {"--job", "run"}, {"--job", "other:run"}, {"--text", "other"}, {"--node", node}} {
		for _, entry := range team.logs(args...) {
			if entry.Project != "team" || entry.SandboxID == id || strings.Contains(entry.Job, ":") || entry.Message == "a node is up" || entry.Attributes["code"] == "image_not_found" {
				t.Errorf("with %q, a project sees %+v", args, entry)
			}
		}
	}

	var got otlptest.Received
	var spans map[string]otlptest.Span
	testenv.Eventually(t, "the create's trace and the sandbox's last line have arrived", func() bool {
		got, spans = receiver.Received(), map[string]otlptest.Span{}
		for _, span := range got.Spans {
			if hex.EncodeToString(span.TraceId) == created.TraceID {
				spans[span.Name] = span
			}
		}
		ended := false
		for _, line := range got.Lines {
			ended = ended || line.Body.GetStringValue() == "destroyed" && otlptest.Texts(line.Attributes)["sandlot.sandbox.id"] == id
		}
		return ended && spans["POST /v1/sandboxes"].Span != nil && spans["create"].Span != nil
	})
	root, create := spans["POST /v1/sandboxes"], spans["create"]
	equal(t, "who has traced it", root.Resource["service.name"]+" "+create.Resource["service.instance.id"], "sandlot-gateway "+node)
	equal(t, "the node's span is beneath the gateway's", bytes.Equal(create.ParentSpanId, root.SpanId), true)
	equal(t, "its sandbox", otlptest.Texts(create.Attributes)["sandlot.sandbox.id"], id)
	for _, stage := range []string{"image", "queue", "box", "start", "record"} {
		equal(t, "the stage "+stage+" is beneath that", bytes.Equal(spans[stage].GetParentSpanId(), create.SpanId), true)
	}
	everything := slices.Concat(got.Bytes, []byte(admin.ok("logs", "--last", "0")))
	for _, private := range []string{secret, key} {
		equal(t, "a secret or a key is logged", bytes.Contains(everything, []byte(private)), false)
	}
}
