package drill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/census"
	"github.com/sandlot-rl/sandlot/internal/bench/tempcluster"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

// cleanUpLimit is how long a healed cluster gets to find and end what nobody wants.
const cleanUpLimit = time.Minute

// keptOnPurpose has the fences of the sandboxes that were destroyed while lost, and the record of the keys that the drill makes.
var keptOnPurpose = []string{"whereabouts", "cluster-audit"}

// holding is what one node has.
type holding struct {
	census.Counts
	descriptors map[string]int // by kind
	files       []string
	sandboxes   int
	// atRest means that its pool is full and that nothing is being reclaimed.
	atRest bool
}

func (d *drill) count(ctx context.Context) (all []holding, _ error) {
	// Emptied disks wait a quarter of a second for reuse.
	if err := duration.Sleep(ctx, 300*time.Millisecond); err != nil {
		return nil, err
	}
	for _, node := range d.cluster.Nodes {
		info, err := node.Info(ctx)
		if err != nil {
			return nil, err
		}
		subject := census.Subject{
			PID: node.PID(), DataDir: node.DataDir, CgroupPrefix: "sandlot-" + info.ID, Proc: "/proc", Sys: "/sys", InContainer: true, Kept: keptOnPurpose,
		}
		files, errFiles := subject.FileNames()
		counts, errCount := subject.Count()
		descriptors, err := subject.DescriptorKinds()
		if err := errors.Join(errFiles, errCount, err); err != nil {
			return nil, err
		}
		counts.Descriptors = 0
		for _, count := range descriptors {
			counts.Descriptors += count
		}
		all = append(all, holding{counts, descriptors, files, info.Sandboxes, info.Reclaiming == 0 && info.PoolReady == tempcluster.PoolSize})
	}
	return all, nil
}

// baseline waits for two counts that agree. The pools' blanks prove that the counters can see the nodes.
func (d *drill) baseline(ctx context.Context) (last []holding, _ error) {
	err := tempcluster.Await(ctx, "the nodes are at rest", func(ctx context.Context) (err error) {
		before := last
		if last, err = d.count(ctx); err != nil {
			return err
		}
		isUnfit := func(h holding) bool {
			return !h.atRest || h.sandboxes > 0 || min(h.Cgroups, h.LoopDevices, h.Children) < tempcluster.PoolSize
		}
		if !reflect.DeepEqual(before, last) || slices.ContainsFunc(last, isUnfit) {
			return fmt.Errorf("they hold %+v", last)
		}
		return nil
	})
	return last, err
}

func (d *drill) countLeft(ctx context.Context, baseline []holding) error {
	for deadline := time.Now().Add(cleanUpLimit); ; {
		now, err := d.count(ctx)
		if err != nil {
			return err
		}
		left, total := map[string]int{}, 0
		for i, h := range now {
			items, beyond := h.Beyond(baseline[i].Counts)
			for _, item := range append(items, census.Item{Name: "sandboxes", Count: h.sandboxes}) {
				left[item.Name] += item.Count
			}
			total += beyond + h.sandboxes
		}
		// A pool that is short of a blank could hide a leak of that size.
		if isClean := total == 0 && !slices.ContainsFunc(now, func(h holding) bool { return !h.atRest }); !isClean && time.Now().Before(deadline) {
			continue
		} else if total == 0 && !isClean {
			d.report.fail("the nodes have not come to rest after healing")
		}
		d.report.Left = left
		for _, kind := range slices.Sorted(maps.Keys(left)) {
			if left[kind] > 0 {
				d.report.fail("left after healing: %d %s", left[kind], kind)
			}
		}
		for i, h := range now {
			if h.Files > baseline[i].Files {
				added := slices.DeleteFunc(h.files, func(path string) bool { return slices.Contains(baseline[i].files, path) })
				d.report.fail("%s has new files, first %q", d.cluster.Nodes[i].Name, added[:min(len(added), 3)])
			}
			if h.Descriptors > baseline[i].Descriptors {
				maps.DeleteFunc(h.descriptors, func(kind string, count int) bool { return count <= baseline[i].descriptors[kind] })
				d.report.fail("%s has more descriptors of these kinds: %q", d.cluster.Nodes[i].Name, slices.Sorted(maps.Keys(h.descriptors)))
			}
		}
		return nil
	}
}
