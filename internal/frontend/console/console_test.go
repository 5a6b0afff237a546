package console_test

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/frontend/console"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ask(opts console.Options, route, etag string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(route, " ")
	request, reply := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	request.RemoteAddr = "127.0.0.1:1"
	request.Header.Set("If-None-Match", etag)
	console.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }), opts).ServeHTTP(reply, request)
	return reply
}

func TestFilesHaveTheirTypeAndThePolicy(t *testing.T) {
	for route, media := range map[string]string{
		"GET /": "text/html", "HEAD /?a=b": "text/html", "GET /console/lib/dom.js": "text/javascript", "GET /console/console.css": "text/css", "GET /console/icon.svg": "image/svg+xml",
	} {
		reply := ask(console.Options{}, route, "")
		header := reply.Header()
		if policy := header.Get("Content-Security-Policy"); reply.Code != http.StatusOK || !strings.HasPrefix(header.Get("Content-Type"), media) ||
			!strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: %d %v", route, reply.Code, header)
		}
		if again := ask(console.Options{}, route, header.Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s again: %d", route, again.Code)
		}
	}
}

func TestAllElseIsTheAPIs(t *testing.T) {
	for _, route := range []string{
		"POST /", "GET /v1/info", "GET /console", "GET /console/", "GET /console/lib", "GET /console/index.html", "GET /console/missing.js",
		"GET /console/../console.go", "GET /console/lib/../main.js", "GET /console/%00", "GET /main.js",
	} {
		if reply := ask(console.Options{}, route, ""); reply.Code != http.StatusTeapot {
			t.Errorf("%s: %d", route, reply.Code)
		}
	}
	for source, want := range map[string]int{"127.0.0.1/32": http.StatusOK, "127.0.0.2/32": http.StatusTeapot} {
		if reply := ask(console.Options{Sources: []netip.Prefix{netip.MustParsePrefix(source)}}, "GET /", ""); reply.Code != want {
			t.Errorf("allowing %s: %d, want %d", source, reply.Code, want)
		}
	}
}
