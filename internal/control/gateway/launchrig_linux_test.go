package gateway_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// launchRig is three nodes, labelled n=0 to n=2, and two gateways. The first two nodes are in the zone a, and can mount dir.
type launchRig struct {
	*testing.T
	*gatewaytest.Cluster
	dir string
	// tune, unless nil, changes the next gateways.
	tune *func(*gateway.Config)
}

func newLaunchRig(t *testing.T, roomOnEach int) launchRig {
	t.Parallel()
	r := launchRig{T: t, dir: t.TempDir(), tune: new(func(*gateway.Config))}
	r.Cluster = gatewaytest.Start(t, gatewaytest.Options{
		Nodes: 3, Gateways: 2,
		Node: func(i int, cfg *node.Config) {
			if cfg.MaxSandboxes, cfg.Labels = roomOnEach, map[string]string{"n": strconv.Itoa(i)}; i < 2 {
				cfg.Labels["zone"], cfg.VolumeRoots = "a", []string{r.dir}
			}
		},
		Gateway: func(cfg *gateway.Config) {
			if cfg.QueueWait = time.Minute; *r.tune != nil {
				(*r.tune)(cfg)
			}
		},
	})
	return r
}

// part runs a subtest, and empties the cluster after it.
func (r launchRig) part(name string, test func(launchRig)) {
	r.Run(name, func(t *testing.T) {
		r.T = t
		defer func() {
			for _, n := range r.Nodes {
				for _, s := range r.on(n) {
					r.ok(n.Destroy(t.Context(), s.ID))
				}
			}
			r.refresh()
		}()
		test(r)
	})
}

// gatewayWith adds one that the cluster does not wait for.
func (r launchRig) gatewayWith(tune func(*gateway.Config)) *gatewaytest.Gateway {
	*r.tune = tune
	g := r.AddGateway()
	*r.tune, r.Gateways = nil, r.Gateways[:len(r.Gateways)-1]
	r.Cleanup(g.Close)
	return g
}

// stale returns a gateway that goes on seeing the nodes as they are now.
func (r launchRig) stale() *gatewaytest.Gateway {
	return r.gatewayWith(func(cfg *gateway.Config) { cfg.PollInterval = time.Hour })
}

func (r launchRig) refresh() {
	for _, g := range r.Gateways {
		g.Refresh(r.Context())
	}
}

func (r launchRig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r launchRig) fails(what string, err error, code api.Code) {
	r.Helper()
	if api.CodeOf(err) != code {
		r.Errorf("%s: got %q (%v), want %s", what, api.CodeOf(err), err, code)
	}
}

func (r launchRig) equal(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (r launchRig) keyed(key string) context.Context {
	return api.WithIdempotencyKey(r.Context(), r.Name()+key)
}

func (r launchRig) on(n *gatewaytest.Node) []api.Sandbox {
	r.Helper()
	list, err := n.List(r.Context(), api.ListRequest{})
	r.ok(err)
	return list.Sandboxes
}

func (r launchRig) counts() (counts []int) {
	for _, n := range r.Nodes {
		counts = append(counts, len(r.on(n)))
	}
	return counts
}

func (r launchRig) total() (total int) {
	for _, count := range r.counts() {
		total += count
	}
	return total
}

func (r launchRig) create(ctx context.Context, g *gatewaytest.Gateway, req api.CreateRequest) *api.Sandbox {
	r.Helper()
	s, err := g.Create(ctx, req)
	r.ok(err)
	return s
}

func (r launchRig) fill(n *gatewaytest.Node, count int, job string) []api.Sandbox {
	r.Helper()
	batch, err := n.CreateBatch(r.Context(), api.BatchRequest{Count: count, Sandbox: api.CreateRequest{Job: job}})
	r.ok(err)
	return batch.Sandboxes
}

func (r launchRig) drain(n *gatewaytest.Node, on bool) {
	r.Helper()
	r.ok(r.Gateways[0].SetDraining(r.Context(), n.ID, on))
	r.refresh()
}

// counted is a run that adds a byte to the file of that name, and then does more.
func (r launchRig) counted(name, more string) api.RunRequest {
	return api.RunRequest{
		Sandbox: api.CreateRequest{NodeLabels: map[string]string{"zone": "a"}, Volumes: []api.Volume{{HostPath: r.dir, Path: "/mnt"}}},
		Exec:    api.ExecRequest{Command: "printf x >> /mnt/" + name + "; " + more, TimeoutSeconds: 120},
	}
}

// held is counted for a run that goes on until release.
func (r launchRig) held(name string) (_ api.RunRequest, release func()) {
	return r.counted(name, "until [ -e /mnt/"+name+".end ]; do sleep 0.02; done"), func() { r.ok(os.WriteFile(filepath.Join(r.dir, name+".end"), nil, 0o644)) }
}

func (r launchRig) timesRun(name string) int {
	text, _ := os.ReadFile(filepath.Join(r.dir, name)) // it is missing until the first
	return len(text)
}

func (r launchRig) eventually(what string, done func() bool) {
	r.Helper()
	testenv.Eventually(r, what, done)
}

// keyAt returns a context whose idempotency key has, or has not, that arbiter.
func (r launchRig) keyAt(n *gatewaytest.Node, is bool, name string) context.Context {
	for i := 0; ; i++ {
		if ctx := r.keyed(name + strconv.Itoa(i)); (r.Gateways[0].ArbiterOf(api.IdempotencyKey(ctx)) == n.ID) == is {
			return ctx
		}
	}
}

func failureOf[T any](_ T, err error) error { return err }

// inBackground returns what waits for the call's result.
func inBackground[T any](call func() (T, error)) func() (T, error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	return func() (T, error) {
		err := <-done
		return result, err
	}
}
