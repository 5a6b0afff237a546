// Package servicetest checks the promises of package service against any implementation.
//
// It uses the host image and tiny images of its own, and needs no network beyond loopback.
// Limits and isolation belong to the runtime's suite.
package servicetest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// Run checks every promise. It calls open once for each group of checks, for a Service with no sandboxes.
func Run(t *testing.T, open func(*testing.T) service.Service) { RunExcept(t, open, nil) }

// RunExcept is Run for a runtime that cannot keep them all.
func RunExcept(t *testing.T, open func(*testing.T) service.Service, gaps testenv.Gaps) {
	for _, group := range []struct {
		name   string
		checks []check
	}{
		{"Sandboxes", sandboxChecks},
		{"Exec", execChecks},
		{"Stream", streamChecks},
		{"Files", fileChecks},
		{"Directories", slices.Concat(directoryChecks, watchChecks)},
		{"Archives", archiveChecks},
		{"Images", imageChecks},
		{"Layers", layerChecks},
		{"Shells", shellChecks},
		{"Processes", processChecks},
		{"Jobs", jobChecks},
		{"Repeats", repeatChecks},
		{"Volumes", volumeChecks},
		{"Snapshots", snapshotChecks},
		{"Pauses", pauseChecks},
		{"Tasks", taskChecks},
	} {
		t.Run(group.name, func(t *testing.T) {
			gaps.Skip(t)
			svc := open(t)
			for _, c := range group.checks {
				t.Run(c.name, func(t *testing.T) {
					gaps.Skip(t)
					ctx, cancel := context.WithTimeout(t.Context(), checkLimit)
					defer cancel()
					c.run(&trial{t, ctx, svc})
				})
			}
		})
	}
	t.Run("Ports", func(t *testing.T) { RunPorts(t, open(t)) })
}

// checkLimit turns a hang into a failure. It is no speed target.
const checkLimit = 3 * time.Minute

type check struct {
	name string
	run  func(*trial)
}

// trial is one check under way.
type trial struct {
	*testing.T
	ctx context.Context
	svc service.Service
}

// unknownID has the form of a sandbox's ID.
const unknownID = "nosuchsandbox"

func (t *trial) ok(err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v (%s)", err, service.AsError(err).Code)
	}
}

// fails requires err to have one of the codes.
func (t *trial) fails(what string, err error, codes ...api.Code) {
	t.Helper()
	if err == nil {
		t.Errorf("%s: no error, want %v", what, codes)
		return
	}
	problem := service.AsError(err)
	for _, code := range codes {
		if problem.Code == code && problem.Detail != "" && problem.Blame != "" {
			return
		}
	}
	t.Errorf("%s: got %s %.300q, want %v", what, problem.Code, problem.Detail, codes)
}

func (t *trial) equal(what string, got, want any) {
	t.Helper()
	if got, want := fmt.Sprint(got), fmt.Sprint(want); got != want {
		t.Errorf("%s: got %.300q (%d bytes), want %.300q (%d bytes)", what, got, len(got), want, len(want))
	}
}

func errorOf[T any](_ T, err error) error { return err }

// create makes a sandbox that ends with the check.
func (t *trial) create(req api.CreateRequest) *api.Sandbox {
	t.Helper()
	sandbox, err := t.svc.Create(t.ctx, req)
	t.ok(err)
	t.Cleanup(func() { t.ok(t.svc.Destroy(context.WithoutCancel(t.ctx), sandbox.ID)) })
	return sandbox
}

func (t *trial) sandbox() string {
	t.Helper()
	return t.create(api.CreateRequest{}).ID
}

func (t *trial) exec(id string, req api.ExecRequest) *api.ExecResult {
	t.Helper()
	result, err := t.svc.Exec(t.ctx, id, req)
	t.ok(err)
	return result
}

// shell returns the output of text, which must succeed.
func (t *trial) shell(id, text string) string {
	t.Helper()
	result := t.exec(id, api.ExecRequest{Command: text})
	if !result.OK() {
		t.Fatalf("%.200s: %+v", text, result)
	}
	return result.Stdout
}

type outcome struct {
	result *api.ExecResult
	err    error
}

// start runs req's shell text in the background, and returns once that is at its last step, last.
func (t *trial) start(ctx context.Context, id string, req api.ExecRequest, last string) <-chan outcome {
	t.Helper()
	req.Command += "\n: > /tmp/started; " + last
	done := make(chan outcome, 1)
	go func() {
		result, err := t.svc.Exec(ctx, id, req)
		done <- outcome{result, err}
	}()
	testenv.Eventually(t, "the command has started", func() bool {
		return len(done) > 0 || t.exec(id, api.ExecRequest{Argv: []string{"rm", "/tmp/started"}}).OK()
	})
	return done
}

// wantNoSleepers fails if a sleep process lives in the sandbox.
func (t *trial) wantNoSleepers(id string) {
	t.Helper()
	t.equal("sleeps left", t.shell(id, "grep -lsx sleep /proc/[0-9]*/comm; true"), "")
}

// everyByte returns size bytes that hold every value, and much that is not UTF-8.
func everyByte(size int) string {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i + i>>8 + i>>16)
	}
	return string(data)
}
