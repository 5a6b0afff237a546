package scope_test

import (
	"context"
	"net"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/env/scope"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startNode(t *testing.T) *client.Client {
	server := httptest.NewServer(rest.New(nodetest.Open(t), rest.Options{Key: "k"}))
	t.Cleanup(server.Close)
	return must(client.New(server.URL, "k"))
}

func TestAChannelReachesOnlyItsOwnSandboxes(t *testing.T) {
	ctx, node := t.Context(), startNode(t)
	other := must(node.Create(ctx, api.CreateRequest{}))
	offer := scope.NewOffer(must(scope.Open(ctx, node, api.CreateRequest{MemoryMB: 64}, time.Minute)))
	channel := scope.NewChannel(offer.Key)
	server := httptest.NewServer(channel)
	defer server.Close()
	conns := make(chan net.Conn, 100)
	must(0, offer.Connect(ctx, func(context.Context) (net.Conn, error) {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		conns <- conn
		return conn, err
	}))

	id := must(channel.Create(ctx))
	if box := must(node.Get(ctx, id)); box.MemoryMB != 64 || box.Job == "" {
		t.Errorf("%+v", box)
	}
	if _, err := channel.Exec(ctx, other.ID, api.ExecRequest{Command: "true"}); api.CodeOf(err) != api.CodeSandboxNotFound {
		t.Errorf("a command in another's sandbox: %v", err)
	}
	if _, err := channel.Grade(ctx, other.ID); api.CodeOf(err) != api.CodeSandboxNotFound {
		t.Errorf("a grade of another's sandbox: %v", err)
	}
	if _, err := channel.Rollout(ctx, 0); api.CodeOf(err) != api.CodeTaskNotFound {
		t.Errorf("a rollout of a task that it was not given: %v", err)
	}
	must(0, channel.Destroy(ctx, other.ID))

	// The connection breaks in the middle of a command, which must run once.
	go func() {
		must(node.Exec(ctx, id, api.ExecRequest{Command: "until [ -e /tmp/runs ]; do sleep 0.01; done"}))
		(<-conns).Close()
		must(node.Exec(ctx, id, api.ExecRequest{Command: "touch /tmp/go"}))
	}()
	if result := must(channel.Exec(ctx, id, api.ExecRequest{Command: "echo x >>/tmp/runs; until [ -e /tmp/go ]; do sleep 0.01; done; cat /tmp/runs"})); result.Stdout != "x\n" {
		t.Errorf("%+v", result)
	}

	must(0, offer.Close())
	if left, jobs := must(node.List(ctx, api.ListRequest{})).Sandboxes, must(node.ListJobs(ctx)).Jobs; len(left) != 1 || left[0].ID != other.ID || len(jobs) != 0 {
		t.Errorf("left: %+v, %+v", left, jobs)
	}
}

func TestAScopeRenewsItsSandboxes(t *testing.T) {
	ctx, node := t.Context(), startNode(t)
	s := must(scope.Open(ctx, node, api.CreateRequest{}, 4*time.Second))
	defer s.Close()
	id := must(s.Create(ctx))
	first := must(node.Get(ctx, id)).ExpiresAt
	testenv.Eventually(t, "its end has moved", func() bool { return must(node.Get(ctx, id)).ExpiresAt.After(first) })
}

func TestAScopeOutlastsItsLease(t *testing.T) {
	ctx, node := t.Context(), startNode(t)
	s := must(scope.Open(ctx, node, api.CreateRequest{}, time.Minute))
	defer s.Close()
	must(node.DeleteJob(ctx, must(node.ListJobs(ctx)).Jobs[0].Name))
	if result := must(s.Run(api.WithIdempotencyKey(ctx, "k"), api.ExecRequest{Command: "echo on"})); result.Stdout != "on\n" {
		t.Errorf("%+v", result)
	}
	if jobs := must(node.ListJobs(ctx)).Jobs; len(jobs) != 1 || jobs[0].LeaseSeconds == 0 {
		t.Errorf("%+v", jobs)
	}
}
