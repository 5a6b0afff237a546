package simulate

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

// Cost is the real time, in nanoseconds, that one request takes of one goroutine over simulated nodes.
type Cost struct {
	Nodes int `json:"nodes"`
	// These place a request and end it: when every node would do, when ten have its label, and when ten have room.
	AnyNode  int64 `json:"any_node_ns"`
	TenMatch int64 `json:"ten_match_ns"`
	TenRoom  int64 `json:"ten_have_room_ns"`
	// Queued enters a request behind all the others, and grants it once there is room.
	Queued int64 `json:"queued_ns"`
	// Status takes in one node's status.
	Status int64 `json:"status_ns"`
}

const (
	mostCostNodes, mostCostRequests = 1_000_000, 10_000_000
	// The requests of a measurement belong to this many jobs, and placements use at most placeRounds of them.
	costJobs, placeRounds = 1000, 100_000
)

// MeasureCost times placement on a cluster of this size, with this many requests in the queue at once.
func MeasureCost(ctx context.Context, nodes, requests int) (Cost, error) {
	if nodes < 10 || nodes > mostCostNodes || requests < 1 || requests > mostCostRequests {
		return Cost{}, api.Errorf(api.CodeInvalidRequest, "nodes must be from 10 to %d and requests from 1 to %d, not %d and %d", mostCostNodes, mostCostRequests, nodes, requests)
	}
	cluster := placement.New(placement.Config{Now: func() time.Time { return midnight }})
	rare := map[string]string{"disk": "fast"}
	statuses := make([]placement.Status, nodes)
	isRare := func(i int) bool { return i%(nodes/10) == 0 && i/(nodes/10) < 10 }
	for i := range statuses {
		statuses[i] = placement.Status{ID: fmt.Sprint("node-", i), Rack: fmt.Sprint("rack-", i/nodesInRack), MaxSandboxes: requests}
		if isRare(i) {
			statuses[i].Labels = rare
		}
	}
	fill := func(full func(i int) bool) {
		for i, status := range statuses {
			if full(i) {
				status.Sandboxes = status.MaxSandboxes
			}
			cluster.Update(status)
		}
	}
	all := make([]placement.Request, requests)
	for i := range all {
		all[i] = placement.Request{Job: fmt.Sprint("job-", i%costJobs), Image: fmt.Sprint("image-", i/2), MemoryBytes: gib}
	}
	each := func(count int, work func()) int64 {
		runtime.GC()
		start := time.Now()
		if ctx.Err() == nil {
			work()
		}
		return time.Since(start).Nanoseconds() / int64(count)
	}
	place := func(labels map[string]string) int64 {
		some := all[:min(requests, placeRounds)]
		return each(len(some), func() {
			for _, req := range some {
				req.Labels = labels
				cluster.Place(req).Failed()
			}
		})
	}

	fill(func(int) bool { return false })
	cost := Cost{Nodes: nodes, AnyNode: place(nil), TenMatch: place(rare)}
	cost.Status = each(nodes, func() { fill(func(i int) bool { return !isRare(i) }) })
	cost.TenRoom = place(nil)

	fill(func(int) bool { return true })
	waiting := queue.New(cluster, queue.Config{MaxWait: queueWait})
	granted := 0
	cost.Queued = each(requests, func() {
		for _, req := range all {
			waiting.Enter(queue.Request{Request: req}, func(grant *placement.Grant, err error) {
				if err == nil {
					granted++
					grant.Created()
				}
			})
		}
		// Each node in turn gets room for its share.
		for _, status := range statuses {
			if status.Sandboxes = requests - (requests+nodes-1)/nodes; waiting.Len() > 0 {
				cluster.Update(status)
			}
		}
	})
	if ctx.Err() == nil && granted != requests {
		return Cost{}, fmt.Errorf("only %d of %d requests were granted", granted, requests)
	}
	return cost, ctx.Err()
}
