package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
	"github.com/sandlot-rl/sandlot/internal/control/scaling"
)

const (
	// refreshInterval is the longest that a pool's state and report go unwritten.
	refreshInterval = time.Minute
	// warmLife outlasts a change of leader.
	warmLife       = 2 * time.Minute
	scaleCallLimit = 5 * time.Second
)

// ScaleConfig sets up the scaling controller. The zero value is for a cluster without Kubernetes.
type ScaleConfig struct {
	// Store defaults to one that has no bounds, and keeps the state on the nodes.
	Store scaling.Store
	// Interval defaults to scaling.Interval, and Now to time.Now.
	Interval time.Duration
	Now      func() time.Time
}

// Scale adds the controller that forecasts each pool's demand, sizes its warm pools, publishes its desired
// count of nodes and drains those to spare. Call it once, before Lead.
func (g *Gateway) Scale(cfg ScaleConfig) {
	if cfg.Store == nil {
		cfg.Store = nodeStore{g}
	}
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	var latest atomic.Pointer[poolReports] // nil unless it leads
	g.addPoolMetrics(&latest)
	g.AddController(func(ctx context.Context) {
		defer latest.Store(nil)
		pools := map[string]*scaledPool{} // anew each term, as another may have led meanwhile
		for more := true; more; more = pause(ctx, cmp.Or(cfg.Interval, scaling.Interval)) {
			latest.Store(new(g.scalePools(ctx, cfg, pools)))
		}
	})
}

// poolReports are one round's, by the pool's name.
type poolReports map[string]scaling.Report

func (g *Gateway) addPoolMetrics(latest *atomic.Pointer[poolReports]) {
	add := func(name, help string, value func(scaling.Report) float64) {
		g.gauge(name, help, []string{"pool"}, func(set func(float64, ...string)) {
			for pool, report := range *cmp.Or(latest.Load(), &poolReports{}) {
				set(value(report), pool)
			}
		})
	}
	add("pool_desired_nodes", "Nodes that the pool should have.", func(r scaling.Report) float64 { return float64(r.Desired) })
	add("pool_empty_nodes", "Nodes that scaling has drained, and that can go.", func(r scaling.Report) float64 { return float64(len(r.Empty)) })
	add("pool_demand_nodes", "Present demand, in full nodes.", func(r scaling.Report) float64 { return r.Demand })
	add("pool_forecast_nodes", "Demand expected in 30 minutes, in full nodes.", func(r scaling.Report) float64 { return r.Forecast })
	add("pool_reserve_nodes", "Room kept for a burst, in full nodes.", func(r scaling.Report) float64 { return r.Reserve })
}

// scaledPool is what the leader holds of one pool.
type scaledPool struct {
	name   string
	store  scaling.Store
	scaler *scaling.Scaler // nil until the stored state has been read
	// The last that the store took.
	saved, published     scaling.Report
	savedAt, publishedAt time.Time
	failing              bool
}

func (g *Gateway) scalePools(ctx context.Context, cfg ScaleConfig, pools map[string]*scaledPool) poolReports {
	if len(g.up()) == 0 {
		return nil // it is more likely this replica that is cut off, and it knows nothing of the demand
	}
	settings, nodes := cfg.Store.Pools(), map[string][]scaling.Node{}
	for name := range settings {
		nodes[name] = nil
	}
	for _, status := range g.cluster.Statuses() {
		if m := g.member(status.ID); m != nil {
			name := cmp.Or(status.Labels[link.PoolLabel], scaling.DefaultPool)
			nodes[name] = append(nodes[name], scaling.Node{Status: status, Created: m.status().Created, Snapshots: m.status().Snapshots})
		}
	}
	maps.DeleteFunc(pools, func(name string, _ *scaledPool) bool { _, known := nodes[name]; return !known })

	waiting, reports := g.queue.Backlogs(), poolReports{}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		// A create that several pools could take counts for the first.
		var own []queue.Backlog
		waiting = slices.DeleteFunc(waiting, func(b queue.Backlog) bool {
			suits := slices.ContainsFunc(nodes[name], func(n scaling.Node) bool { return n.Matches(&b.Request) })
			if suits {
				own = append(own, b)
			}
			return suits
		})
		p := cmp.Or(pools[name], &scaledPool{name: name, store: cfg.Store})
		pools[name] = p
		err := g.loadPool(ctx, p)
		if err == nil {
			now := cfg.Now()
			report := scaling.Report{Decision: p.scaler.Decide(now, settings[name], nodes[name], own), Nodes: len(nodes[name])}
			for i := range nodes[name] {
				report.Sandboxes += nodes[name][i].Sandboxes
			}
			reports[name], err = report, g.applyToPool(ctx, p, now, report, nodes[name])
		}
		if err != nil && !p.failing && ctx.Err() == nil {
			g.log.Warn("cannot scale a pool", "pool", name, "error", err)
		}
		p.failing = err != nil
	}
	return reports
}

// loadPool fails while the store does: a fresh scaler would overwrite what earlier leaders have learnt.
func (g *Gateway) loadPool(ctx context.Context, p *scaledPool) error {
	if p.scaler != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, scaleCallLimit)
	defer cancel()
	state, err := p.store.Load(ctx, p.name)
	if err != nil {
		return err
	}
	if p.scaler = scaling.New(); len(state) > 0 {
		if err := p.scaler.UnmarshalBinary(state); err != nil {
			g.log.Warn("a pool's forecast starts anew, and nodes that it was draining stay so", "pool", p.name, "error", err)
		}
	}
	return nil
}

func (g *Gateway) applyToPool(ctx context.Context, p *scaledPool, now time.Time, report scaling.Report, nodes []scaling.Node) error {
	// A drain begins only once it is stored, or the next leader would take it for an operator's and never end it.
	errSave := p.save(ctx, now, report)
	errs := []error{errSave, p.publish(ctx, now, report)}

	ctx, cancel := context.WithTimeout(ctx, scaleCallLimit)
	defer cancel()
	var up []*member
	for i := range nodes {
		if m := g.member(nodes[i].ID); m != nil && m.isUp() {
			up = append(up, m)
		}
	}
	for _, a := range each(up, noValue(func(m *member) error {
		switch draining := m.status().Draining; {
		case !draining && errSave == nil && slices.Contains(report.Drain, m.id):
			g.log.Info("draining a node that its pool can spare", "node", m.id, "pool", p.name)
			return g.SetDraining(ctx, m.id, true)
		case draining && slices.Contains(report.Resume, m.id):
			g.log.Info("a pool needs a draining node again", "node", m.id, "pool", p.name)
			return g.SetDraining(ctx, m.id, false)
		case draining:
			return errorOf(link.WarmRoute.Call(ctx, m.Peer, link.Warm{}))
		}
		return errorOf(link.WarmRoute.Call(ctx, m.Peer, link.Warm{Blanks: report.Warm, For: warmLife}))
	})) {
		errs = append(errs, a.err)
	}
	return errors.Join(errs...)
}

func (p *scaledPool) save(ctx context.Context, now time.Time, report scaling.Report) error {
	if now.Sub(p.savedAt) < refreshInterval && slices.Equal(report.Drain, p.saved.Drain) && slices.Equal(report.Resume, p.saved.Resume) {
		return nil
	}
	state, err := p.scaler.MarshalBinary()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, scaleCallLimit)
	defer cancel()
	if err = p.store.Save(ctx, p.name, state); err == nil {
		p.saved, p.savedAt = report, now
	}
	return err
}

func (p *scaledPool) publish(ctx context.Context, now time.Time, report scaling.Report) error {
	last := &p.published
	if now.Sub(p.publishedAt) < refreshInterval && report.Desired == last.Desired && report.Nodes == last.Nodes &&
		slices.Equal(report.Drain, last.Drain) && slices.Equal(report.Empty, last.Empty) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, scaleCallLimit)
	defer cancel()
	err := p.store.Publish(ctx, p.name, report)
	if err == nil {
		p.published, p.publishedAt = report, now
	}
	return err
}
