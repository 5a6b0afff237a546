package e2b

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAPathOnASandboxsOwnPortIsNotLogged(t *testing.T) {
	for port, want := range map[string]string{"": "path=/some", daemonPort: "path=/some", "8000": `path=""`} {
		var printed strings.Builder
		r := httptest.NewRequest(http.MethodGet, "/some", nil)
		r.Header.Set(headerPort, port)
		c := &call{server: &server{Options: Options{Logger: slog.New(slog.NewTextHandler(&printed, nil))}}, ctx: t.Context(), r: r}
		if _ = c.problem(errors.New("broken")); !strings.Contains(printed.String(), want) {
			t.Errorf("port %q: got %s", port, &printed)
		}
	}
}
