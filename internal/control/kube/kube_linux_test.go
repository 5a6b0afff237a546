package kube_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/drill"
	"github.com/sandlot-rl/sandlot/internal/bench/tempcluster"
	"github.com/sandlot-rl/sandlot/internal/control/kube"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/service/servicetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

type object = map[string]any

const leastNodes = 5

// TestKubernetes starts one cluster for all its parts, as that is what takes the time.
func TestKubernetes(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave out Kubernetes")
	}
	cfg := tempcluster.Config{Binary: testenv.Binary(t, "sandlot"), Tools: os.Getenv("SANDLOT_TEST_KUBE_TOOLS")}
	if err := cfg.Check(); err != nil {
		testenv.Missing(t, "%v", err)
	}
	if !testenv.InOwnNamespaces(t) {
		return
	}
	cfg.Dir = t.TempDir()
	t.Cleanup(func() { showTrouble(t, cfg.Dir) })
	cluster, err := tempcluster.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Stop(); err != nil {
			t.Error(err)
		}
	})
	for _, part := range []struct {
		name string
		run  func(*trial)
	}{
		{"LeasesAreTheMembership", leasesAreTheMembership}, // before the nodes first renew theirs
		{"AccountsMayDoNoMoreThanTheyNeed", accountsMayDoNoMoreThanTheyNeed},
		{"AnUpgradeKeepsTheAdminKey", anUpgradeKeepsTheAdminKey},
		{"ALeaderThatStopsHandsOn", aLeaderThatStopsHandsOn},
		{"ProjectsAreResources", projectsAreResources},
		{"KeysAreSecrets", keysAreSecrets},
		{"ImageNamesAreClaimedOnEveryGateway", imageNamesAreClaimedOnEveryGateway},
		{"APoolShowsItsDesiredNodes", aPoolShowsItsDesiredNodes},
		{"APoolKeepsItsForecastAndNamesEmptyMachines", aPoolKeepsItsForecastAndNamesEmptyMachines},
		{"Drill", theDrillPasses}, // before there are images, whose copies a lost node's peers would make up
		{"Service", func(t *trial) {
			servicetest.Run(t.T, func(*testing.T) service.Service { return t.Gateways[0].Client })
		}},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(&trial{t, cluster}) })
	}
}

func showTrouble(t *testing.T, dir string) {
	const shown = 2 << 10
	logs, _ := filepath.Glob(dir + "/*-[0-9].log")
	for _, name := range logs {
		if log, err := os.ReadFile(name); t.Failed() && err == nil {
			t.Logf("%s ends:\n%s", filepath.Base(name), log[max(0, len(log)-shown):])
		}
	}
}

func theDrillPasses(t *trial) {
	report, err := drill.Run(t.Context(), t.Cluster, drill.Options{Rate: 5, Hold: 2 * time.Second}, t.Output())
	t.ok(err)
	if len(report.Failures) > 0 || len(report.Faults) != 5 || report.Commands == 0 {
		t.Errorf("%+v", report)
	}
	for _, gateway := range t.Gateways { // the drill has made them impatient
		t.ok(gateway.Stop())
		t.ok(gateway.Start(t.Context()))
	}
	t.ok(t.AwaitWhole(t.Context()))
}

// trial is one part under way.
type trial struct {
	*testing.T
	*tempcluster.Cluster
}

func (t *trial) ok(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t *trial) await(what string, try func(context.Context) error) {
	t.Helper()
	t.ok(tempcluster.Await(t.Context(), what, try))
}

// pathOf takes a resource of the chart's namespace, as PLURAL or PLURAL/NAME.
func pathOf(resource string) string {
	switch plural, _, _ := strings.Cut(resource, "/"); plural {
	case "secrets", "pods", "configmaps", "serviceaccounts":
		return tempcluster.Path("v1", resource)
	case "leases":
		return tempcluster.Path("coordination.k8s.io/v1", resource)
	}
	return tempcluster.Path(kube.Group+"/v1alpha1", resource)
}

// admin calls Kubernetes as an operator would with kubectl.
func (t *trial) admin(method, resource string, in, out any) {
	t.Helper()
	t.ok(t.Kubernetes.Call(t.Context(), method, pathOf(resource), in, out))
}

func (t *trial) apply(kind, name string, spec object) error {
	resource := object{"apiVersion": kube.Group + "/v1alpha1", "kind": kind, "metadata": object{"name": name}, "spec": spec}
	return t.Kubernetes.Call(t.Context(), http.MethodPost, pathOf(strings.ToLower(kind)+"s"), resource, nil)
}

// awaitKey waits until every gateway gives a key's calls that code, which is empty for success.
func (t *trial) awaitKey(key *api.Key, want api.Code) {
	t.Helper()
	for _, gateway := range t.Gateways {
		with, err := gateway.Connect(key.Secret)
		t.ok(err)
		testenv.Eventually(t, gateway.Name+" knows how the key stands", func() bool {
			_, err := with.List(t.Context(), api.ListRequest{})
			return err == nil && want == "" || err != nil && api.CodeOf(err) == want
		})
	}
}
