package node

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/metrics"
)

func TestAnErrorIsLoggedWithoutItsSecrets(t *testing.T) {
	const secret = "hunter2-hunter2"
	var printed bytes.Buffer
	n := &Node{log: slog.New(slog.NewTextHandler(&printed, &slog.HandlerOptions{Level: slog.LevelDebug})), metrics: metrics.New("n1", nil)}
	s := &sandbox{id: "s1"}
	s.record.Store(new(record))
	s.secrets.Store(newSecrets([]string{"TOKEN=" + secret}))
	fault := errors.New("open /" + secret + ": input/output error")
	fail := func(s *sandbox, req *api.CreateRequest, err error) {
		_, op := n.begin(t.Context(), "work", s)
		op.request = req
		op.end(&err)
	}
	const redacted = `error="open /[secret TOKEN]: input/output error"`
	for _, c := range []struct {
		what, want string
		log        func()
	}{
		{"a sandbox's line", redacted, func() { n.logFor(s, slog.LevelError, "trouble", "error", fault) }},
		{"an operation on it", redacted, func() { fail(s, nil, fault) }},
		{"a create", redacted, func() { fail(nil, &api.CreateRequest{Secrets: map[string]string{"TOKEN": secret}}, fault) }},
		{"work whose secrets are unknown", "code=internal blame=platform\n", func() { fail(nil, nil, fault) }},
		{"the caller's fault", "code=invalid_request blame=client\n", func() { fail(s, nil, invalid("%v", fault)) }},
		{"a guest's error, which a front end logs", redacted, func() {
			n.log.Error("request failed", "error", n.explain(&generation{sandbox: s}, api.Errorf(api.CodeInternal, "%v", fault)))
		}},
	} {
		printed.Reset()
		if c.log(); !strings.Contains(printed.String(), c.want) || strings.Contains(printed.String(), secret) {
			t.Errorf("%s: got %s", c.what, &printed)
		}
	}
}
