package demo

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/client"
)

func TestChecksFailOnAServerThatRunsNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"id": "box", "outcome": "exited"}`)
	}))
	defer server.Close()
	c, err := client.New(server.URL, "key")
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()

	var text strings.Builder
	report, err := Run(t.Context(), c, 2*len(kinds), nil, &Screen{Out: &text})
	if err != nil {
		t.Fatal(err)
	}
	if report.OK || report.Correct != 0 || len(report.Mischief) != len(mischiefs) || strings.Contains(text.String(), "✓") {
		t.Errorf("got %+v\n%s", report, &text)
	}
}

func TestGuardStopsAScriptOutsideASandbox(t *testing.T) {
	if out, err := exec.Command("sh", "-c", onlyInSandbox+"echo reached").Output(); err == nil || len(out) > 0 {
		t.Errorf("printed %q, error %v", out, err)
	}
}
