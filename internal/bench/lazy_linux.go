package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
)

const (
	lazyName = "lazy"
	// seekableImage is the rig's image as a push leaves it in the registry.
	seekableImage = "seekable"
)

// These are variables for tests, whose image has no Python or compiler.
var (
	firstCommand = []string{"python3", "-c", "import json"}
	cachedWork   = compile
)

func measureLazy(ctx context.Context, r *rig, result *Result) error {
	if r.Image == "" {
		result.note("Not measured: it needs --image.")
		return nil
	}
	registry, err := r.startShelf(ctx, r.dataDir())
	if err != nil {
		return err
	}
	if _, err := r.node.PushImage(ctx, api.PushRequest{Image: r.image, Reference: seekableImage}, nil); err != nil {
		return err
	}
	var cold, docker latencies
	var served, whole int64
	rounds := max(1, r.PeerSamples/16)
	for range rounds {
		before := registry.Served()
		took, err := r.startColdNodes(ctx, registry, 1, seekableImage)
		if served, cold = registry.Served()-before, append(cold, took); err != nil {
			return err
		}
		if !r.wantsPeers() {
			continue
		}
		before = registry.Served()
		if took, err = r.startColdDocker(ctx, registry); err != nil {
			return excuseAbsence(err, result)
		}
		whole, docker = registry.Served()-before, append(docker, took)
	}
	var dockerMedian float64
	if len(docker) > 0 {
		dockerMedian = docker.percentile(50)
	}
	result.add(figure("a cold image until its first command has answered", cold.percentile(50), milliseconds).beside("docker", dockerMedian).timesAsFast(10, "docker"))
	if result.add(figure("fetched for that", float64(served)/1e6, "MB")); whole > 0 {
		result.add(figure("of what Docker fetched", 100*float64(served)/float64(whole), "%").atMost(15))
	}
	result.note("The median of %d rounds, each on a new node and a new engine, which pull the same image from docker-registry at 100 MB/s.", rounds)
	return errors.Join(r.measureCached(ctx, result), r.measurePeers(ctx, registry, served, result))
}

func firstAnswer(ctx context.Context, node *tempnode.Node, image string) error {
	sandbox, err := node.Create(ctx, api.CreateRequest{Image: image})
	if err != nil {
		return err
	}
	ended, err := node.Exec(ctx, sandbox.ID, api.ExecRequest{Argv: firstCommand})
	if err == nil && !ended.OK() {
		err = fmt.Errorf("%s %s with status %d: %q", firstCommand[0], ended.Outcome, ended.ExitCode, ended.Stderr)
	}
	return err
}

func (r *rig) startColdDocker(ctx context.Context, registry shelf) (took time.Duration, _ error) {
	err := r.onColdDocker(ctx, registry, func(engine *peer.Docker, host string) error {
		began := time.Now()
		err := engine.PullAndRun(ctx, filepath.Join(host, seekableImage), firstCommand)
		took = time.Since(began)
		return err
	})
	return took, err
}

// onColdDocker runs work on a new engine, which finds the registry at host.
func (r *rig) onColdDocker(ctx context.Context, registry shelf, work func(engine *peer.Docker, host string) error) (err error) {
	dir, err := os.MkdirTemp(r.dir, "docker")
	if err != nil {
		return err
	}
	defer tempnode.RemoveDir(dir, &err)
	engine, err := peer.StartEmptyDocker(ctx, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Stop()) }()
	listener, err := engine.Listen(ctx)
	if err := errors.Join(err, r.flush()); err != nil {
		return err
	}
	registry.Serve(listener)
	return work(engine, listener.Addr().String())
}

// measureCached compares the lazy image with the unpacked one that it was pushed from, on one node.
func (r *rig) measureCached(ctx context.Context, result *Result) error {
	reqs := []api.CreateRequest{{Image: seekableImage}, {Image: r.image}}
	var work [2]latencies
	for round := range 2 * (1 + max(1, r.PeerSamples/2)) {
		which := (round + round/2) % 2
		if _, err := (creation{r.node, reqs[which]}).time(ctx, func(id string) error {
			began := time.Now()
			err := r.exec(ctx, id, api.ExecRequest{Command: cachedWork})
			if round >= 2 { // the first fills the cache
				work[which] = append(work[which], time.Since(began))
			}
			return err
		}); err != nil {
			return err
		}
	}
	creates, err := sampleInTurn(ctx, r.Samples, func(int) []creation { return r.onNode(reqs...) })
	if err != nil {
		return err
	}
	for _, pair := range []struct {
		name string
		took []latencies
	}{{"create", creates}, {"compile in a new sandbox", work[:]}} {
		lazy, unpacked := pair.took[0].percentile(50), pair.took[1].percentile(50)
		result.add(figure("once cached: "+pair.name, lazy, milliseconds).beside("unpacked", unpacked), figure("more than unpacked", 100*(lazy/unpacked-1), "%").atMost(10))
	}
	result.note("Cached figures are medians of %d creates and %d compiles of each image, in turn.", r.Samples, len(work[0]))
	return r.node.RemoveImage(ctx, seekableImage)
}
