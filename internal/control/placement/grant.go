package placement

import (
	"slices"
	"time"
)

// Grant is room on a node for one create. The caller reports how that ended with one of Created,
// Failed and Refused. Only the first report counts, so Failed can be deferred.
type Grant struct {
	// Node is the node's ID.
	Node string
	// BestEffort is the class that there was room for.
	BestEffort bool
	// Waited is set by the queue.
	Waited time.Duration

	cluster   *Cluster
	node      *node
	job       string
	requested int64
	use       Use
	createdAt time.Time
}

// Created keeps the room taken until the node's status shows the sandbox.
func (g *Grant) Created() {
	c := g.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	if g.land() {
		g.createdAt = c.Now()
		g.node.unseen = append(g.node.unseen, g)
	}
}

// InFlight reports whether the create's end has yet to be reported.
func (g *Grant) InFlight() bool {
	g.cluster.mu.Lock()
	defer g.cluster.mu.Unlock()
	_, flying := g.node.starting[g]
	return flying
}

// Failed gives the room back.
func (g *Grant) Failed() { g.giveBack(false) }

// Refused is Failed for a node that had no room after all. It gets no more creates until its next status.
func (g *Grant) Refused() { g.giveBack(true) }

func (g *Grant) giveBack(refused bool) {
	g.cluster.change(func() (jobs []string) {
		if g.land() {
			jobs = g.cluster.uncharge(g, nil)
			g.node.refused = g.node.refused || refused
			g.node.reindex()
		}
		return jobs
	})
}

// Withdraw gives back room that was only set aside. It tells no watcher, and returns the jobs that it would tell them of.
func (c *Cluster) Withdraw(grants []*Grant) (jobs []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range grants {
		if g.land() {
			jobs = c.uncharge(g, jobs)
			g.node.reindex()
		}
	}
	return jobs
}

// land ends the create's flight, unless that is over. The caller holds the cluster's lock, here and below.
func (g *Grant) land() bool {
	_, flying := g.node.starting[g]
	delete(g.node.starting, g)
	return flying
}

func (c *Cluster) grant(n *node, req *Request, bestEffort bool) *Grant {
	g := &Grant{Node: n.ID, BestEffort: bestEffort, cluster: c, node: n, job: req.Job, requested: req.MemoryBytes, use: req.Use}
	if n.starting == nil {
		n.starting = map[*Grant]struct{}{}
	}
	n.starting[g] = struct{}{}
	c.charge(g, 1)
	c.jobs[g.job].lastRack = n.Rack
	if req.Image != "" {
		c.lastWith.set(req.Image, n)
	}
	n.reindex()
	return g
}

func (c *Cluster) charge(g *Grant, sign int) {
	p := &g.node.pending
	p.sandboxes += sign
	p.use = p.use.plus(g.use, float64(sign))
	if g.BestEffort {
		p.requestedBestEffort += int64(sign) * g.requested
	} else {
		p.requested += int64(sign) * g.requested
	}
	c.count(g.job, g.node, sign)
}

func (c *Cluster) uncharge(g *Grant, changed []string) []string {
	c.charge(g, -1)
	if len(changed) > 0 && changed[len(changed)-1] == g.job {
		return changed
	}
	return append(changed, g.job)
}

// settle drops the charges that the node's new status includes. Their predicted use fades as the measured use grows.
func (c *Cluster) settle(n *node, changed []string) []string {
	seen, use := 0, Use{}
	for ; seen < len(n.unseen) && !n.unseen[seen].createdAt.After(n.AskedAt); seen++ {
		changed = c.uncharge(n.unseen[seen], changed)
		use = use.plus(n.unseen[seen].use, 1)
	}
	if seen > 0 {
		n.unseen = slices.Delete(n.unseen, 0, seen)
		n.young = append(n.young, cohort{n.AskedAt, use})
	}
	n.young = slices.DeleteFunc(n.young, func(y cohort) bool { return n.Sandboxes == 0 || n.AskedAt.Sub(y.seen) >= c.config.Ramp })
	n.growth = Use{}
	for _, y := range n.young {
		n.growth = n.growth.plus(y.use, 1-float64(n.AskedAt.Sub(y.seen))/float64(c.config.Ramp))
	}
	return changed
}
