package gateway

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// verdict is an arbiter's.
type verdict struct {
	link.Verdict
	// doubtful says that the key had no value here, but may have had one at another arbiter: ask the nodes that could know.
	doubtful bool
}

// claim settles a claim at its key's arbiter. Start each kind of key with a word of its own and a slash.
func (g *Gateway) claim(ctx context.Context, c link.Claim) (found verdict, err error) {
	if c.Lasting() {
		g.claimedAt.Store(time.Now().Unix())
	}
	err = g.atArbiter(ctx, c.Key, func(v *view, arbiter *member) (err error) {
		found.Verdict, err = arbiter.claims.Call(ctx, c)
		found.doubtful = found.First && v.displaced(c.Key, arbiter)
		return err
	})
	return found, err
}

// atArbiter calls ask, and again with the next arbiter if that one turns out to be down.
func (g *Gateway) atArbiter(ctx context.Context, key string, ask func(*view, *member) error) error {
	for {
		v := g.view.Load()
		arbiter, err := v.nodeFor(key)
		if err != nil {
			return err
		}
		if err = ask(v, arbiter); err == nil || link.Answered(err) || !g.awaitChange(ctx, v) {
			return err
		}
	}
}

// awaitChange waits for as long as it takes to find a node down, and reports whether there is a later view than v.
func (g *Gateway) awaitChange(ctx context.Context, v *view) bool {
	select {
	case <-v.changed:
		return ctx.Err() == nil
	case <-time.After(g.cfg.DownAfter + 2*g.cfg.PollInterval):
	case <-ctx.Done():
	case <-g.closing.Done():
	}
	return false
}
