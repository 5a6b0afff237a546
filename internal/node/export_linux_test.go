package node

import (
	"maps"
	"slices"
	"time"
)

// SetSilenceLimit must come before any node opens.
func SetSilenceLimit(limit time.Duration) { silenceLimit = limit }

// ComparedJobs lists those for which the forest has gathered anything.
func (n *Node) ComparedJobs() []string { return n.peers.Keys() }

// SandboxIDs lists all, with those that the node has made for itself.
func (n *Node) SandboxIDs() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.sandboxes))
}

// Demand is the count of creates that scaling sees.
func (n *Node) Demand() uint64 { return n.created.Load() }
