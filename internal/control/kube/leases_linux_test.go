package kube_test

import (
	"net/http"

	"github.com/sandlot-rl/sandlot/internal/control/kube"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (t *trial) addLease(id, address string) {
	t.admin(http.MethodPost, "leases", object{
		"metadata": object{"name": "sandlot-node-" + id, "labels": object{kube.Group + "/role": "node"}, "annotations": object{kube.Group + "/address": address}},
		"spec":     object{"holderIdentity": id, "leaseDurationSeconds": 600},
	}, nil)
}

func (t *trial) hasLease(id string) bool {
	return statusOf(t.Kubernetes.Call(t.Context(), http.MethodGet, pathOf("leases/sandlot-node-"+id), nil, nil)) != http.StatusNotFound
}

func leasesAreTheMembership(t *trial) {
	ctx, node := t.Context(), t.Nodes[2]
	info, err := node.Info(ctx)
	t.ok(err)
	t.admin(http.MethodDelete, "leases/sandlot-node-"+info.ID, nil, nil)
	t.ok(t.AwaitNodes(ctx, len(t.Nodes)-1))

	// One that makes no sense hides no other. The leader deletes it, but not an overdue one whose node answers.
	t.addLease(info.ID, node.URL())
	t.addLease("broken", "no address")
	t.ok(t.AwaitWhole(ctx))
	for _, id := range []string{info.ID, "broken"} {
		t.admin(http.MethodPatch, "leases/sandlot-node-"+id, object{"spec": object{"leaseDurationSeconds": 1}}, nil)
	}
	testenv.Eventually(t, "the leader has deleted the Lease of no node", func() bool { return !t.hasLease("broken") })
	if !t.hasLease(info.ID) {
		t.Error("the Lease of a node that answers is gone")
	}

	t.ok(node.Stop())
	t.ok(t.Kubernetes.Call(ctx, http.MethodDelete, pathOf("leases")+"?fieldSelector=metadata.name=sandlot-node-"+info.ID, nil, nil))
	t.ok(t.AwaitNodes(ctx, len(t.Nodes)-1))
	t.ok(node.Start(ctx))
	t.ok(t.AwaitWhole(ctx))
}

func aLeaderThatStopsHandsOn(t *trial) {
	first, err := t.AwaitLeader(t.Context(), "")
	t.ok(err)
	t.ok(first.Stop())
	if now, err := t.Leader(t.Context()); err == nil && now.Run == first.Run {
		t.Error("it has kept the Lease")
	}
	second, err := t.AwaitLeader(t.Context(), first.Run)
	t.ok(err)
	t.ok(first.Start(t.Context()))
	t.ok(t.AwaitWhole(t.Context()))
	if now, err := t.Leader(t.Context()); err != nil || now.Run != second.Run {
		t.Errorf("the gateway that came back has taken over from %s: %s, %v", second.Run, now.Run, err)
	}
}
