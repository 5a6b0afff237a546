package simulate

import (
	"maps"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

// A node has 192 CPUs and 1 TiB, with the default headroom.
const (
	nodeSandboxes = 3200
	nodeCPUs      = 192
	nodeBytes     = 1024 * gib
	admittedBytes = nodeBytes * 8 / 10
	ceilingBytes  = nodeBytes * 95 / 100
	nodesInRack   = 16

	// A sandbox uses startingBytes until a random moment of its first longestGrowth.
	startingBytes = 8 << 20
	longestGrowth = time.Minute
)

var emptyNode = placement.Status{MemoryBytes: admittedBytes, MaxSandboxes: nodeSandboxes, CPUs: nodeCPUs}

type sandbox struct {
	job              *job
	image            *image
	use              placement.Use
	life, growsAfter time.Duration
	seed             uint64

	asked, tried time.Duration // the client's first request, and its latest
	node         *node
	place        int
	grown        bool
}

func (s *sandbox) request() placement.Request {
	return placement.Request{Job: s.job.name, Image: s.image.name, MemoryBytes: s.job.memoryBytes, CPUs: s.job.cpus}
}

func (s *sandbox) usesNow() placement.Use {
	if s.grown {
		return s.use
	}
	return placement.Use{MemoryBytes: startingBytes}
}

type node struct {
	status    placement.Status
	readyAt   time.Duration
	gone      bool
	created   uint64
	sandboxes []*sandbox
	// jobs is copied to the status when it has changed.
	jobs        map[string]int
	jobsChanged bool
	// ended is reported with the next status.
	ended []placement.Run
}

// admits is a real node's rule, which goes by measured use alone.
func (n *node) admits(bytes int64) bool {
	return !n.gone && !n.status.Closed && len(n.sandboxes) < nodeSandboxes && n.status.UsedBytes+bytes <= admittedBytes
}

func (n *node) add(s *sandbox) {
	s.node, s.place = n, len(n.sandboxes)
	n.sandboxes = append(n.sandboxes, s)
	n.count(s, 1)
}

func (n *node) remove(s *sandbox) {
	last := len(n.sandboxes) - 1
	n.sandboxes[s.place] = n.sandboxes[last]
	n.sandboxes[s.place].place = s.place
	n.sandboxes[last], n.sandboxes = nil, n.sandboxes[:last]
	n.count(s, -1)
}

func (n *node) grow(s *sandbox) {
	s.grown = true
	n.status.UsedBytes += s.use.MemoryBytes - startingBytes
	n.status.UsedCPUs += s.use.CPUs
}

func (n *node) count(s *sandbox, sign int) {
	n.status.Sandboxes += sign
	n.status.RequestedBytes += int64(sign) * s.job.memoryBytes
	n.status.UsedBytes += int64(sign) * s.usesNow().MemoryBytes
	n.status.UsedCPUs += float64(sign) * s.usesNow().CPUs
	if n.jobs[s.job.name] += sign; n.jobs[s.job.name] == 0 {
		delete(n.jobs, s.job.name)
	}
	n.jobsChanged = true
}

// report is a status on its way to the gateways.
type report struct {
	node   *node
	status placement.Status
	ended  []placement.Run
}

func (n *node) report(now time.Time) report {
	if n.jobsChanged {
		n.status.Jobs, n.jobsChanged = maps.Clone(n.jobs), false
	}
	n.status.AskedAt = now
	r := report{n, n.status, n.ended}
	n.ended = nil
	return r
}
