package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

const (
	imageChurnName    = "image-churn"
	imageChurnWorkers = 2
	// leastChurnImages gives the store room for what the workers have in use.
	leastChurnImages = churnParts * (imageChurnWorkers + 1)
	churnFiles       = 40
	diskInterval     = time.Second
)

// imageChurn sends images through a node, each made just before its use and deleted from the registry after.
type imageChurn struct {
	*rig
	registry shelf
	base     noiseLayer
	begun    atomic.Int64

	mu   sync.Mutex
	cold latencies // in the order that they ended
}

func measureImageChurn(ctx context.Context, r *rig, result *Result) (err error) {
	c := &imageChurn{rig: r, base: noiseLayer{"base", 20, 10_000}}
	held, imageBytes := r.ChurnImages/churnParts, r.ChurnImageMB*1e6
	budgetMB := (held*(imageBytes+churnFiles*4096))>>20 + 2
	// The budget is for this scenario's images alone.
	dataDir := filepath.Join(r.dir, imageChurnName)
	if c.registry, err = r.startShelf(ctx, dataDir, "--image-budget-mb", strconv.Itoa(budgetMB)); err != nil {
		return err
	}
	peakDisk := watchDisk(filepath.Join(dataDir, "images"))
	churn, err := runLoad(ctx, imageChurnWorkers, c.useNext, times(r.ChurnImages))
	peak, errDisk := peakDisk()
	if err := errors.Join(err, errDisk); err != nil {
		return err
	}
	if len(c.cold) < 3*held {
		return fmt.Errorf("most creates failed, and the first with: %w", churn.firstError)
	}
	list, err := r.node.ListImages(ctx)
	if err != nil {
		return err
	}
	cached, err := c.sampleBesideNewNode(ctx)
	if err != nil {
		return err
	}
	churn.noteFailure(result, "of a create")
	result.add(
		churn.failureFigure(),
		figure("images in the store at the end", float64(len(list.Images)-1), ""), // but for host
		figure("the store's disk at its fullest", float64(peak)/(1<<20), "MiB").atMost(float64(budgetMB)),
	)
	addSlowdown(result, "create that pulls", "in the second tenth", c.cold[held:2*held], c.cold[len(c.cold)-held:])
	addSlowdown(result, "create of a cached image", "on a new node", cached[0], cached[1])
	result.note("%d images, each %d MB of its own on a shared layer, from docker-registry at 100 MB/s, %d at once, in %.0f s. Each sandbox has a file read back.",
		r.ChurnImages, r.ChurnImageMB, imageChurnWorkers, churn.elapsed.Seconds())
	result.note("Eviction starts with the second tenth. At the end, %d cached creates take turns with a new node's, so that both meet the same noise. The targets allow a tenth for it.", len(cached[0]))
	result.note("The disk is the blocks of the store's whole directory, counted every %v: at most %d KiB, in a budget of %d KiB.", diskInterval, peak>>10, budgetMB<<10)
	return nil
}

func addSlowdown(result *Result, name, start string, early, late latencies) {
	before, after := early.percentile(50), late.percentile(50)
	result.add(
		figure(name+", "+start+", p50", before, milliseconds), figure(name+", at the end, p50", after, milliseconds),
		figure("the second against the first", 100*after/before, "%").atMost(110),
	)
}

// sampleBesideNewNode times creates from one more image: on a node that has no other, and on the one that has had them all.
func (c *imageChurn) sampleBesideNewNode(ctx context.Context) ([]latencies, error) {
	req := api.CreateRequest{Image: "last"}
	if _, err := c.registry.stock(ctx, req.Image, c.base, c.ownLayer(req.Image)); err != nil {
		return nil, err
	}
	fresh, err := tempnode.Start(ctx, c.registry.nodeConfig(c.rig, filepath.Join(c.dir, "new-node")))
	if err != nil {
		return nil, err
	}
	c.stopOthers = append(c.stopOthers, fresh.Stop)
	both := []creation{{fresh, req}, {c.node, req}}
	for _, each := range both {
		if _, err := each.time(ctx, nil); err != nil {
			return nil, err
		}
	}
	return sampleInTurn(ctx, max(1, c.Samples/2), func(int) []creation { return both })
}

func (c *imageChurn) ownLayer(name string) noiseLayer {
	return noiseLayer{name, churnFiles, c.ChurnImageMB * 1e6 / churnFiles}
}

func (c *imageChurn) useNext(ctx context.Context) error {
	name := fmt.Sprint("task", c.begun.Add(1))
	own := c.ownLayer(name)
	blob, err := c.registry.stock(ctx, name, c.base, own)
	if err != nil {
		return err
	}
	took, err := creation{c.node, api.CreateRequest{Image: name}}.time(ctx, func(id string) error { return own.check(ctx, c.node, id, "/") })
	if err := errors.Join(err, c.registry.Uproot(name, blob)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cold = append(c.cold, took)
	return nil
}

// watchDisk measures a directory again and again, until stop returns the most that it saw.
func watchDisk(dir string) (stop func() (int64, error)) {
	var (
		peak     int64
		failure  error
		watching sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(context.Background())
	watching.Go(func() {
		for last := false; !last && failure == nil; {
			last = duration.Sleep(ctx, diskInterval) != nil
			// A walk takes time. What two in a row both find was all there at once.
			before, errBefore := bytesByInode(dir)
			after, errAfter := bytesByInode(dir)
			var size int64
			for inode, bytes := range before {
				size += min(bytes, after[inode])
			}
			peak, failure = max(peak, size), errors.Join(errBefore, errAfter)
		}
	})
	return func() (int64, error) {
		cancel()
		watching.Wait()
		return peak, failure
	}
}

func bytesByInode(dir string) (map[uint64]int64, error) {
	sizes := map[uint64]int64{}
	return sizes, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		if err == nil {
			err = syscall.Lstat(path, &stat)
		}
		if sizes[stat.Ino] = stat.Blocks * 512; errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}
