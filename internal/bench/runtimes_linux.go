package bench

import (
	"context"
	"os"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/runtime/docker"
)

const runtimesName = "runtimes"

func measureRuntimes(ctx context.Context, r *rig, result *Result) error {
	if err := r.stop(); err != nil { // its own node takes the data directory
		return err
	}
	dir, err := os.MkdirTemp(r.dir, "docker")
	if err != nil {
		return err
	}
	engine, err := peer.StartEmptyDocker(ctx, dir)
	if err != nil {
		return excuseAbsence(err, result)
	}
	r.stopOthers = append(r.stopOthers, engine.Stop)
	if r.node, err = tempnode.Start(ctx, tempnode.Config{
		Binary: r.Binary, DataDir: r.dataDir(), PoolSize: r.PoolSize, Env: []string{"DOCKER_HOST=" + engine.Host()},
		Flags: []string{"--runtimes", "native,gvisor,docker"}, Waivers: []string{docker.WaiveDiskQuota},
	}); err != nil {
		return err
	}
	for _, runtime := range []string{api.RuntimeNative, api.RuntimeGVisor, api.RuntimeDocker} {
		var starts, execs latencies
		for range 1 + r.PeerSamples { // the first gives Docker the image
			if err := r.node.AwaitFullPool(ctx); err != nil {
				return err
			}
			began := time.Now()
			if _, err := (creation{r.node, api.CreateRequest{Image: r.image, Runtime: runtime}}).time(ctx, func(id string) error {
				if err := r.exec(ctx, id, trueByArgv); err != nil {
					return err
				}
				starts, began = append(starts, time.Since(began)), time.Now()
				defer func() { execs = append(execs, time.Since(began)) }()
				return r.exec(ctx, id, trueByArgv)
			}); err != nil {
				return err
			}
		}
		result.add(figure(runtime+": create to first result, p50", starts[1:].percentile(50), milliseconds),
			figure(runtime+": one more command, p50", execs[1:].percentile(50), milliseconds))
	}
	result.note("%d samples of each, on one node. Docker is %s, with no disk quota.", r.PeerSamples, engine.Version)
	return nil
}
