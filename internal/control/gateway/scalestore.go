package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/scaling"
)

// stateCopies is how many nodes keep a pool's state.
const stateCopies = 3

// nodeStore is the scaling.Store of a cluster without Kubernetes, where only the metrics publish.
type nodeStore struct{ g *Gateway }

func (nodeStore) Pools() map[string]scaling.Pool { return nil }

func (nodeStore) Publish(context.Context, string, scaling.Report) error { return nil }

func (s nodeStore) Load(ctx context.Context, pool string) ([]byte, error) {
	answers, err := gather(ctx, s.g, func(m *member) (*link.ScalerState, error) {
		return link.ScalerStateRoute.Call(ctx, m.Peer, link.ScalerState{Pool: pool})
	})
	if err != nil {
		return nil, err
	}
	return slices.MaxFunc(answers, func(a, b answer[*link.ScalerState]) int { return a.value.SavedAt.Compare(b.value.SavedAt) }).value.State, nil
}

// Save succeeds if any copy is kept.
func (s nodeStore) Save(ctx context.Context, pool string, state []byte) error {
	keepers := slices.SortedFunc(slices.Values(s.g.up()), func(a, b *member) int { return cmp.Compare(link.Rank(pool, a.id), link.Rank(pool, b.id)) })
	saved, err := link.ScalerState{Pool: pool, State: state, SavedAt: time.Now()}, error(errNoNodes)
	for _, a := range each(keepers[:min(len(keepers), stateCopies)], func(m *member) (*link.ScalerState, error) {
		return link.ScalerStateRoute.Call(ctx, m.Peer, saved)
	}) {
		if err = a.err; err == nil {
			break
		}
	}
	return err
}
