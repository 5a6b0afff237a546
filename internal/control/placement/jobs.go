package placement

// job counts one job's sandboxes over the cluster, while it has any.
type job struct {
	sandboxes    int
	racks, zones map[string]int
	// lastRack is where this replica last placed one.
	lastRack string
}

// Held counts a job's sandboxes on all nodes, and this replica's creates that they have not reported yet.
func (c *Cluster) Held(job string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if j := c.jobs[job]; j != nil {
		return j.sandboxes
	}
	return 0
}

// count adds to a job's sandboxes on a node. The caller holds c.mu, here and below.
func (c *Cluster) count(name string, n *node, more int) {
	j := c.jobs[name]
	if j == nil {
		j = &job{racks: map[string]int{}, zones: map[string]int{}}
		c.jobs[name] = j
	}
	if n.Rack != "" {
		j.racks[n.Rack] += more
	}
	if n.Zone != "" {
		j.zones[n.Zone] += more
	}
	if j.sandboxes += more; j.sandboxes == 0 {
		delete(c.jobs, name)
	}
}

// recount moves from the node's last counts to these, and appends the jobs that differ to changed.
func (c *Cluster) recount(n *node, counts map[string]int, changed []string) []string {
	kept := 0
	for name, now := range counts {
		before, known := n.Jobs[name]
		if known {
			kept++
		}
		if now != before {
			c.count(name, n, now-before)
			changed = append(changed, name)
		}
	}
	if kept == len(n.Jobs) {
		return changed
	}
	for name, before := range n.Jobs {
		if _, still := counts[name]; !still {
			c.count(name, n, -before)
			changed = append(changed, name)
		}
	}
	return changed
}
