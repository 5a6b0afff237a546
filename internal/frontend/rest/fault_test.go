package rest_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

var errLost = api.Errorf(api.CodeSandboxLost, "the guest died")

func TestPanicIsAProblem(t *testing.T) {
	s := serve(t, scripted{})
	wantProblem(t, s.call("GET /v1/info", ""), api.CodeInternal, "panicked")
	if got := s.call("GET /healthz", ""); got.status != http.StatusOK {
		t.Errorf("after the panic: %+v", got)
	}
}

func TestUntypedErrorIsThePlatformsAndShort(t *testing.T) {
	s := serve(t, scripted{err: errors.New(strings.Repeat("x", 1<<20) + ": the cause")})
	wantProblem(t, s.call("GET /v1/sandboxes/x/files?path=a", ""), api.CodeInternal, "the cause")
}

func TestBrokenDownloadNeverLooksWhole(t *testing.T) {
	const route = "GET /v1/sandboxes/x/files?path=a"
	breakingAfter := func(size int) server {
		return serve(t, scripted{download: io.MultiReader(strings.NewReader(strings.Repeat("x", size)), iotest.ErrReader(errLost))})
	}
	wantProblem(t, breakingAfter(0).call(route, ""), api.CodeSandboxLost, "the guest died")
	for _, size := range []int{1, 1 << 20} {
		if got, err := breakingAfter(size).try(route, nil); err == nil {
			t.Errorf("status %d and %d bytes with no error", got.status, len(got.body))
		}
	}

	conn, err := net.Dial("tcp", breakingAfter(1<<16).Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprintf(conn, "%s HTTP/1.0\r\nAuthorization: Bearer %s\r\n\r\n", route, key)
	if _, err := io.ReadAll(conn); err == nil {
		t.Error("over HTTP/1.0 the reply ended cleanly")
	}
}

func TestAFailureAfterProgressIsAuditedAsOne(t *testing.T) {
	directory, err := access.Open(t.TempDir(), key)
	if err != nil {
		t.Fatal(err)
	}
	s := server{httptest.NewServer(rest.New(scripted{err: api.Errorf(api.CodeRegistryDenied, "no")}, rest.Options{Access: directory})), t}
	defer s.Close()
	if got := s.call("POST /v1/images/convert", `{"image": "x"}`); got.status != http.StatusOK || !strings.Contains(got.body, string(api.CodeRegistryDenied)) {
		t.Errorf("the reply: %+v", got)
	}
	if log := parse[api.AuditList](t, s.call("GET /v1/audit", "").body).Entries; len(log) != 1 || log[0].Error != api.CodeRegistryDenied {
		t.Errorf("the audit log: %+v", log)
	}
}

func streamEvents(t *testing.T, svc scripted) (events []api.ExecEvent) {
	t.Helper()
	for line := range strings.Lines(serve(t, svc).call("POST /v1/sandboxes/x/exec/stream", `{"command": "x"}`).body) {
		events = append(events, parse[api.ExecEvent](t, line))
	}
	return events
}

func TestTextStreamKeepsCharactersWhole(t *testing.T) {
	const text = "aé€😀\xffz\xe2\x82"
	svc := scripted{events: []api.ExecEvent{{Type: api.ExecStarted, ExecID: "e"}}}
	for i := range len(text) {
		svc.events = append(svc.events, api.ExecEvent{Type: api.ExecStdout, Data: text[i : i+1]}, api.ExecEvent{Type: api.ExecStderr, Data: text[i : i+1]})
	}
	events := streamEvents(t, svc)
	output := map[api.ExecEventType]string{}
	for _, event := range events {
		output[event.Type] += event.Data
	}
	const want = "aé€😀\uFFFDz\uFFFD\uFFFD"
	if output[api.ExecStdout] != want || output[api.ExecStderr] != want || events[len(events)-1].Type != api.ExecEnded {
		t.Errorf("got %q, ending with %+v", output, events[len(events)-1])
	}
}

func TestStreamEndsWithItsError(t *testing.T) {
	events := streamEvents(t, scripted{events: []api.ExecEvent{{Type: api.ExecStarted, ExecID: "e"}}, err: errLost})
	if len(events) != 2 || events[1].Type != api.ExecFailed || events[1].Error.Code != api.CodeSandboxLost {
		t.Errorf("got %+v", events)
	}
}
