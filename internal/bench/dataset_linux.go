package bench

import (
	"context"
	"fmt"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
)

const datasetName = "dataset"

// datasetFiles is a variable for tests to shrink.
var datasetFiles = 500

// readDataset reads a fifth of the files one at a time, then the rest eight at a time. It prints the median
// milliseconds of the first, and the MB/s of the second.
const readDataset = `
import concurrent.futures, statistics, sys, time
paths = [f"/data/set/{n // 100}/{n}" for n in range(int(sys.argv[1]))]
def read(path):
    began = time.perf_counter()
    with open(path, "rb", buffering=0) as file:
        size = len(file.read())
    return time.perf_counter() - began, size
few = len(paths) // 5
latency = statistics.median(read(path)[0] for path in paths[:few])
began = time.perf_counter()
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    total = sum(size for _, size in pool.map(read, paths[few:]))
print(1000 * latency, total / 1e6 / (time.perf_counter() - began))
`

func measureDataset(ctx context.Context, r *rig, result *Result) error {
	files := noiseLayer{"set", datasetFiles, 1e6}
	registry, err := r.startShelf(ctx, r.dataDir(), "--lazy-repository", "converted")
	if err != nil {
		return err
	}
	if _, err := registry.stock(ctx, datasetName, files); err != nil {
		return err
	}
	if _, err := r.node.ConvertImage(ctx, api.ConvertRequest{Image: datasetName}, nil); err != nil {
		return err
	} else if err := r.flush(); err != nil {
		return err
	}
	var latency, throughput [2]float64 // cold, cached
	mounting := creation{r.node, api.CreateRequest{Image: r.image, Volumes: []api.Volume{{Dataset: datasetName, Path: "/data"}}}}
	for i := range latency {
		if _, err := mounting.time(ctx, func(id string) error {
			read, err := r.node.Exec(ctx, id, api.ExecRequest{Argv: []string{"python3", "-c", readDataset, strconv.Itoa(files.files)}})
			if err != nil {
				return err
			} else if _, err := fmt.Sscan(read.Stdout, &latency[i], &throughput[i]); err != nil {
				return fmt.Errorf("read the data set with python3: %s", read.Stderr)
			}
			return files.check(ctx, r.node, id, "/data")
		}); err != nil {
			return err
		}
	}
	result.add(
		figure("reading a cached file, p50", latency[1], milliseconds).beside("cold", latency[0]),
		figure("less latency", 100*(1-latency[1]/latency[0]), "%").atLeast(90),
		figure("reading eight at once", throughput[1], "MB/s").beside("cold", throughput[0]).timesAsFast(5, "cold"),
	)
	result.note("%d files of 1 MB, converted, from docker-registry at 100 MB/s. A second sandbox makes the cached reads, from the host's memory.", files.files)
	return r.node.RemoveImage(ctx, datasetName)
}
