package simulate

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
	"github.com/sandlot-rl/sandlot/internal/control/scaling"
)

const (
	tick      = 100 * time.Millisecond
	queueWait = 20 * time.Second
	// The cluster runs for leadIn before the day that is measured, and its scaler has seen pastDays of demand.
	leadIn   = 4 * time.Hour
	pastDays = 7
)

var midnight = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// gateway is one replica.
type gateway struct {
	cluster *placement.Cluster
	queue   *queue.Queue
}

// create is a sandbox on its way to a node, or with no grant on its way back.
type create struct {
	sandbox *sandbox
	gateway *gateway
	grant   *placement.Grant
}

// second holds what is due in one second.
type second struct {
	grow, end, retry []*sandbox
}

type world struct {
	config Config
	policy Policy
	now    time.Duration
	random *rand.Rand

	jobs    []job // yet to start
	bursts  []*burst
	source  source
	agenda  []second
	sent    []create
	refused []create

	gateways []*gateway
	nodes    []*node
	byID     map[string]*node
	booted   int
	reports  []report
	scaler   *scaling.Scaler

	tally
}

func newWorld(config Config, policy Policy) *world {
	w := &world{
		config: config, policy: policy, now: -leadIn, random: rand.New(rand.NewPCG(config.Seed, 1<<32)),
		agenda: make([]second, (leadIn+day)/time.Second), byID: map[string]*node{}, scaler: scaling.New(),
		tally: tally{waits: map[time.Duration]int{}, waiting: map[time.Duration]int{}},
	}
	for i := range config.Gateways {
		cluster := placement.New(placement.Config{Now: w.clock, Seed: config.Seed + uint64(i)<<32, FirstFit: policy.FirstFit})
		w.gateways = append(w.gateways, &gateway{cluster, queue.New(cluster, queue.Config{MaxWait: queueWait, FIFO: policy.FIFO})})
	}
	w.jobs = slices.Concat(jobsOfDay(config, -1), jobsOfDay(config, 0))
	if !policy.Fixed && !policy.Reactive {
		w.replayPast()
	}
	for len(w.jobs) > 0 && w.jobs[0].start < w.now {
		w.jobs = w.jobs[1:]
	}
	w.boot(config.Nodes, w.now)
	return w
}

func (w *world) clock() time.Time { return midnight.Add(w.now) }

// at returns the first second to start after this long. What is due after the day is dropped.
func (w *world) at(after time.Duration) *second {
	if i := int((leadIn+w.now+after)/time.Second) + 1; i < len(w.agenda) {
		return &w.agenda[i]
	}
	return &second{}
}

func (w *world) step() {
	refused := w.refused
	w.refused = nil
	for _, c := range refused {
		w.enter(c.gateway, c.sandbox, midnight.Add(c.sandbox.tried))
	}
	if w.now%time.Second == 0 {
		w.passSecond()
	}
	w.submit()
	// A refusal frees room, which may send more.
	for i := 0; i < len(w.sent); i++ {
		w.arrive(w.sent[i])
	}
	w.sent = w.sent[:0]
}

// shareQueues tells each replica what waits at the others.
func (w *world) shareQueues() {
	var all []queue.Other
	for _, g := range w.gateways {
		all = append(all, queue.Other{Summary: g.queue.Summarise()})
	}
	for i, g := range w.gateways {
		g.queue.SetOthers(slices.DeleteFunc(slices.Concat(all[:i], all[i+1:]), func(o queue.Other) bool { return o.Summary == nil }))
	}
}

func (w *world) passSecond() {
	index := int((leadIn + w.now) / time.Second)
	due := w.agenda[index]
	w.agenda[index] = second{}
	for _, s := range due.grow {
		s.node.grow(s)
	}
	for _, s := range due.end {
		s.node.remove(s)
		s.node.ended = append(s.node.ended, placement.Run{Image: s.image.name, MemoryBytes: s.job.memoryBytes, CPUs: s.job.cpus, Use: s.use})
	}
	w.deliverReports()
	for i, n := range w.nodes {
		if w.now >= n.readyAt && (index+i)%w.config.StatusSeconds == 0 {
			w.reports = append(w.reports, n.report(w.clock()))
		}
	}
	w.shareQueues()
	for _, g := range w.gateways {
		g.queue.Tick()
	}
	for _, s := range due.retry {
		w.request(s)
	}
	if w.now%controlInterval == 0 {
		w.control()
	}
	if w.now >= 0 {
		w.measure()
	}
}

func (w *world) deliverReports() {
	for _, g := range w.gateways {
		for _, r := range w.reports {
			for _, run := range r.ended {
				g.cluster.Observe(run)
			}
			if !r.node.gone {
				g.cluster.Update(r.status)
			}
		}
	}
	w.reports = w.reports[:0]
}

// submit sends this tick's creates of every job that has begun.
func (w *world) submit() {
	for len(w.jobs) > 0 && w.jobs[0].start <= w.now {
		w.bursts = append(w.bursts, &burst{job: &w.jobs[0], random: rand.New(rand.NewPCG(w.jobs[0].seed, 0))})
		w.jobs = w.jobs[1:]
	}
	unfinished := w.bursts[:0]
	for _, b := range w.bursts {
		for range min(b.size-b.sent, int(submitRate*tick/time.Second)) {
			s := w.source.next(b)
			s.asked = w.now
			w.countAsked(s)
			w.request(s)
		}
		if b.sent < b.size {
			unfinished = append(unfinished, b)
		}
	}
	w.bursts = unfinished
}

// request is a client's, which a load balancer gives to any replica.
func (w *world) request(s *sandbox) {
	s.tried = w.now
	w.enter(w.gateways[w.random.IntN(len(w.gateways))], s, time.Time{})
}

func (w *world) enter(g *gateway, s *sandbox, since time.Time) {
	g.queue.Enter(queue.Request{Request: s.request(), Priority: s.job.priority, Since: since}, func(grant *placement.Grant, err error) {
		if err == nil {
			w.sent = append(w.sent, create{s, g, grant})
			return
		}
		w.count(&w.result.Timeouts)
		var pause time.Duration
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			pause = time.Duration(refusal.RetryAfterSeconds) * time.Second
		}
		due := w.at(pause)
		due.retry = append(due.retry, s)
	})
}

func (w *world) arrive(c create) {
	s, n := c.sandbox, w.byID[c.grant.Node]
	if n == nil || !n.admits(startingBytes) {
		w.count(&w.result.NodeRefusals)
		c.grant.Refused()
		w.refused = append(w.refused, c)
		return
	}
	c.grant.Created()
	n.add(s)
	n.created++
	w.countCreated(s)
	grows, ends := w.at(s.growsAfter), w.at(s.life)
	grows.grow, ends.end = append(grows.grow, s), append(ends.end, s)
}
