package kube_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/sandlot-rl/sandlot/internal/control/kube"
	"github.com/sandlot-rl/sandlot/internal/control/scaling"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func aPoolShowsItsDesiredNodes(t *trial) {
	if err := t.apply("Pool", "backwards", object{"minNodes": 3, "maxNodes": 2}); statusOf(err) != http.StatusUnprocessableEntity {
		t.Errorf("a pool whose bounds cross: %v", err)
	}
	t.admin(http.MethodPatch, "pools/default", object{"spec": object{"minNodes": leastNodes}}, nil)
	testenv.Eventually(t, "the pool shows what it has and wants", func() bool {
		var pool struct {
			Status struct{ Nodes, DesiredNodes int }
		}
		t.admin(http.MethodGet, "pools/default", nil, &pool)
		return pool.Status.Nodes == len(t.Nodes) && pool.Status.DesiredNodes == leastNodes
	})
}

// A leader takes many minutes to save a forecast or drain a node, so this calls the store itself, as a gateway's account.
func aPoolKeepsItsForecastAndNamesEmptyMachines(t *trial) {
	ctx := t.Context()
	t.ok(t.apply("Pool", "spare", object{"maxNodes": 4, "targetPercent": 50}))
	defer t.admin(http.MethodDelete, "pools/spare", nil, nil)
	cluster, err := kube.Open(t.Gateways[0].Kubeconfig(), slog.New(slog.DiscardHandler))
	t.ok(err)
	defer cluster.Close()
	nodes, err := cluster.FollowNodes(ctx, func([]string) error { return nil })
	t.ok(err)
	store, err := nodes.Pools(ctx)
	t.ok(err)
	if got := store.Pools()["spare"]; got != (scaling.Pool{Min: 1, Max: 4, Target: 0.5, MaxWarm: scaling.DefaultMaxWarm}) {
		t.Errorf("its settings are %+v", got)
	}

	for _, state := range [][]byte{{1}, bytes.Repeat([]byte{0xff, 0}, 100<<10)} {
		t.ok(store.Save(ctx, "spare", state))
		if got, err := store.Load(ctx, "spare"); err != nil || !bytes.Equal(got, state) {
			t.Errorf("saved %d bytes and loaded %d: %v", len(state), len(got), err)
		}
	}
	t.ok(store.Save(ctx, "No Such/Pool", []byte{1}))
	t.ok(store.Publish(ctx, "No Such/Pool", scaling.Report{}))

	info, err := t.Nodes[0].Info(ctx)
	t.ok(err)
	testenv.Eventually(t, "the status is ours and not the leader's", func() bool {
		t.ok(store.Publish(ctx, "spare", scaling.Report{Decision: scaling.Decision{Empty: []string{info.ID}}}))
		var pool struct {
			Status struct{ Empty []object }
		}
		t.admin(http.MethodGet, "pools/spare", nil, &pool)
		return fmt.Sprint(pool.Status.Empty) == fmt.Sprint([]object{{"id": info.ID, "machine": t.Nodes[0].Name}})
	})
}
