package simulate

import (
	"maps"
	"slices"
	"time"
)

// tally counts what happens in the measured day.
type tally struct {
	result Result
	// waits counts sandboxes by their wait, and waiting those not yet made by when they were asked for.
	waits, waiting                              map[time.Duration]int
	liveSeconds, nodeSeconds, overloadedSeconds int
	reuses, hits                                int
}

func (w *world) count(counter *int) {
	if w.now >= 0 {
		*counter++
	}
}

func (w *world) countAsked(s *sandbox) {
	if s.asked >= 0 {
		w.result.Sandboxes++
		w.waiting[s.asked]++
	}
}

func (w *world) countCreated(s *sandbox) {
	if s.asked >= 0 {
		w.waits[w.now-s.asked]++
		w.waiting[s.asked]--
	}
	ran := &s.image.nodes
	if ran[0] != nil {
		w.count(&w.reuses)
	}
	if ran[0] == s.node || ran[1] == s.node {
		w.count(&w.hits)
	}
	ran[0], ran[1] = s.node, ran[0]
}

// measure is called once a second.
func (w *world) measure() {
	live := 0
	for _, n := range w.nodes {
		live += len(n.sandboxes)
		if n.status.UsedBytes > ceilingBytes || n.status.UsedCPUs > nodeCPUs {
			w.overloadedSeconds++
		}
	}
	w.liveSeconds += live
	w.nodeSeconds += len(w.nodes)
	w.result.PeakLive, w.result.PeakNodes = max(w.result.PeakLive, live), max(w.result.PeakNodes, len(w.nodes))
}

func (w *world) finish() Result {
	r := w.result
	r.Policy = w.policy
	r.NodeHours, r.OverloadedHours = float64(w.nodeSeconds)/3600, float64(w.overloadedSeconds)/3600
	r.Utilisation = float64(w.liveSeconds) / float64(w.nodeSeconds*nodeSandboxes)
	r.ImageHits = float64(w.hits) / float64(max(w.reuses, 1))
	for asked, count := range w.waiting {
		if count > 0 {
			r.Unserved += count
			w.waits[day-asked] += count
		}
	}
	shorter := 0
	for _, wait := range slices.Sorted(maps.Keys(w.waits)) {
		if 2*shorter < r.Sandboxes {
			r.P50WaitSeconds = wait.Seconds()
		}
		if 100*shorter < 99*r.Sandboxes {
			r.P99WaitSeconds = wait.Seconds()
		}
		shorter += w.waits[wait]
		r.MaxWaitSeconds = wait.Seconds()
		r.MeanWaitSeconds += wait.Seconds() * float64(w.waits[wait]) / float64(r.Sandboxes)
	}
	return r
}
