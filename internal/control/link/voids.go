package link

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// VoidRoute has a node refuse an idempotency key from now on.
	VoidRoute Route[Void, Voided] = "void"
	// RelayVoidRoute has a node keep another's Void in memory, and deliver it when that one is back.
	RelayVoidRoute Route[Void, struct{}] = "relay-void"
	// KeepResultsRoute starts afresh the time for which the results under these idempotency keys are kept.
	KeepResultsRoute Route[[]string, struct{}] = "keep-results"
)

// Void names a call that would make Count sandboxes on a node.
type Void struct {
	Node  string `json:"node"`
	Key   string `json:"key"`
	Count int    `json:"count"`
	// Undo destroys what the call has made. Otherwise a call that has begun is left alone.
	Undo bool `json:"undo,omitempty"`
}

// Voided is the answer to a Void.
type Voided struct {
	// Begun says that the call was left alone.
	Begun bool `json:"begun,omitempty"`
}

const (
	maxRelayed     = 1 << 16
	relayLife      = 24 * time.Hour
	relayTimeLimit = 30 * time.Second
)

type relay struct {
	mu   sync.Mutex
	owed []owedVoid
	busy bool
}

type owedVoid struct {
	Void
	since time.Time
}

func (r *relay) accept(_ context.Context, v Void) (*struct{}, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.owed) >= maxRelayed {
		return nil, api.Errorf(api.CodeUnavailable, "a node keeps %d voids for others, which is the most", maxRelayed)
	}
	r.owed = append(r.owed, owedVoid{v, time.Now()})
	return nil, nil //nolint:nilnil // the route has no reply
}

// deliver sends, in the background, what is owed to any of these nodes.
func (r *relay) deliver(id *Identity, nodes []Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.owed = slices.DeleteFunc(r.owed, func(v owedVoid) bool { return time.Since(v.since) > relayLife }); r.busy || len(r.owed) == 0 {
		return
	}
	r.busy = true
	go func(owed []owedVoid) {
		addresses, delivered := map[string]string{}, map[Void]bool{}
		for _, m := range nodes {
			addresses[m.ID] = m.Address
		}
		for _, v := range owed {
			if address := addresses[v.Node]; address != "" {
				if delivered[v.Void] = sendVoid(id, address, v.Void) == nil; !delivered[v.Void] {
					delete(addresses, v.Node) // until the next time
				}
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.owed, r.busy = slices.DeleteFunc(r.owed, func(v owedVoid) bool { return delivered[v.Void] }), false
	}(slices.Clone(r.owed))
}

func sendVoid(id *Identity, address string, v Void) error {
	ctx, cancel := context.WithTimeout(context.Background(), relayTimeLimit)
	defer cancel()
	p, err := id.Peer(address)
	if err == nil {
		_, err = VoidRoute.Call(ctx, p, v)
	}
	return err
}
