package node

import (
	"time"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// silenceLimit is how long a guest may fail to answer while it is needed.
var silenceLimit = guestAnswerLimit

// watchGuest ends a generation whose guest is silent. One that shares the workload's limits can be stopped or starved by it,
// and would then time no command out.
func (n *Node) watchGuest(g *generation) {
	const checks = 10
	alive, pause := g.guest.Context(), silenceLimit/checks
	var answered chan error // nil while no question is out
	var asked time.Time
	for missed := 0; missed < checks; {
		select {
		case <-alive.Done():
			return
		case <-answered:
			answered, missed = nil, 0
		case <-time.After(pause):
			switch {
			case g.box.Frozen():
				missed = 0
			case answered != nil:
				missed++
			case g.operations.Load() > 0:
				answer := make(chan error, 1)
				go func() { answer <- g.guest.Call(alive, &wire.Channel{}, new(wire.Channel)) }()
				answered, asked = answer, time.Now()
			}
		}
	}
	// A busy host still gives each sandbox its turn. One that is out of memory may not.
	g.silenced.Store(!n.monitor.MemoryStalled(asked))
	g.guest.Close()
}

// findWreck says what the workload did to end the guest, or returns "".
func (g *generation) findWreck() string {
	if g.silenced.Load() {
		return "it stopped or starved the guest"
	}
	return g.box.Wrecked()
}
