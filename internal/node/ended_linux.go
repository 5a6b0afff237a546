package node

import (
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// A node measures at most this many sandboxes as they end between two polls, and reports this many to a new gateway.
const endedPerPoll, endedKept = 16, 256

// endedSample is what gateways predict a sandbox's use from. A node that none polls measures nothing.
type endedSample struct {
	mu     sync.Mutex
	wanted int
	last   []link.Ended
	count  uint64
}

// sample needs the caller to hold s.change.
func (e *endedSample) sample(s *sandbox) {
	g, r := s.current.Load(), s.record.Load()
	if r.Probe || g.box == nil || g.released || !e.wants() {
		return
	}
	usage, err := g.box.Usage()
	if err != nil {
		return
	}
	view := &r.Sandbox
	e.mu.Lock()
	defer e.mu.Unlock()
	e.count++
	e.last = append(e.last[max(0, len(e.last)+1-endedKept):], link.Ended{
		Image: view.Image, MemoryBytes: view.MemoryMB << 20, CPUs: view.CPUs,
		MemoryUsedBytes: usage.PeakMemoryBytes, CPUsUsed: usage.CPUSeconds / max(time.Since(view.CreatedAt).Seconds(), 1),
	})
}

func (e *endedSample) wants() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wanted--
	return e.wanted >= 0
}

func (e *endedSample) report() ([]link.Ended, uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wanted = endedPerPoll
	return slices.Clone(e.last), e.count
}
