// Package placement chooses a node for each sandbox, from what the nodes last reported and what this
// replica has sent them since. It does no I/O, so the gateway and the simulator share it.
package placement

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Config sets up a Cluster. The zero value is usable.
type Config struct {
	// Now defaults to time.Now.
	Now func() time.Time
	// Seed should differ between replicas, or they all choose alike.
	Seed uint64
	// Ramp is how long a new sandbox takes to reach its predicted use. The default is 30 s.
	Ramp time.Duration
	// FirstFit takes the first node with room, in the order that they joined. It is the simulator's baseline.
	FirstFit bool
}

// Status is what a node reports. The Cluster keeps its maps and slices, so the caller must not change them afterwards.
type Status struct {
	ID string
	// AskedAt is when the status was requested, by the Cluster's clock: it counts every create that had ended by then.
	AskedAt time.Time
	// Closed is for a node that takes no creates: it is draining, or cannot be reached.
	Closed bool

	Zone, Rack string
	Labels     map[string]string
	Runtimes   []string

	// MemoryBytes, BestEffortBytes, Overcommit and MaxSandboxes are the node's bounds, as in admission.Config. Zero is no bound.
	MemoryBytes, BestEffortBytes int64
	Overcommit                   float64
	MaxSandboxes                 int
	CPUs                         float64

	// UsedBytes and UsedCPUs are measured. RequestedBytes leaves out best-effort sandboxes.
	UsedBytes, RequestedBytes, RequestedBestEffortBytes int64
	UsedCPUs                                            float64
	Sandboxes                                           int
	// Jobs counts the node's sandboxes by job, those with none under "".
	Jobs map[string]int
}

// Cluster is one replica's picture of the nodes. It is safe for concurrent use.
type Cluster struct {
	config    Config
	predictor predictor

	mu      sync.Mutex
	random  *rand.Rand
	nodes   map[string]*node
	joins   int
	byTrait index
	byImage index
	byRack  index
	views   *simplelru.LRU[string, *view]
	jobs    map[string]*job
	// lastWith is the node that each recent image last went to, which its status shows only later.
	lastWith recent[*node]
	watchers []func(jobs []string)
}

// New makes a Cluster with no nodes.
func New(config Config) *Cluster {
	if config.Now == nil {
		config.Now = time.Now
	}
	config.Ramp = cmp.Or(config.Ramp, 30*time.Second)
	views, _ := simplelru.NewLRU(maxViews, func(_ string, v *view) { v.close() }) // fails only for a size under 1
	return &Cluster{
		config: config, random: rand.New(rand.NewPCG(config.Seed, 0)), views: views,
		nodes: map[string]*node{}, byTrait: index{}, byImage: index{}, byRack: index{}, jobs: map[string]*job{},
	}
}

// Now reads the Cluster's clock.
func (c *Cluster) Now() time.Time { return c.config.Now() }

// Watch has changed called, with no lock held, whenever there may be more room.
// It is given the jobs whose count of sandboxes has changed.
func (c *Cluster) Watch(changed func(jobs []string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers = append(c.watchers, changed)
}

// change runs edit under the lock, and then tells the watchers.
func (c *Cluster) change(edit func() (jobs []string)) {
	c.mu.Lock()
	jobs, watchers := edit(), c.watchers
	c.mu.Unlock()
	for _, changed := range watchers {
		changed(jobs)
	}
}

// Update adds a node, or replaces its status. One that is older than the last is ignored.
func (c *Cluster) Update(status Status) {
	c.change(func() (jobs []string) {
		n := c.nodes[status.ID]
		if n != nil && status.AskedAt.Before(n.AskedAt) {
			return nil
		}
		if n != nil && !n.sameKind(&status) {
			images := slices.Collect(maps.Keys(n.images))
			jobs, n = c.leave(n), nil
			defer func() { c.addImages(n, images) }()
		}
		if n == nil {
			n = c.join(status)
		}
		jobs = c.recount(n, status.Jobs, jobs)
		n.Status, n.refused = status, false
		jobs = c.settle(n, jobs)
		n.reindex()
		return jobs
	})
}

// Close stops placing on a node until its next Update. Its sandboxes still count.
func (c *Cluster) Close(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[id]; n != nil {
		n.Closed = true
		n.reindex()
	}
}

// Remove forgets a node and its sandboxes.
func (c *Cluster) Remove(id string) {
	c.change(func() []string {
		if n := c.nodes[id]; n != nil {
			return c.leave(n)
		}
		return nil
	})
}

// SetImages replaces the images that a known node has cached, named as Request.Image names them.
func (c *Cluster) SetImages(id string, images []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[id]; n != nil {
		c.dropImages(n)
		c.addImages(n, images)
	}
}

// Statuses returns each node's last status, by ID.
func (c *Cluster) Statuses() []Status {
	c.mu.Lock()
	statuses := make([]Status, 0, len(c.nodes))
	for _, n := range c.nodes {
		statuses = append(statuses, n.Status)
	}
	c.mu.Unlock()
	slices.SortFunc(statuses, func(a, b Status) int { return cmp.Compare(a.ID, b.ID) })
	return statuses
}

// join indexes a node that has no sandboxes yet. The caller holds c.mu, here and below.
func (c *Cluster) join(status Status) *node {
	c.joins++
	n := &node{Status: status, serial: c.joins, traits: traitsOf(status.Runtimes, status.Labels), images: map[string]struct{}{}}
	n.Jobs = nil
	c.nodes[n.ID] = n
	c.byRack.add(n.Rack, n)
	for _, trait := range n.traits {
		c.byTrait.add(trait, n)
	}
	for _, v := range c.views.Values() {
		if n.has(v.traits) {
			v.add(n)
		}
	}
	return n
}

func (c *Cluster) leave(n *node) (jobs []string) {
	jobs = c.recount(n, nil, nil)
	for g := range n.starting {
		jobs = c.uncharge(g, jobs)
	}
	for _, g := range n.unseen {
		jobs = c.uncharge(g, jobs)
	}
	n.starting, n.unseen = nil, nil
	delete(c.nodes, n.ID)
	c.dropImages(n)
	c.byRack.remove(n.Rack, n)
	for _, trait := range n.traits {
		c.byTrait.remove(trait, n)
	}
	for _, s := range n.seats {
		s.view.vacate(s.slot)
	}
	n.seats, n.room = nil, noRoom
	return jobs
}

func (c *Cluster) addImages(n *node, images []string) {
	for _, image := range images {
		n.images[image] = struct{}{}
		c.byImage.add(image, n)
	}
}

func (c *Cluster) dropImages(n *node) {
	for image := range n.images {
		c.byImage.remove(image, n)
	}
	clear(n.images)
}
