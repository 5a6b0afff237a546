package e2b_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const adminKey = "e2b_0123456789abcdef"

// rig speaks plain HTTP to the front end of a real node. Its sandboxes have no way out, unless a test gives them one.
type rig struct {
	*testing.T
	node    *node.Node
	behind  service.Service // if not the node
	options e2b.Options
	url     string
	// header goes with each request.
	header http.Header
}

func newRig(t *testing.T, changes ...func(*node.Config)) *rig {
	t.Parallel()
	n := nodetest.Open(t, changes...)
	return (&rig{T: t, node: n, header: http.Header{"X-Api-Key": {adminKey}}, options: e2b.Options{
		Settings: e2b.Settings{Enabled: true, BaseImage: api.HostImage},
		Access:   must(access.Open(t.TempDir(), adminKey)), GuestPath: testenv.Binary(t, "sandlot-guest"),
	}}).restarted(func(*e2b.Options) {})
}

// restarted returns a rig with a new front end, over the same node and keys.
func (r *rig) restarted(change func(*e2b.Options)) *rig {
	next := *r
	change(&next.options)
	server := httptest.NewServer(e2b.New(cmp.Or[service.Service](r.behind, r.node), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTeapot)
	}), next.options))
	r.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	next.url = server.URL
	return &next
}

// with returns a rig that sends these headers too, given as names and values by turns. An empty value takes one out.
func (r *rig) with(pairs ...string) *rig {
	next := *r
	next.header = r.header.Clone()
	for i := 0; i < len(pairs); i += 2 {
		if next.header.Del(pairs[i]); pairs[i+1] != "" {
			next.header.Set(pairs[i], pairs[i+1])
		}
	}
	return &next
}

// as returns a rig with a new key, of a project that is made if need be.
func (r *rig) as(project string, scopes ...api.Scope) *rig {
	if project != "" {
		must(r.options.Access.SetProject(api.Project{Name: project}))
	}
	return r.with("X-API-Key", must(r.options.Access.CreateKey(r.Context(), api.KeyRequest{Project: project, Scopes: scopes})).Secret)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type reply struct {
	*http.Response
	t    *testing.T
	body []byte
}

// open sends a request such as "POST /sandboxes", whose body is JSON unless the rig says otherwise.
func (r *rig) open(request, body string) *http.Response {
	method, path, _ := strings.Cut(request, " ")
	req := must(http.NewRequestWithContext(r.Context(), method, r.url+path, strings.NewReader(body)))
	req.Header, req.Host = r.header.Clone(), cmp.Or(r.header.Get("Host"), req.Host)
	req.Header.Set("Content-Type", cmp.Or(req.Header.Get("Content-Type"), "application/json"))
	return must(http.DefaultTransport.RoundTrip(req))
}

// do demands the exact status, as the Python SDK does.
func (r *rig) do(status int, request, body string) *reply {
	r.Helper()
	response := r.open(request, body)
	defer response.Body.Close()
	got := &reply{response, r.T, must(io.ReadAll(response.Body))}
	if got.StatusCode != status {
		r.Fatalf("%s: got %d %s, want %d", request, got.StatusCode, got.body, status)
	}
	return got
}

// fails demands an error that the Python SDK can read, and that says why.
func (r *rig) fails(status int, request, body, cause string) {
	r.Helper()
	got := r.do(status, request, body).object("code:int message:string")
	if got["code"] != float64(status) || !strings.Contains(got.text("message"), cause) {
		r.Errorf("%s: got %v, want the code %d and %q", request, got, status, cause)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

type object map[string]any

func (o object) text(field string) string { return fmt.Sprint(o[field]) }

func (o object) at(field string) object {
	inner, _ := o[field].(map[string]any)
	return inner
}

// object demands the required fields, each as NAME:TYPE.
func (r *reply) object(required string) (o object) {
	r.t.Helper()
	r.decode(&o)
	return o.require(r.t, required)
}

func (r *reply) objects(required string) (all []object) {
	r.t.Helper()
	if r.decode(&all); !bytes.HasPrefix(r.body, []byte("[")) {
		r.t.Fatalf("%s is no array", r.body)
	}
	for _, o := range all {
		o.require(r.t, required)
	}
	return all
}

func (r *reply) decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal(r.body, into); err != nil || r.Header.Get("Content-Type") != "application/json" {
		r.t.Fatalf("got %s as %q: %v", r.body, r.Header.Get("Content-Type"), err)
	}
}

func (o object) require(t *testing.T, required string) object {
	t.Helper()
	for field := range strings.FieldsSeq(required) {
		name, kind, _ := strings.Cut(field, ":")
		var fits bool
		switch value := o[name].(type) {
		case string:
			_, err := time.Parse(time.RFC3339, value)
			fits = kind == "string" || kind == "time" && err == nil
		case float64:
			fits = kind == "number" || kind == "int" && value == float64(int64(value))
		case bool:
			fits = kind == "bool"
		case []any:
			fits = kind == "array"
		case map[string]any:
			fits = kind == "object"
		}
		if !fits {
			t.Fatalf("%v lacks %s", o, field)
		}
	}
	return o
}

const (
	sandboxFields = "sandboxID:string templateID:string clientID:string envdVersion:string"
	detailFields  = sandboxFields + " startedAt:time endAt:time cpuCount:int memoryMB:int diskSizeMB:int state:string"
)

// sandbox is a rig that speaks to one's daemon, with no API key.
type sandbox struct {
	*rig
	id, path string
	handle   object
}

func (r *rig) create(body string) *sandbox {
	r.Helper()
	return r.enter(r.do(201, "POST /sandboxes", body).object(sandboxFields))
}

func (r *rig) enter(handle object) *sandbox {
	id := handle.text("sandboxID")
	return &sandbox{
		r.with("X-API-Key", "", "E2b-Sandbox-Id", id, "E2b-Sandbox-Port", "49983", "X-Access-Token", handle.text("envdAccessToken")),
		id, "/sandboxes/" + id, handle,
	}
}

// sh returns the output of a command that must succeed. It goes by the node, not by the front end.
func (s *sandbox) sh(command string) string {
	s.Helper()
	result := must(s.node.Exec(s.Context(), s.id, api.ExecRequest{Command: command}))
	if !result.OK() {
		s.Fatalf("%s: %+v", command, result)
	}
	return result.Stdout
}
