// Package runtimetest checks what every runtime promises of a sandbox: its isolation, its limits,
// and that ordinary software runs in it. It works through a Service, and trusts only the kernel's word.
package runtimetest

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

type check struct {
	name string
	run  func(*trial)
}

// Run checks every promise but the gaps. It calls open once for each group of checks.
func Run(t *testing.T, open func(*testing.T) service.Service, gaps testenv.Gaps) {
	group := func(name string, checks []check, prepare func(*trial)) {
		t.Run(name, func(t *testing.T) {
			svc := open(t)
			prepare(&trial{t, svc})
			for _, c := range checks {
				t.Run(c.name, func(t *testing.T) { gaps.Skip(t); c.run(&trial{t, svc}) })
			}
		})
	}
	nothing := func(*trial) {}
	group("Isolation", isolationChecks, nothing)
	group("Limits", limitChecks, nothing)
	group("Processes", processChecks, nothing)
	group("Layers", layerChecks, nothing)
	group("Debian", debianChecks, importDebian)
}

type trial struct {
	*testing.T
	svc service.Service
}

func (t *trial) ok(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// box is a sandbox that ends with its check.
type box struct {
	*trial
	id string
}

func (t *trial) create(req api.CreateRequest) *box {
	t.Helper()
	sandbox, err := t.svc.Create(t.Context(), req)
	t.ok(err)
	t.Cleanup(func() { t.ok(t.svc.Destroy(context.Background(), sandbox.ID)) })
	return &box{t, sandbox.ID}
}

func (t *trial) sandbox() *box {
	t.Helper()
	return t.create(api.CreateRequest{})
}

func (t *trial) importImage(name string, image imagetest.Image) {
	t.Helper()
	_, err := t.svc.ImportImage(t.Context(), name, bytes.NewReader(imagetest.OCIArchive(t, imagetest.Tagged{Tag: name, Image: image})))
	t.ok(err)
}

// hangLimit turns a hang into a failure. It is no speed target.
const hangLimit = 90

func (b *box) exec(req api.ExecRequest) *api.ExecResult {
	b.Helper()
	if req.TimeoutSeconds == 0 {
		req.TimeoutSeconds = hangLimit
	}
	result, err := b.svc.Exec(b.Context(), b.id, req)
	b.ok(err)
	return result
}

// output returns what a command prints, without the last newline. It must succeed.
func (b *box) output(req api.ExecRequest) string {
	b.Helper()
	result := b.exec(req)
	if !result.OK() {
		b.Fatalf("%.300s%.300q: %s with status %d\n%s%s", req.Command, req.Argv, result.Outcome, result.ExitCode, result.Stdout, result.Stderr)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

func (b *box) sh(text string) string {
	b.Helper()
	return b.output(api.ExecRequest{Command: text})
}

func (b *box) want(text, want string) {
	b.Helper()
	b.wantOf(api.ExecRequest{Command: text}, want)
}

func (b *box) wantOf(req api.ExecRequest, want string) {
	b.Helper()
	if got := b.output(req); got != want {
		b.Errorf("%.300s%.300q:\n got %q\nwant %q", req.Command, req.Argv, got, want)
	}
}

func (b *box) wantPython(program, want string) {
	b.Helper()
	b.wantOf(api.ExecRequest{Argv: []string{"python3", "-c", program}}, want)
}

// refused requires each command to fail, and not for lack of its program.
func (b *box) refused(texts ...string) {
	b.Helper()
	for _, text := range texts {
		if result := b.exec(api.ExecRequest{Command: text}); result.Outcome != api.OutcomeExited || result.ExitCode == 0 || result.ExitCode == 127 {
			b.Errorf("%s: %s with status %d, want a refusal\n%s", text, result.Outcome, result.ExitCode, result.Stderr)
		}
	}
}

func (t *trial) wantError(err error, code api.Code, blame api.Blame) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %s", code)
	}
	if typed := service.AsError(err); typed.Code != code || typed.Blame != blame {
		t.Errorf("got %s blamed on the %s (%v), want %s blamed on the %s", typed.Code, typed.Blame, err, code, blame)
	}
}
