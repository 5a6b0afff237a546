package node_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func eventTypes(t *testing.T, n *node.Node, id string) (types []api.EventType) {
	for _, event := range must(n.Events(t.Context(), id, api.EventsRequest{})).Events {
		types = append(types, event.Type)
	}
	return types
}

func awaitFile(t *testing.T, n *node.Node, id, path string) {
	t.Helper()
	testenv.Eventually(t, path+" exists", func() bool {
		file, err := n.ReadFile(t.Context(), id, path)
		return err == nil && file.Close() == nil
	})
}

const gated = "echo x >> /tmp/once; until [ -e /tmp/go ]; do sleep 0.01; done; cat /tmp/once"

func TestWorkUnderWayCrossesARestart(t *testing.T) {
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	keyed := func(key string) context.Context { return api.WithIdempotencyKey(t.Context(), key) }
	job := must(n.OpenJob(t.Context(), api.JobRequest{LeaseSeconds: 600, Priority: 7}))
	id := must(n.Create(keyed("create"), api.CreateRequest{Job: job.Name})).ID
	must(n.Exec(t.Context(), id, api.ExecRequest{Shell: "main", Command: "mark=kept"}))
	process := must(n.StartProcess(t.Context(), id, api.ProcessRequest{Command: "echo before; until [ -e /tmp/go ]; do sleep 0.01; done; echo after"}))
	command := api.ExecRequest{Shell: "main", Command: gated + "; echo $mark"}
	run := api.RunRequest{Sandbox: api.CreateRequest{Job: "run"}, Files: []api.File{{Path: "/tmp/once", Content: "file\n"}}, Exec: api.ExecRequest{Command: gated}, Collect: []string{"/tmp/once"}}
	stream := api.ExecRequest{Command: "touch /tmp/streaming; sleep 900"}
	ignore := func(api.ExecEvent) error { return nil }

	cut := make(chan error, 3)
	go func(n *node.Node) { cut <- errorOf(n.Exec(keyed("exec"), id, command)) }(n)
	go func(n *node.Node) { cut <- errorOf(n.RunOnce(keyed("run"), run)) }(n)
	go func(n *node.Node) { cut <- errorOf(n.ExecStream(keyed("stream"), id, stream, ignore)) }(n)
	awaitFile(t, n, id, "/tmp/once")
	awaitFile(t, n, id, "/tmp/streaming")
	var runID string
	testenv.Eventually(t, "the run has begun", func() bool {
		for _, sandbox := range must(n.List(t.Context(), api.ListRequest{Job: "run"})).Sandboxes {
			runID = sandbox.ID
		}
		return runID != "" && sh(t, n, runID, "cat /tmp/once; true") == "file\nx"
	})
	ok(t, n.Close())
	for range 3 {
		wantError(t, <-cut, api.CodeUnavailable, api.BlamePlatform)
	}

	n = nodetest.Start(t, cfg)
	wantError(t, errorOf(n.Exec(keyed("exec"), id, api.ExecRequest{Command: "other"})), api.CodeIdempotencyMismatch, api.BlameClient)
	sh(t, n, id, "touch /tmp/go")
	ok(t, n.WriteFile(t.Context(), runID, "/tmp/go", strings.NewReader(""), api.FileOptions{}))
	var output string
	must(n.Attach(t.Context(), id, process.ExecID, 0, func(event api.ExecEvent) error {
		output += event.Data
		return nil
	}))
	ran, streamed := must(n.RunOnce(keyed("run"), run)), must(n.ExecStream(keyed("stream"), id, stream, ignore))
	got := fmt.Sprintf("%q", []any{
		must(n.Create(keyed("create"), api.CreateRequest{Job: job.Name})).ID == id, must(n.Exec(keyed("exec"), id, command)).Stdout, output,
		ran.SandboxID == runID, ran.Files[0].Content, streamed.Outcome, streamed.Blame, must(n.RenewJob(t.Context(), job.Name)).Priority == 7,
	})
	if want := fmt.Sprintf("%q", []any{true, "x\nkept\n", "before\nafter\n", true, "file\nx\n", "cancelled", "platform", true}); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	testenv.Eventually(t, "every command's end is recorded once", func() bool {
		types := fmt.Sprint(eventTypes(t, n, id))
		return strings.Count(types, "_started") == strings.Count(types, "exec_ended")
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestAKeyedCommandOutlivesItsCaller(t *testing.T) {
	n := nodetest.Open(t)
	id := create(t, n, api.CreateRequest{})
	keyed := api.WithIdempotencyKey(t.Context(), "key")
	dropped, drop := context.WithCancel(keyed)
	cut := make(chan error)
	go func() { cut <- errorOf(n.Exec(dropped, id, api.ExecRequest{Command: gated})) }()
	awaitFile(t, n, id, "/tmp/once")
	drop()
	wantError(t, <-cut, api.CodeCancelled, api.BlameClient)
	sh(t, n, id, "touch /tmp/go")
	if result := must(n.Exec(keyed, id, api.ExecRequest{Command: gated})); result.Stdout != "x\n" {
		t.Errorf("got %+v", result)
	}
}

func TestAFullNodeQueuesAndThenRefuses(t *testing.T) {
	n := nodetest.Open(t, func(cfg *node.Config) { cfg.MaxSandboxes, cfg.QueueWait = 2, time.Minute })
	first := create(t, n, api.CreateRequest{})
	// On a slow machine, the member that got in passes its deadline too.
	_, err := n.CreateBatch(t.Context(), api.BatchRequest{Count: 2, Sandbox: api.CreateRequest{DeadlineSeconds: 0.5}})
	if code := api.CodeOf(err); code != api.CodeNodeFull && code != api.CodeDeadlineExceeded {
		t.Fatalf("got %v", err)
	}
	create(t, n, api.CreateRequest{}) // the batch has left nothing
	_, err = n.Create(t.Context(), api.CreateRequest{DeadlineSeconds: 0.05})
	if wantError(t, err, api.CodeNodeFull, api.BlamePlatform); service.AsError(err).RetryAfterSeconds < 1 {
		t.Errorf("no hint in %#v", err)
	}
	demand := n.Demand()
	if must(n.Health(t.Context())); n.Demand() != demand {
		t.Error("scaling takes the health check for demand")
	}

	admitted := make(chan *api.Sandbox, 2)
	for i, priority := range []int{0, 5} {
		go func() {
			sandbox, _ := n.Create(t.Context(), api.CreateRequest{Priority: priority, Job: fmt.Sprint("priority", priority)})
			admitted <- sandbox
		}()
		testenv.Eventually(t, "it waits", func() bool { return must(n.Info(t.Context())).Queued == i+1 })
	}
	for _, want := range []string{"priority5", "priority0"} {
		ok(t, n.Destroy(t.Context(), first))
		next := <-admitted
		if first = next.ID; next.Job != want || next.QueueMS <= 0 {
			t.Errorf("got %+v, want %s", next, want)
		}
	}
}

func TestQueueTimeIsNoPartOfATimeout(t *testing.T) {
	n := nodetest.Open(t, func(cfg *node.Config) { cfg.MaxCommands, cfg.QueueWait = 1, time.Minute })
	id := create(t, n, api.CreateRequest{})
	held := make(chan error)
	go func() { held <- errorOf(n.Exec(t.Context(), id, api.ExecRequest{Command: gated})) }()
	awaitFile(t, n, id, "/tmp/once")
	const timeout = 2 * time.Second
	time.AfterFunc(timeout*3/2, func() { _ = n.WriteFile(t.Context(), id, "/tmp/go", strings.NewReader(""), api.FileOptions{}) })
	result := must(n.Exec(t.Context(), id, api.ExecRequest{Argv: []string{"true"}, TimeoutSeconds: timeout.Seconds()}))
	if ok(t, <-held); !result.OK() || result.QueueMS < result.DurationMS {
		t.Errorf("got %+v", result)
	}
}

// peaks runs a command in each of several sandboxes at once, and counts the results by outcome and blame.
func peaks(t *testing.T, n *node.Node, count int, sandbox api.CreateRequest, command api.ExecRequest) map[string]int {
	var mu sync.Mutex
	var all sync.WaitGroup
	counts := map[string]int{}
	for _, sandbox := range must(n.CreateBatch(t.Context(), api.BatchRequest{Count: count, Sandbox: sandbox})).Sandboxes {
		all.Go(func() {
			result, err := n.Exec(t.Context(), sandbox.ID, command)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				t.Error(err)
				return
			}
			counts[fmt.Sprint(result.Outcome, " ", result.Blame)]++
		})
	}
	all.Wait()
	must(n.DestroyMatching(t.Context(), api.Selector{Job: sandbox.Job}))
	return counts
}

func TestSimultaneousMemoryPeaksAreThePlatformsFault(t *testing.T) {
	n := nodetest.Open(t, func(cfg *node.Config) { cfg.MemoryBytes = 256 << 20 })
	// Each keeps well within its own limit, and all together pass the node's.
	hold := api.ExecRequest{Command: "mkfifo /tmp/f; exec 3<>/tmp/f; exec dd if=/dev/zero of=/tmp/f bs=100M count=1", TimeoutSeconds: 15}
	counts := peaks(t, n, 4, api.CreateRequest{Job: "peaks", MemoryMB: 200}, hold)
	if counts["out_of_memory platform"] < 2 || counts["out_of_memory workload"] > 0 {
		t.Errorf("got %v", counts)
	}
	testenv.Eventually(t, "they are reclaimed", func() bool { return must(n.Info(t.Context())).Reclaiming == 0 })
	hold.TimeoutSeconds = 90
	if counts = peaks(t, n, 1, api.CreateRequest{Job: "hog", MemoryMB: 64}, hold); counts["out_of_memory workload"] != 1 {
		t.Errorf("alone and over its own limit: %v", counts)
	}
}

func TestSimultaneousCPUPeaksAreThePlatformsFault(t *testing.T) {
	if runtime.NumCPU() > 16 {
		t.Skip("saturating this many CPUs would take too many sandboxes")
	}
	n := nodetest.Open(t)
	crowd := 3 * runtime.NumCPU()
	spin := api.ExecRequest{Argv: []string{"sh", "-c", "while :; do :; done"}, TimeoutSeconds: 2}
	if counts := peaks(t, n, crowd, api.CreateRequest{Job: "crowd"}, spin); counts["timed_out platform"] <= crowd/2 {
		t.Errorf("got %v", counts)
	}
	// Its own crowd has it wait for far less than a quarter of the time, even on a busy host.
	selfish := api.ExecRequest{Command: "for i in $(seq 10); do nice -n 19 yes >/dev/null & done; sleep 0.4; kill -STOP $(jobs -p); sleep 900", TimeoutSeconds: 10}
	if !testing.Short() {
		if counts := peaks(t, n, 1, api.CreateRequest{Job: "selfish"}, selfish); counts["timed_out workload"] != 1 {
			t.Errorf("got %v", counts)
		}
	}
}
