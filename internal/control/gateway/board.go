package gateway

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

const (
	boardKey = "board/"
	// boardInterval is half of the time in which a create that waits takes its place at every replica.
	boardInterval = 50 * time.Millisecond
)

// followBoard keeps this replica and the others told of each other. While it cannot, the queue has its own order.
func (g *Gateway) followBoard() {
	defer close(g.leftBoard)
	defer g.leaveBoard()
	defer g.replicas.cutAll()
	for pause(g.closing, boardInterval) {
		postings, err := g.post()
		if g.queue.SetOthers(g.queuesIn(postings)); err == nil {
			g.meet(postings)
		}
	}
}

func (g *Gateway) post() ([]link.Posting, error) {
	v := g.view.Load()
	m, err := v.nodeFor(boardKey)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(g.closing, g.cfg.DownAfter/2)
	defer cancel()
	own := link.Posting{Replica: g.name, Address: g.replicas.ownAddress(ctx, m.Address), For: g.cfg.DownAfter}
	if summary := g.queue.Summarise(); summary != nil {
		if own.Queue, err = json.Marshal(summary); err != nil {
			return nil, err
		}
		for _, m := range v.up {
			own.Nodes = append(own.Nodes, m.id)
		}
	}
	postings, err := link.BoardRoute.Call(ctx, m.Peer, own)
	if err != nil {
		return nil, err
	}
	return *postings, nil
}

func (g *Gateway) queuesIn(postings []link.Posting) (others []queue.Other) {
	for _, p := range postings {
		other := queue.Other{Age: p.Age}
		if p.Queue == nil || json.Unmarshal(p.Queue, &other.Summary) != nil {
			continue
		}
		for _, m := range g.up() {
			if _, reached := slices.BinarySearch(p.Nodes, m.id); !reached {
				other.Unreached = append(other.Unreached, m.id)
			}
		}
		others = append(others, other)
	}
	return others
}

// leaveBoard spares the others the wait for this replica's posting to lapse.
func (g *Gateway) leaveBoard() {
	ctx, cancel := context.WithTimeout(context.Background(), DefaultPollInterval)
	defer cancel()
	if m, err := g.nodeFor(boardKey); err == nil {
		_, _ = link.BoardRoute.Call(ctx, m.Peer, link.Posting{Replica: g.name, For: g.cfg.DownAfter}) // or else it lapses
	}
}
