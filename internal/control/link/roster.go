package link

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// View is the nodes that one gateway can reach.
type View struct {
	Nodes []Member `json:"nodes"`
	// Claiming says that claims have been made of late, which a change of nodes would displace.
	Claiming bool `json:"claiming,omitempty"`
}

// Member is one node, in one run of its process.
type Member struct {
	ID      string `json:"id"`
	Run     string `json:"run"`
	Address string `json:"address"`
	// Draining has the others take over what it keeps.
	Draining bool `json:"draining,omitempty"`
}

// Memory is how long the cluster remembers a call: its claim, and a change of nodes that may have displaced that.
// It counts from the call's start, so it has a margin over what is promised from its end.
const Memory = api.IdempotencySeconds*time.Second + 5*time.Minute

// Roster follows the views of a cluster. The zero one is ready.
type Roster struct {
	mu       sync.Mutex
	nodes    []Member
	unsteady map[string]time.Time // by ID, until when
}

// Observe takes a gateway's view, unless that is empty.
func (r *Roster) Observe(view View) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(view.Nodes) == 0 || slices.Equal(view.Nodes, r.nodes) {
		return
	}
	if view.Claiming && r.nodes != nil {
		if r.unsteady == nil {
			r.unsteady = map[string]time.Time{}
		}
		views := map[Member]int{}
		for _, m := range slices.Concat(r.nodes, view.Nodes) {
			views[Member{ID: m.ID, Run: m.Run}]++
		}
		for m, count := range views {
			if count == 1 {
				r.unsteady[m.ID] = time.Now().Add(Memory)
			}
		}
	}
	r.nodes = view.Nodes
}

// Nodes returns the last view, which may have this node. The caller must not change it.
func (r *Roster) Nodes() []Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nodes
}

// Unsteady returns the IDs of the nodes that have come, gone or restarted while there were claims to displace.
func (r *Roster) Unsteady() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.unsteady, func(_ string, until time.Time) bool { return time.Now().After(until) })
	return slices.Sorted(maps.Keys(r.unsteady))
}
