package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// AddController adds work for the leader alone, which runs until its context ends. Two may overlap for a moment.
// Call it before Lead.
func (g *Gateway) AddController(run func(context.Context)) {
	g.controllers = append(g.controllers, run)
}

// Lead runs the controllers until ctx ends, and returns once they have. Whoever elects a leader calls it.
func (g *Gateway) Lead(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.closing, cancel)()
	var running sync.WaitGroup
	for _, run := range g.controllers {
		running.Go(func() { run(ctx) })
	}
	g.log.Info("leading")
	<-ctx.Done()
	running.Wait()
}

// Campaign leads whenever this replica holds the leader's claim, until Close. It is for a cluster without Kubernetes.
func (g *Gateway) Campaign() {
	term := g.cfg.DownAfter + 4*g.cfg.PollInterval
	holds := func() bool {
		ctx, cancel := context.WithTimeout(g.closing, term/2)
		defer cancel()
		found, err := g.claim(ctx, link.Claim{Key: "leader/", Value: g.name, TTL: min(term, time.Minute-1)})
		return err == nil && found.Value == g.name
	}
	g.busy.Go(func() {
		for more := true; more; more = pause(g.closing, g.cfg.PollInterval) {
			if !holds() {
				continue
			}
			ctx, resign := context.WithCancel(g.closing)
			go func() {
				defer resign()
				for pause(ctx, g.cfg.PollInterval) {
					if !holds() {
						return
					}
				}
			}()
			g.Lead(ctx)
		}
	})
}
