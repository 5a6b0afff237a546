package gateway_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// fleet is a cluster for the tests of snapshots, moves and restores. Each node has its number as the label "n".
type fleet struct {
	*testing.T
	*gatewaytest.Cluster
	ctx  context.Context
	a, b *gatewaytest.Gateway
}

func startFleet(t *testing.T, nodes int, change func(int, *node.Config), lostAfter time.Duration) fleet {
	testenv.CRIU(t)
	t.Parallel()
	c := gatewaytest.Start(t, gatewaytest.Options{
		Nodes: nodes, Gateways: 2,
		Node: func(i int, cfg *node.Config) {
			if cfg.Labels = map[string]string{"n": strconv.Itoa(i)}; change != nil {
				change(i, cfg)
			}
		},
		Gateway: func(cfg *gateway.Config) {
			cfg.MoveAfter, cfg.LostAfter, cfg.QueueWait = time.Millisecond, lostAfter, time.Minute
		},
	})
	return fleet{t, c, t.Context(), c.Gateways[0], c.Gateways[1]}
}

// step runs a subtest. All share the cluster, so none follows a failure.
func (f fleet) step(name string, run func(f fleet)) {
	if !f.Run(name, func(t *testing.T) { run(fleet{t, f.Cluster, f.ctx, f.a, f.b}) }) {
		f.FailNow()
	}
}

func (f fleet) ok(results ...any) {
	f.Helper()
	if err := results[len(results)-1]; err != nil {
		f.Fatal(err)
	}
}

func (f fleet) same(got, want any) {
	f.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.Fatalf("got %q, want %q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// codeIn returns that of the last of a call's results.
func codeIn(results ...any) api.Code {
	err, _ := results[len(results)-1].(error)
	return api.CodeOf(err)
}

func (f fleet) eventually(what string, done func() bool) {
	f.Helper()
	testenv.Eventually(f.T, what, done)
}

// sh runs text in a persistent shell, whose variables show that processes have continued.
func (f fleet) sh(svc service.Service, id, text string) string {
	f.Helper()
	result, err := svc.Exec(f.ctx, id, api.ExecRequest{Shell: "main", Command: text})
	f.ok(err)
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// state is what boxOn leaves in a sandbox's memory and in its files.
const boxState = "echo $mark $(cat /mark)"

// boxOn makes a sandbox on that node, which is free to leave it.
func (f fleet) boxOn(i int, req api.CreateRequest) string {
	f.Helper()
	box, err := f.Nodes[i].Create(f.ctx, req)
	f.ok(err)
	f.Cleanup(func() { _ = f.a.Destroy(context.Background(), box.ID) }) // else its node's end does it
	f.sh(f.Nodes[i], box.ID, "mark=memory; echo file >/mark")
	return box.ID
}

func (f fleet) startOn(i int, snapshot string) (string, error) {
	box, err := f.b.Create(f.ctx, api.CreateRequest{Snapshot: snapshot, NodeLabels: map[string]string{"n": strconv.Itoa(i)}})
	if err != nil {
		return "", err
	}
	f.Cleanup(func() { _ = f.a.Destroy(context.Background(), box.ID) }) // likewise
	return box.ID, nil
}

// hosts returns the numbers of the nodes that serve a sandbox.
func (f fleet) hosts(id string) (numbers []int) {
	for i, n := range f.Nodes {
		if _, err := n.Get(f.ctx, id); err == nil {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

func (f fleet) move(id string, to int) error { return f.a.MoveSandbox(f.ctx, id, f.Nodes[to].ID, 0) }

func (f fleet) holdsNothing(i int) bool {
	info, err := f.Nodes[i].Info(f.ctx)
	return err == nil && info.Sandboxes+info.Reclaiming == 0
}

// story returns those of a sandbox's events that have one of the types, and checks that none is missing.
func (f fleet) story(id string, types ...api.EventType) (told []api.EventType) {
	f.Helper()
	page, err := f.b.Events(f.ctx, id, api.EventsRequest{Limit: api.MaxPageSize})
	f.ok(err)
	for i, e := range page.Events {
		if f.same(e.Seq, i+1); slices.Contains(types, e.Type) {
			told = append(told, e.Type)
		}
	}
	return told
}
