package trace

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const (
	someTrace  = "0123456789abcdef0123456789abcdef"
	someParent = "00-" + someTrace + "-00000000000000a1-01"
)

func TestWorkThatIsNotTracedAllocatesNothing(t *testing.T) {
	ctx, h := t.Context(), http.Header{}
	allocations := testing.AllocsPerRun(100, func() {
		within, span := Start(ctx, "create")
		span.Set(JobKey, "run")
		span.Stage("box", time.Time{})
		span.Fail("internal", "platform")
		span.End()
		Inject(within, h)
	})
	if allocations != 0 || len(h) != 0 {
		t.Errorf("got %v allocations, and the headers %v", allocations, h)
	}
	var off *Tracer
	if mux := http.NewServeMux(); off.Serve(mux) != http.Handler(mux) || off.Continue(mux) != http.Handler(mux) {
		t.Error("a handler is wrapped")
	}
}

func TestWhichRequestsAreTraced(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/v1/sandboxes/{id}/files", func(w http.ResponseWriter, r *http.Request) {
		_, span := Start(r.Context(), "inner")
		span.End()
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	mux.HandleFunc("/locked", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	const files, both = "/v1/sandboxes/s1/files?path=/private", "[inner GET /v1/sandboxes/{id}/files]"
	for _, c := range []struct {
		share             float64
		url, parent, want string
		withinCluster     bool
	}{
		{1, files, "", both, false},
		{1, files, "nonsense", both, false},
		{0, files, "", "[]", false},
		{0, files, someParent, both, false},
		{1, files, strings.TrimSuffix(someParent, "1") + "0", "[]", false},
		{1, "/healthz", "", "[]", false},
		{1, "/healthz", someParent, "[]", false},
		{1, "/", "", "[]", false},
		{1, "/console/main.js", someParent, "[]", false},
		{1, "/locked", someParent, "[]", false},
		{1, files, "", "[]", true},
		{0, files, someParent, "[inner]", true},
	} {
		var spans []*Span
		var names []string
		tracer := &Tracer{Share: c.share, Export: func(s *Span) { spans, names = append(spans, s), append(names, s.Name) }}
		handler, r := tracer.Serve(mux), httptest.NewRequest(http.MethodGet, c.url, nil)
		if r.Header.Set("traceparent", c.parent); c.withinCluster {
			handler = tracer.Continue(mux)
		}
		if handler.ServeHTTP(httptest.NewRecorder(), r); fmt.Sprint(names) != c.want {
			t.Errorf("%+v: got %v", c, names)
		} else if c.want == both {
			server := spans[1]
			traceID, _ := server.IDs()
			const attributes = "[{http.request.method GET} {http.route /v1/sandboxes/{id}/files} {sandlot.sandbox.id s1} {http.response.status_code 503}]"
			if continued := c.parent == someParent; (traceID == someTrace) != continued || (server.ParentID == [8]byte{7: 0xa1}) != continued ||
				spans[0].ParentID != server.ID || spans[0].TraceID != server.TraceID || server.Failure != "503" || fmt.Sprint(server.Attributes) != attributes {
				t.Errorf("%+v: got %+v and %+v", c, spans[0], server)
			}
		}
	}
}

func TestOnlyAWellFormedParentIsTaken(t *testing.T) {
	for text, want := range map[string]bool{
		someParent: true, "01" + someParent[2:] + "-more": true, someParent + "-more": false, "ff" + someParent[2:]: false, strings.ToUpper(someParent): false,
		strings.Replace(someParent, "a1", "00", 1): false, strings.Replace(someParent, someTrace, strings.Repeat("0", 32), 1): false, someParent[1:]: false,
	} {
		if caller, _ := new(Tracer).parse(text); (caller != nil) != want {
			t.Errorf("%s: got %+v", text, caller)
		}
	}
}

func FuzzParent(f *testing.F) {
	f.Add(someParent)
	f.Fuzz(func(t *testing.T, text string) {
		if caller, _ := new(Tracer).parse(text); caller != nil {
			h := http.Header{}
			if Inject(context.WithValue(t.Context(), spanKey{}, caller), h); h.Get(header)[2:53] != text[2:53] {
				t.Errorf("it is passed on as %s", h.Get(header))
			}
		}
	})
}
