package simulate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
	"github.com/sandlot-rl/sandlot/internal/control/scaling"
)

const (
	controlInterval = scaling.Interval
	// blockedLong is how long a request finds no room before moves are planned for it.
	blockedLong = 2 * time.Second
)

// A node gives up at most one sandbox a second.
var movePolicy = placement.MovePolicy{MinIdle: time.Minute, MaxMoves: int(controlInterval / time.Second)}

// replayPast shows the scaler the demand that was expected on earlier days, which are drawn as the measured one is.
func (w *world) replayPast() {
	var jobs []job
	for index := -pastDays; index < 0; index++ {
		jobs = append(jobs, jobsOfDay(w.config, index)...)
	}
	from := -pastDays * day
	share := func(j *job) float64 { return emptyNode.Share(1, j.memoryBytes, j.meanUse()) }
	for minute, demand := range offered(jobs, from, w.now, share) {
		w.scaler.Observe(midnight.Add(from+time.Duration(minute)*time.Minute), demand, 0)
	}
}

func (w *world) boot(count int, readyAt time.Duration) {
	for range count {
		n := &node{status: emptyNode, readyAt: readyAt, jobs: map[string]int{}}
		n.status.ID, n.status.Rack = fmt.Sprintf("node-%06d", w.booted), fmt.Sprint("rack-", w.booted%w.config.Nodes/nodesInRack)
		w.booted++
		w.nodes, w.byID[n.status.ID] = append(w.nodes, n), n
	}
}

// control is the leader's round. Like a real leader it hears late of the nodes and of the other replicas' queues.
func (w *world) control() {
	leader := w.gateways[0]
	waiting := leader.queue.Backlogs()
	if !w.policy.Fixed {
		w.scale(leader, waiting)
	}
	if w.policy.NoMoves {
		return
	}
	for _, n := range w.nodes {
		if n.status.Closed && len(n.sandboxes) > 0 {
			w.move(leader.cluster.PlanDrain(n.status.ID, w.idle(n, 4*movePolicy.MaxMoves), movePolicy))
		}
	}
	if len(waiting) > 0 && waiting[0].Blocked >= blockedLong {
		list := func(id string) []placement.Sandbox { return w.idle(w.byID[id], nodeSandboxes) }
		if plan, ok := leader.cluster.PlanRoom(waiting[0].Request, list, movePolicy); ok {
			w.move(plan)
		}
	}
}

func (w *world) scale(leader *gateway, waiting []queue.Backlog) {
	var members []scaling.Node
	for _, status := range leader.cluster.Statuses() {
		members = append(members, scaling.Node{Status: status, Created: w.byID[status.ID].created})
	}
	if len(members) == 0 {
		return
	}
	pool := scaling.Pool{Max: w.config.Nodes, Target: w.policy.Target, Reactive: w.policy.Reactive, NoForecast: w.policy.NoForecast}
	d := w.scaler.Decide(w.clock(), pool, members, waiting)
	for _, n := range w.nodes {
		n.status.Closed = slices.Contains(d.Drain, n.status.ID)
	}
	// The autoscaler gives up empty nodes, and then those that are still booting.
	surplus := len(w.nodes) - d.Desired
	giveUp := func(n *node) {
		if surplus > 0 && len(n.sandboxes) == 0 {
			surplus--
			n.gone = true
			delete(w.byID, n.status.ID)
			for _, g := range w.gateways {
				g.cluster.Remove(n.status.ID)
			}
		}
	}
	for _, id := range d.Empty {
		giveUp(w.byID[id])
	}
	for _, n := range slices.Backward(w.nodes) {
		if n.readyAt > w.now {
			giveUp(n)
		}
	}
	w.nodes = slices.DeleteFunc(w.nodes, func(n *node) bool { return n.gone })
	w.boot(-surplus, w.now+time.Duration(w.config.BootSeconds)*time.Second)
}

// idle lists up to most of a node's sandboxes that are idle in this minute, named by their places.
func (w *world) idle(n *node, most int) (idle []placement.Sandbox) {
	for _, s := range n.sandboxes {
		if len(idle) == most {
			break
		}
		if draw := rand.NewPCG(s.seed, uint64(w.now/time.Minute)).Uint64(); float64(draw>>11)/(1<<53) < w.config.IdleShare {
			req := s.request()
			req.Use = s.usesNow()
			idle = append(idle, placement.Sandbox{ID: strconv.Itoa(s.place), Request: req, Idle: movePolicy.MinIdle})
		}
	}
	return idle
}

func (w *world) move(plan placement.Plan) {
	from := w.byID[plan.From]
	moving := make([]*sandbox, len(plan.Moves))
	for i, m := range plan.Moves {
		place, _ := strconv.Atoi(m.Sandbox) // idle wrote it
		moving[i] = from.sandboxes[place]
	}
	for i, s := range moving {
		if to := w.byID[plan.Moves[i].To]; to.admits(s.usesNow().MemoryBytes) {
			from.remove(s)
			to.add(s)
			w.count(&w.result.Moves)
		}
	}
}
