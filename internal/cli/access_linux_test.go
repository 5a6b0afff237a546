package cli_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/signing"
)

// serveWith returns a server, and its admin.
func (u *user) serveWith(flags ...string) (*process, *user, string) {
	u = u.with("SANDLOT_API_KEY=admin")
	p := u.start(append([]string{"serve", "--listen", "127.0.0.1:0", "--pool", "2", "--json"}, flags...)...)
	url := parse[map[string]string](u.t, p.line())["url"]
	return p, u.with("SANDLOT_URL=" + url), url
}

func (u *user) refused(code api.Code, args ...string) {
	u.t.Helper()
	if got := u.run(nil, append([]string{"--json"}, args...)...); got.status == 0 || !strings.Contains(got.stderr, `"`+string(code)+`"`) {
		u.t.Errorf("%q: got %+v, want %s", args, got, code)
	}
}

func TestProjectsSeeNothingOfEachOther(t *testing.T) {
	u := newUser(t)
	server, admin, _ := u.serveWith()
	admin.ok("project", "set", "a", "--sandboxes", "2", "--snapshots", "1")
	admin.ok("project", "set", "b")
	keyA, keyB := admin.ok("key", "create", "--project", "a"), admin.ok("key", "create", "--project", "b")
	keyReader := admin.ok("key", "create", "--project", "a", "--scope", "read")
	server.stop()
	server, admin, _ = u.serveWith()
	defer server.stop()
	a, b, reader := admin.with("SANDLOT_API_KEY="+keyA), admin.with("SANDLOT_API_KEY="+keyB), admin.with("SANDLOT_API_KEY="+keyReader)

	id, gone := a.ok("create", "--job", "run", "--watch", "/tests"), a.ok("create")
	a.ok("exec", id, "-c", "echo private > /f; cat /tests/x 2>/dev/null; true")
	snap := a.ok("snapshot", "create", id, "--name", "base")
	a.ok("snapshot", "tag", "base", "task")
	a.refused(api.CodeQuotaExceeded, "create")
	a.refused(api.CodeQuotaExceeded, "snapshot", "create", id)
	a.ok("rm", gone)
	a.ok("events", gone)
	a.refused(api.CodeQuotaExceeded, "fork", id, "--count", "2")
	equal(t, "its own image", a.ok("run", "--image", "task", "cat", "/f"), "private")
	equal(t, "its own job", parse[api.SandboxList](t, reader.ok("ls", "--json")).Sandboxes[0].Job, "run")
	equal(t, "its own findings", len(parse[api.FindingList](t, reader.ok("audit", "--job", "run", "--json")).Findings), 1)

	for _, args := range [][]string{{"exec", id, "true"}, {"usage", id}, {"events", id}, {"events", gone}, {"fork", id}, {"pause", id}, {"cp", id + ":/f", "-"}, {"network", id, "--none"}} {
		b.refused(api.CodeSandboxNotFound, args...)
	}
	for _, verb := range []string{"ls", "stat", "mkdir", "rm", "watch"} {
		b.refused(api.CodeSandboxNotFound, "files", verb, id, "/f")
	}
	b.refused(api.CodeSandboxNotFound, "files", "mv", id, "/f", "/g")
	own := b.ok("create", "--job", "run", "--label", api.ProjectLabel+"=a")
	for _, ref := range []string{snap, "base", "a:base"} {
		for _, args := range [][]string{{"create", "--snapshot", ref}, {"fork", "--snapshot", ref}, {"reset", own, ref}, {"diff", own, "--from", ref}, {"snapshot", "tag", ref, "stolen"}} {
			b.refused(api.CodeSnapshotNotFound, args...)
		}
		b.ok("snapshot", "rm", ref)
	}
	for _, image := range []string{"task", "a.project.invalid/task"} {
		b.refused(api.CodeImageNotFound, "create", "--image", image)
	}
	b.ok("snapshot", "create", own, "--name", "base")
	equal(t, "an import under the same name", b.run(bytes.NewReader(it.Tar(t, it.File("f", ""))), "image", "import", "-", "task").status, 0)
	b.ok("image", "rm", "task")
	seen := b.script(`for list in ls "snapshot ls" "job ls" "image ls" audit "audit --project a" "ls --label sandlot.project=a"; do $sandlot $list --json; done`)
	if strings.Contains(seen, id) || strings.Contains(seen, "task") || strings.Contains(seen, "a:") || !strings.Contains(seen, own) {
		t.Errorf("project b sees %s", seen)
	}
	b.ok("rm", id)
	b.ok("job", "rm", "run")
	equal(t, "after the other's deletes", a.ok("exec", id, "cat", "/f")+a.ok("snapshot", "ls", "-q"), "private"+snap)

	reader.refused(api.CodeForbidden, "exec", id, "true")
	reader.refused(api.CodeForbidden, "cp", id+":/f", "-")
	for _, args := range [][]string{{"key", "create"}, {"project", "set", "a"}, {"audit", "--admin"}, {"snapshot", "push", "base", "localhost/x"}} {
		a.refused(api.CodeForbidden, args...)
	}
	admin.refused(api.CodeInvalidRequest, "project", "rm", "a")

	running := a.start("exec", id, "-c", "echo started; sleep 900")
	running.line()
	_, idA := signing.Key(keyA)
	admin.ok("key", "revoke", idA)
	running.wantStatus(125)
	a.refused(api.CodeUnauthorized, "ls")
	var actions []string
	for _, entry := range parse[api.AuditList](t, admin.ok("audit", "--admin", "--json")).Entries {
		actions = append(actions, entry.Action+string(entry.Error))
	}
	equal(t, "the audit log", fmt.Sprint(actions), "[setProject setProject createKey createKey createKey deleteProjectinvalid_request revokeKey]")
	if out, _ := exec.Command("grep", "-rlF", "-e", keyA, "-e", keyB, filepath.Join(u.data, "access")).Output(); len(out) > 0 {
		t.Errorf("a key is stored in %s", out)
	}
}

type tamperer func(*http.Request)

func (change tamperer) RoundTrip(r *http.Request) (*http.Response, error) {
	change(r)
	return http.DefaultTransport.RoundTrip(r)
}

func TestSignaturesAreRequiredAndTakenOnce(t *testing.T) {
	u := newUser(t)
	server, admin, url := u.serveWith("--require-signatures")
	admin.refused(api.CodeUnauthorized, "ls")
	equal(t, "a signed run", admin.with("SANDLOT_SIGN=1").ok("run", "echo", "hello"), "hello")
	admin.with("SANDLOT_SIGN=1", "SANDLOT_API_KEY=wrong").refused(api.CodeUnauthorized, "ls")

	var last http.Header
	send := func(change tamperer) error {
		c, err := client.New(url, "admin", client.WithSignatures(), client.WithRetryFor(0), client.WithHTTPClient(&http.Client{Transport: change}))
		check(t, err)
		_, err = c.SetProject(t.Context(), api.Project{Name: "aa"})
		return err
	}
	record, replay := func(r *http.Request) { last = r.Header.Clone() }, func(r *http.Request) { r.Header = last }
	check(t, send(record))
	equal(t, "the key that was sent", last.Get("Authorization"), "")
	for name, change := range map[string]tamperer{
		"replay":    replay,
		"body":      func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader(`{"name":"bb"}` + "\n")) },
		"no digest": func(r *http.Request) { r.Header.Del("Content-Digest") },
		"path":      func(r *http.Request) { r.URL.Path = "/v1/keys" },
		"query":     func(r *http.Request) { r.URL.RawQuery = "a" },
		"owner":     func(r *http.Request) { r.Header.Set(api.OwnerHeader, "job:x") },
		"garbage":   func(r *http.Request) { r.Header.Set("Signature-Input", "sandlot=1") },
	} {
		equal(t, name, api.CodeOf(send(change)), api.CodeUnauthorized)
	}
	server.stop()
	server, _, url = u.serveWith("--require-signatures")
	defer server.stop()
	equal(t, "a replay after a restart", api.CodeOf(send(replay)), api.CodeUnavailable)
}

func TestTLSAndTheSourceList(t *testing.T) {
	example, dir := httptest.NewTLSServer(nil), t.TempDir() // for its certificate, which names loopback
	example.Close()
	pair := example.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	check(t, err)
	check(t, os.WriteFile(dir+"/cert", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), 0o600))
	check(t, os.WriteFile(dir+"/key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	u := newUser(t)
	equal(t, "a certificate without its key", u.run(nil, "serve", "--listen", "127.0.0.1:0", "--tls-cert", dir+"/cert").status, 1)

	server, admin, url := u.serveWith("--tls-cert", dir+"/cert", "--tls-key", dir+"/key", "--allow-source", "127.0.0.1")
	equal(t, "the scheme", url[:6], "https:")
	equal(t, "a run", admin.with("SSL_CERT_FILE="+dir+"/cert").ok("run", "echo", "hello"), "hello")
	admin.refused(api.CodeUnavailable, "ls")
	server.stop()

	server, admin, _ = u.serveWith("--allow-source", "127.0.0.2/31")
	defer server.stop()
	admin.refused(api.CodeForbidden, "ls")
}
