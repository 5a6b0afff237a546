package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/census"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

// count takes a census of the node at rest: its pool full, our connections closed, and two counts agreeing.
func (r *rig) count(ctx context.Context) (census.Counts, error) {
	if err := errors.Join(r.node.AwaitFullPool(ctx), r.node.Close()); err != nil {
		return census.Counts{}, err
	}
	subject := census.Subject{PID: r.node.PID(), DataDir: r.dataDir(), CgroupPrefix: "sandlot-" + r.nodeID, Proc: "/proc", Sys: "/sys"}
	// Emptied disks wait a quarter of a second for reuse.
	if err := duration.Sleep(ctx, 300*time.Millisecond); err != nil {
		return census.Counts{}, err
	}
	var last census.Counts
	for range 10 {
		if err := duration.Sleep(ctx, 50*time.Millisecond); err != nil {
			return last, err
		}
		counts, err := subject.Count()
		if err != nil || counts == last {
			return counts, err
		}
		last = counts
	}
	return last, nil
}

// baseline is a count to compare with. A pool's blanks prove that the counters can see this node.
func (r *rig) baseline(ctx context.Context) (census.Counts, error) {
	c, err := r.count(ctx)
	if err == nil && min(c.Cgroups, c.LoopDevices, c.Children) < r.PoolSize {
		err = fmt.Errorf("the census would miss a leak: a pool of %d shows as %+v", r.PoolSize, c)
	}
	return c, err
}

// countUntilClean counts again, for at most patience, while the node holds more than the baseline.
// It also says whether the first count was the last.
func (r *rig) countUntilClean(ctx context.Context, baseline census.Counts, patience time.Duration) (c census.Counts, atOnce bool, err error) {
	deadline := time.Now().Add(patience)
	for atOnce = true; ; atOnce = false {
		if c, err = r.count(ctx); err != nil {
			return c, false, err
		}
		// Others mount on the host too, and no wait would undo that.
		own := c
		own.HostMounts = 0
		if _, left := own.Beyond(baseline); left == 0 || time.Now().After(deadline) {
			return c, atOnce, nil
		}
	}
}

// addLeftovers gives each count a figure.
func addLeftovers(result *Result, before, after census.Counts) {
	items, _ := after.Beyond(before)
	var baseline []string
	for i, base := range before.Items() {
		result.add(figure(items[i].Name+" left", float64(items[i].Count), "").atMost(0))
		baseline = append(baseline, fmt.Sprintf("%d %s", base.Count, base.Name))
	}
	result.note("The baseline: %s.", strings.Join(baseline, ", "))
}

// noteLeftovers names what is left, and returns its total.
func noteLeftovers(result *Result, before, after census.Counts) int {
	items, total := after.Beyond(before)
	for _, item := range items {
		if item.Count > 0 {
			result.note("Left over: %d %s.", item.Count, item.Name)
		}
	}
	return total
}

// noteRecords gives the size of what the node keeps on purpose.
func (r *rig) noteRecords(result *Result) error {
	var sizes []string
	for _, name := range census.RecordDirs {
		size, err := census.DiskBytes(filepath.Join(r.dataDir(), name))
		if err != nil {
			return fmt.Errorf("measure the node's %s: %w", name, err)
		}
		sizes = append(sizes, name+" "+quantity(float64(size)/(1<<20), "MiB"))
	}
	result.note("Kept on purpose, from all scenarios so far, and not counted as left: %s.", strings.Join(sizes, ", "))
	return nil
}
