package kube_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/bench/tempcluster"
)

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*tempcluster.Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

// The other parts show that the accounts may do enough.
func accountsMayDoNoMoreThanTheyNeed(t *trial) {
	neither := []string{
		"GET /api/v1/secrets", "GET /api/v1/namespaces/kube-system/secrets", "GET /api/v1/nodes", "GET /apis/coordination.k8s.io/v1/leases",
		"POST /apis/coordination.k8s.io/v1/namespaces/kube-system/leases", "GET pods", "POST pods", "GET configmaps",
		"POST serviceaccounts/sandlot-node/token", "PATCH secrets/sandlot-api-key", "PUT secrets/sandlot-api-key", "DELETE secrets",
		"POST pools", "PATCH pools/default", "DELETE pools/default", "PUT leases/sandlot-node-other",
		"POST " + tempcluster.Path("rbac.authorization.k8s.io/v1", "rolebindings"),
		"PATCH " + tempcluster.Path("apps/v1", "daemonsets/sandlot-node-default"),
	}
	for pod, forbidden := range map[*tempcluster.Pod][]string{
		t.Gateways[0]: {"PATCH leases/sandlot-node-other", "DELETE leases"},
		t.Nodes[0]: {
			"GET secrets", "GET secrets/sandlot-api-key", "POST secrets", "GET projects", "POST projects", "POST imageclaims",
			"PATCH pools/default/status", "GET forecasts/default", "GET leases", "DELETE leases/sandlot-leader",
		},
	} {
		for _, call := range append(forbidden, neither...) {
			method, path, _ := strings.Cut(call, " ")
			if !strings.HasPrefix(path, "/") {
				path = pathOf(path)
			}
			if err := t.Kubernetes.CallAs(t.Context(), pod.Token, method, path, object{}, nil); statusOf(err) != http.StatusForbidden {
				t.Errorf("%s: %s gave %v", pod.Name, call, err)
			}
		}
	}
}

func anUpgradeKeepsTheAdminKey(t *trial) {
	// The scaler looks only every ten seconds, so a later part checks what comes of minNodes.
	t.ok(t.Helm(t.Context(), "upgrade", "--set", fmt.Sprint("gateway.tlsSecret=tls,pools.big.maxNodes=9,pools.default.minNodes=", leastNodes)))
	key, err := t.Secret(t.Context(), "sandlot-api-key", "key")
	if t.ok(err); key != t.Key || !strings.HasPrefix(key, "e2b_") {
		t.Error("the key has changed, or is not of E2B's form")
	}
	t.ok(t.Kubernetes.Call(t.Context(), http.MethodGet, tempcluster.Path("apps/v1", "daemonsets/sandlot-node-big"), nil, nil))
}
