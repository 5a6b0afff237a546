package placement

import (
	"math"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// samples is how many nodes with room are weighed, beside three that have the image and one near the job.
const samples = 4

// A node's cost is its load, which is 1 when it is full, and these.
const (
	costOfStarting = 0.01 // for each create in flight
	worthOfImage   = 0.15
	worthOfRack    = 0.05 // if all of the job is there
	worthOfZone    = 0.05
)

// Request describes one sandbox.
type Request struct {
	Job, Image string
	// Runtime and Labels, where given, must all be the node's.
	Runtime string
	Labels  map[string]string
	// MemoryBytes and CPUs are the sandbox's limits, with defaults filled in.
	MemoryBytes int64
	CPUs        float64
	// Use is predicted, if it is left zero.
	Use        Use
	BestEffort bool
	// AllowBestEffort takes best-effort room if there is no other.
	AllowBestEffort bool
	// Exclude lists the IDs of nodes not to use.
	Exclude []string
}

func (r *Request) traits() []string { return traitsOf([]string{r.Runtime}, r.Labels) }

// Selector is equal for requests that ask for the same runtime and labels.
func (r *Request) Selector() string { return strings.Join(r.traits(), ", ") }

func (r *Request) need(bestEffort bool) need {
	want := need{use: max(r.Use.MemoryBytes, 0), requested: max(r.MemoryBytes, 0)}
	if bestEffort {
		want.class = 1
	}
	return want
}

// Check refuses a request that none of the known nodes would take even if it were empty and open.
func (c *Cluster) Check(req Request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	want := req.need(req.BestEffort || req.AllowBestEffort)
	switch v := c.view(req.traits()); {
	case req.MemoryBytes < 0:
		return api.Errorf(api.CodeInvalidRequest, "the memory asked for is negative")
	case len(c.nodes) == 0:
		return nil
	case v.empty():
		return api.Errorf(api.CodeInvalidRequest, "no node has %s", req.Selector())
	case v.tree[1][mostRequested+want.class] < want.requested:
		return api.Errorf(api.CodeInvalidRequest, "%d MiB of memory can never fit: the largest node gives %d MiB to all its sandboxes",
			req.MemoryBytes>>20, v.tree[1][mostRequested+want.class]>>20)
	}
	return nil
}

// Place takes room for a request, or returns nil if no node has any. It never waits.
func (c *Cluster) Place(req Request) *Grant {
	if req.Use == (Use{}) {
		req.Use = c.Predict(req.Image, req.MemoryBytes, req.CPUs)
	}
	traits := req.traits()
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.view(traits)
	bestEffort := req.BestEffort
	n := c.choose(v, &req, req.need(bestEffort))
	if n == nil && req.AllowBestEffort && !bestEffort {
		bestEffort = true
		n = c.choose(v, &req, req.need(bestEffort))
	}
	if n == nil {
		return nil
	}
	return c.grant(n, &req, bestEffort)
}

// choose returns the cheapest of a few nodes with room. The caller holds c.mu.
func (c *Cluster) choose(v *view, req *Request, want need) *node {
	allowed := func(n *node) bool { return !slices.Contains(req.Exclude, n.ID) }
	if c.config.FirstFit {
		return v.find(1, 0, want, allowed)
	}
	var j *job
	if req.Job != "" {
		j = c.jobs[req.Job]
	}
	last, _ := c.lastWith.get(req.Image)
	var best *node
	least := math.Inf(1)
	weigh := func(n *node) {
		_, cached := n.images[req.Image]
		if cost := n.cost(cached || n == last, j); best == nil || cost < least {
			best, least = n, cost
		}
	}
	for range samples {
		n := v.sample(c.random, want, allowed)
		if n == nil {
			return nil
		}
		weigh(n)
	}
	// In a large cluster a blind sample would hardly ever meet these.
	weighSome := func(nodes []*node, count int) {
		if len(nodes) == 0 {
			return
		}
		start := c.random.IntN(len(nodes))
		for i := range min(count, len(nodes)) {
			if n := nodes[(start+i)%len(nodes)]; n.room.fits(want) && n.has(v.traits) && allowed(n) {
				weigh(n)
			}
		}
	}
	weighSome(c.byImage.nodes(req.Image), 2)
	if last != nil {
		weighSome([]*node{last}, 1)
	}
	if j != nil && j.lastRack != "" {
		weighSome(c.byRack.nodes(j.lastRack), 1)
	}
	return best
}

func (n *node) cost(hasImage bool, j *job) float64 {
	cost := n.expectedLoad() + costOfStarting*float64(len(n.starting))
	if hasImage {
		cost -= worthOfImage
	}
	if j != nil {
		cost -= (worthOfRack*float64(j.racks[n.Rack]) + worthOfZone*float64(j.zones[n.Zone])) / float64(j.sandboxes)
	}
	return cost
}

// Nearest returns the IDs of up to count nodes that come closest to having room for a request, and would have it if empty.
// It passes over nodes that would not take even the smallest sandbox.
func (c *Cluster) Nearest(req Request, count int) (ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, whole := c.view(req.traits()), req.need(req.BestEffort || req.AllowBestEffort)
	accept := func(n *node) bool {
		return n.room[mostRequested+whole.class] >= whole.requested && !slices.Contains(req.Exclude, n.ID) && !slices.Contains(ids, n.ID)
	}
	for _, eighths := range []int64{7, 6, 4, 2, 1, 0} {
		part := need{whole.use / 8 * eighths, whole.requested / 8 * eighths, whole.class}
		for len(ids) < count {
			n := v.find(1, 0, part, accept)
			if n == nil {
				break
			}
			ids = append(ids, n.ID)
		}
	}
	return ids
}
