package gateway_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

func onNode(i int) api.CreateRequest {
	return api.CreateRequest{NodeLabels: map[string]string{"n": strconv.Itoa(i)}}
}

func TestCreatesArePlaced(t *testing.T) {
	r := newLaunchRig(t, 2)
	g, other := r.Gateways[0], r.Gateways[1]

	r.part("ByLabelAndRuntime", func(r launchRig) {
		for i, n := range r.Nodes {
			r.equal("the node", r.Home(r.create(r.Context(), g, onNode(i)).ID).ID, n.ID)
		}
		r.fails("a label of no node's", failureOf(g.Client.Create(r.Context(), onNode(7))), api.CodeInvalidRequest)
		r.fails("another's label, at a node", failureOf(r.Nodes[0].Create(r.Context(), onNode(1))), api.CodeInvalidRequest)
		r.fails("a runtime of no node's", failureOf(g.Create(r.Context(), api.CreateRequest{Runtime: api.RuntimeDocker})), api.CodeHostUnsupported)
		r.fails("an absurd size", failureOf(g.Create(r.Context(), api.CreateRequest{MemoryMB: 1 << 60})), api.CodeInvalidRequest)
	})
	r.part("OrRefusedAsTheOnlyCandidateDoes", func(r launchRig) {
		req := onNode(2)
		req.Volumes = []api.Volume{{HostPath: r.dir, Path: "/mnt"}}
		r.fails("a volume that the node lacks", failureOf(g.Create(r.Context(), req)), api.CodeVolumeDenied)
	})
	r.part("ByOneNameForAnImage", func(r launchRig) {
		for _, name := range []string{"org/app", "org/app:latest", "docker.io/org/app:latest"} {
			r.equal("the name that placement sees", g.PlacedImage(name), "org/app")
		}
	})
	r.part("NotOnADrainingNode", func(r launchRig) {
		r.drain(r.Nodes[0], true)
		defer r.drain(r.Nodes[0], false)
		r.ok(failureOf(other.CreateBatch(r.Context(), api.BatchRequest{Count: 4})))
		r.fails("one more", failureOf(other.Create(r.Context(), api.CreateRequest{DeadlineSeconds: 0.05})), api.CodeNodeFull)
		r.equal("sandboxes", r.counts(), []int{0, 2, 2})
	})
	r.part("ElsewhereAfterARefusal", func(r launchRig) {
		blind := r.stale()
		r.fill(r.Nodes[0], 2, "")
		r.fill(r.Nodes[2], 2, "")
		req := api.BatchRequest{Count: 2}
		batch, err := blind.CreateBatch(r.keyed(""), req)
		r.ok(err)
		again, err := other.CreateBatch(r.keyed(""), req)
		r.ok(err)
		r.equal("the repeat, on a full cluster", again, batch)
		r.ok(g.AgreeOnly(r.keyed("planned"), api.CreateRequest{}, r.Nodes[0].ID))
		r.ok(g.Destroy(r.Context(), batch.Sandboxes[0].ID))
		r.create(r.keyed("planned"), other, api.CreateRequest{}) // a repeat leaves a full node too
		r.equal("sandboxes", r.counts(), []int{2, 2, 2})
	})
	r.part("AllOrNone", func(r launchRig) {
		quick := r.gatewayWith(func(cfg *gateway.Config) { cfg.QueueWait = 100 * time.Millisecond })
		r.fails("too many", failureOf(quick.CreateBatch(r.keyed(""), api.BatchRequest{Count: 7})), api.CodeNodeFull)
		// Two nodes make their part, and the third cannot.
		req := api.BatchRequest{Count: 6, Sandbox: api.CreateRequest{Volumes: []api.Volume{{HostPath: r.dir, Path: "/mnt"}}}}
		for _, ctx := range []context.Context{r.keyed(""), r.Context()} {
			quick.Refresh(ctx)
			r.fails("a part with no node", failureOf(quick.CreateBatch(ctx, req)), api.CodeNodeFull)
			r.equal("sandboxes", r.total(), 0)
		}
		req.Count = 4
		batch, err := other.CreateBatch(r.keyed(""), req)
		r.ok(err)
		r.equal("sandboxes, once it fits", fmt.Sprint(len(batch.Sandboxes), r.counts()), "4 [2 2 0]")
	})
	// As when its replica dies, or is overtaken by the repeat, between giving the batch up and undoing it.
	r.part("NoneAlsoIfTheUndoingIsLost", func(r launchRig) {
		lose := func(fault gatewaytest.Fault) {
			for i, n := range r.Nodes {
				if n.Break(string(link.RelayVoidRoute), fault); i < 2 {
					n.Break(string(link.VoidRoute), fault)
				}
			}
		}
		quick := r.gatewayWith(func(cfg *gateway.Config) { cfg.QueueWait = 100 * time.Millisecond })
		req := api.BatchRequest{Count: 6, Sandbox: api.CreateRequest{Volumes: []api.Volume{{HostPath: r.dir, Path: "/mnt"}}}}
		lose(gatewaytest.LoseRequest)
		r.fails("a part with no node", failureOf(quick.CreateBatch(r.keyed(""), req)), api.CodeNodeFull)
		lose(gatewaytest.NoFault)
		r.equal("sandboxes of the first try", r.total(), 4)
		r.ok(failureOf(other.CreateBatch(r.keyed(""), api.BatchRequest{Count: 2})))
		r.equal("sandboxes after the next", r.total(), 2)
	})
	inOrder := func(r launchRig, through ...*gatewaytest.Gateway) {
		var full []api.Sandbox
		for _, n := range r.Nodes {
			full = append(full, r.fill(n, 2, "large")...)
		}
		r.refresh()
		made := make(chan *api.Sandbox, 3)
		for i, req := range []api.CreateRequest{{Job: "large"}, {Job: "small"}, {Job: "urgent", Priority: 1}} {
			go func() {
				s, err := through[i].Create(r.Context(), req)
				if err != nil {
					s = &api.Sandbox{Job: err.Error()}
				}
				made <- s
			}()
			for _, replica := range through {
				r.eventually("it waits", func() bool {
					info, err := replica.Info(r.Context())
					return err == nil && info.Queued == i+1
				})
			}
		}
		for i, job := range []string{"urgent", "small", "large"} {
			for _, replica := range through {
				replica.Refresh(r.Context())
			}
			r.ok(other.Destroy(r.Context(), full[2*i].ID))
			if s := <-made; s.Job != job || s.QueueMS <= 0 {
				r.Errorf("place %d went to %q after %v ms, want %q after a wait", i, s.Job, s.QueueMS, job)
			}
		}
	}
	r.part("ByPriorityAndFairShare", func(r launchRig) { inOrder(r, g, g, g) })
	r.part("InOneOrderThroughAllReplicas", func(r launchRig) {
		slow := r.gatewayWith(func(cfg *gateway.Config) { cfg.PollInterval = 300 * time.Millisecond }) // it is the last to see room
		inOrder(r, g, other, slow)
	})
	r.part("WithTheUseOfEarlierRuns", func(r launchRig) {
		fresh := r.gatewayWith(nil)
		before := fresh.Placement().Predict(api.HostImage, 1<<30, 1).MemoryBytes
		r.ok(failureOf(g.RunOnce(r.Context(), api.RunRequest{Exec: api.ExecRequest{Command: "head -c 128M /dev/zero > /dev/shm/x"}})))
		r.eventually("the prediction rises", func() bool { return fresh.Placement().Predict(api.HostImage, 1<<30, 1).MemoryBytes > before+16<<20 })
	})
	r.part("RunsOfABatch", func(r launchRig) {
		req := api.RunBatchRequest{Parallelism: 8}
		for i := range 7 {
			req.Runs = append(req.Runs, api.RunRequest{Sandbox: onNode(i % 3), Exec: api.ExecRequest{Command: "echo " + strconv.Itoa(i)}})
		}
		req.Runs = append(req.Runs, api.RunRequest{})
		batch, err := g.Client.RunBatch(r.Context(), req)
		r.ok(err)
		for i, entry := range batch.Runs[:7] {
			if entry.Error != nil {
				r.Fatal(entry.Error)
			}
			r.equal("a run", r.Home(entry.Run.SandboxID).ID+entry.Run.Result.Stdout, fmt.Sprintln(r.Nodes[i%3].ID+strconv.Itoa(i)))
		}
		r.fails("the run with no command", batch.Runs[7].Error, api.CodeInvalidRequest)
		r.equal("sandboxes", r.total(), 0)
	})
	// Each replica takes all the room for free, so plans collide and nodes refuse.
	r.part("OnceEachInAScramble", func(r launchRig) {
		// One that waits for the room which its repeat then takes learns of that only at the end of its wait.
		brief := func(cfg *gateway.Config) { cfg.QueueWait = 3 * time.Second }
		replicas := []*gatewaytest.Gateway{r.gatewayWith(brief), r.gatewayWith(brief), r.gatewayWith(brief)}
		var ids [5][3]string
		var calls sync.WaitGroup
		for key := range ids {
			for i, replica := range replicas {
				calls.Go(func() {
					batch, err := replica.Client.CreateBatch(r.keyed(strconv.Itoa(key)), api.BatchRequest{Count: 1 + key/4})
					if err != nil {
						r.Error(err)
						return
					}
					ids[key][i] = fmt.Sprint(batch)
				})
			}
		}
		calls.Wait()
		for _, answers := range ids {
			r.equal("different answers", len(slices.Compact(answers[:])), 1)
		}
		r.equal("sandboxes", r.total(), 6)
	})
}
