package node

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

const rememberedPools = 64

func (n *Node) handleScaling(s *link.Server) {
	link.WarmRoute.Handle(s, func(_ context.Context, warm link.Warm) (*struct{}, error) {
		if n.runtime != nil {
			// A blank takes descriptors as a sandbox does, so there are no more than could be used.
			n.runtime.GrowPool(min(warm.Blanks, n.maxSandboxes()-len(n.all())), warm.For)
		}
		return &struct{}{}, nil
	})
	states, _ := lru.New[string, link.ScalerState](rememberedPools) // the size is valid
	link.ScalerStateRoute.Handle(s, func(_ context.Context, given link.ScalerState) (*link.ScalerState, error) {
		if len(given.State) > 0 {
			states.Add(given.Pool, given)
			return &link.ScalerState{}, nil
		}
		kept, _ := states.Get(given.Pool)
		return &kept, nil
	})
}
