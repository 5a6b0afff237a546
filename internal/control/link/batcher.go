package link

import (
	"context"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
)

const maxBatch = 1024

// Batcher calls a route that takes a list. What arrives during one call goes together in the next, so nothing waits for a timer.
// Only the Peer's Cut bounds a call.
type Batcher[Request, Reply any] struct {
	route Route[[]Request, []Reply]
	peer  *Peer

	mu      sync.Mutex
	waiting []*batch[Request, Reply]
	sending bool
}

type batch[Request, Reply any] struct {
	requests []Request
	replies  *[]Reply
	err      error
	done     chan struct{}
}

// NewBatcher returns one for that route of that node.
func NewBatcher[Request, Reply any](route Route[[]Request, []Reply], p *Peer) *Batcher[Request, Reply] {
	return &Batcher[Request, Reply]{route: route, peer: p}
}

// Call may take effect even if ctx ends first.
func (b *Batcher[Request, Reply]) Call(ctx context.Context, req Request) (reply Reply, _ error) {
	b.mu.Lock()
	if len(b.waiting) == 0 || len(b.waiting[len(b.waiting)-1].requests) == maxBatch {
		b.waiting = append(b.waiting, &batch[Request, Reply]{done: make(chan struct{})})
	}
	mine := b.waiting[len(b.waiting)-1]
	place := len(mine.requests)
	mine.requests = append(mine.requests, req)
	if !b.sending {
		b.sending = true
		go b.send()
	}
	b.mu.Unlock()
	select {
	case <-mine.done:
	case <-ctx.Done():
		return reply, ctx.Err()
	}
	if mine.err != nil {
		return reply, mine.err
	}
	return (*mine.replies)[place], nil
}

func (b *Batcher[Request, Reply]) send() {
	for {
		b.mu.Lock()
		if b.sending = len(b.waiting) > 0; !b.sending {
			b.mu.Unlock()
			return
		}
		next := b.waiting[0]
		b.waiting = b.waiting[1:]
		b.mu.Unlock()
		next.replies, next.err = b.route.Call(context.Background(), b.peer, next.requests)
		if next.err == nil && len(*next.replies) != len(next.requests) {
			next.err = api.Errorf(api.CodeInternal, "node %s gave %d replies to %d requests", b.peer.name(), len(*next.replies), len(next.requests))
		}
		close(next.done)
	}
}
