package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
)

const layersName = "layers"

// workspaceFiles is a variable for tests to shrink.
var workspaceFiles = 5000

func measureLayers(ctx context.Context, r *rig, result *Result) error {
	workspace := noiseLayer{"work", workspaceFiles, 40_000}
	registry, err := r.startShelf(ctx, r.dataDir())
	if err != nil {
		return err
	}
	if _, err := registry.stock(ctx, "workspace", workspace); err != nil {
		return err
	}
	plain := api.CreateRequest{Image: r.image}
	layered, mounting := plain, plain
	layered.Layers, mounting.Volumes = []string{"workspace"}, []api.Volume{{Dataset: "workspace", Path: "/data"}}
	cold, err := creation{r.node, layered}.time(ctx, func(id string) error { return workspace.check(ctx, r.node, id, "/") })
	if err != nil {
		return err
	}
	if _, err := (creation{r.node, mounting}).time(ctx, func(id string) error { return workspace.check(ctx, r.node, id, "/data") }); err != nil {
		return err
	}
	took, err := sampleInTurn(ctx, r.Samples, func(int) []creation { return r.onNode(plain, layered, mounting) })
	if err != nil {
		return err
	}
	first, err := r.sampleNewStacks(ctx, plain, layered)
	if err != nil {
		return err
	}
	added := func(name string, with, without latencies) Figure {
		return figure(name, with.percentile(50)-without.percentile(50), milliseconds)
	}
	result.add(took[0].figures("create with no layer", "", nil))
	result.add(took[1].figures("with the workspace", "", nil))
	result.add(
		added("added by the workspace", took[1], took[0]).atMost(2),
		added("added by it as a data set", took[2], took[0]),
		added("added by it and a toolkit, never stacked before", first[1], first[0]),
		added("the same, if that needs a patch layer", first[2], first[0]),
		figure("the first create, which pulls the workspace", cold.Seconds(), seconds),
	)
	result.note("The workspace is %d files, %d MB in all, from docker-registry at 100 MB/s.", workspace.files, workspace.files*workspace.fileBytes/1e6)
	result.note("%d samples of each create, taken in turn with a full pool, and %d of new stacks. What is added is the difference of the medians.", r.Samples, r.PeerSamples)
	return nil
}

// sampleNewStacks times a plain create, one with a new toolkit in /opt, and one whose toolkit is in /bin, a link in most images.
func (r *rig) sampleNewStacks(ctx context.Context, plain, layered api.CreateRequest) ([]latencies, error) {
	rounds := make([][]api.CreateRequest, r.PeerSamples)
	for i := range rounds {
		rounds[i] = []api.CreateRequest{plain}
		for _, dir := range []string{"opt", "bin"} {
			name, req := fmt.Sprint("toolkit-", dir, i), layered
			var archive bytes.Buffer
			if err := (noiseLayer{dir + "/" + name, 3, 1000}).writeTar(&archive); err != nil {
				return nil, err
			}
			if _, err := r.node.ImportLayer(ctx, name, &archive, api.LayerOptions{}); err != nil {
				return nil, err
			}
			req.Layers = []string{layered.Layers[0], name}
			rounds[i] = append(rounds[i], req)
		}
	}
	return sampleInTurn(ctx, len(rounds), func(i int) []creation { return r.onNode(rounds[i]...) })
}

// sampleInTurn times each round's creates, starting with another each time, so that all meet the same noise.
func sampleInTurn(ctx context.Context, rounds int, round func(int) []creation) ([]latencies, error) {
	took := make([]latencies, len(round(0)))
	for i := range rounds {
		for turn := range took {
			creations, which := round(i), (i+turn)%len(took)
			for _, c := range creations {
				if err := c.node.AwaitFullPool(ctx); err != nil {
					return nil, err
				}
			}
			one, err := creations[which].time(ctx, nil)
			if err != nil {
				return nil, err
			}
			took[which] = append(took[which], one)
		}
	}
	return took, nil
}

// creation is a create that is to be timed.
type creation struct {
	node *tempnode.Node
	req  api.CreateRequest
}

func (r *rig) onNode(reqs ...api.CreateRequest) (creations []creation) {
	for _, req := range reqs {
		creations = append(creations, creation{r.node, req})
	}
	return creations
}

// time times the create alone. Then it calls check, if that is not nil, and destroys the sandbox.
func (c creation) time(ctx context.Context, check func(id string) error) (took time.Duration, _ error) {
	err := operation(func(ctx context.Context) error {
		began := time.Now()
		sandbox, err := c.node.Create(ctx, c.req)
		if took = time.Since(began); err != nil {
			return err
		}
		if check != nil {
			err = check(sandbox.ID)
		}
		return errors.Join(err, c.node.Destroy(ctx, sandbox.ID))
	}).finish(ctx)
	return took, err
}
