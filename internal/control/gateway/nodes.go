package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// ListNodes answers from the last polls, so it works with every node down.
func (g *Gateway) ListNodes(context.Context) (*api.NodeList, error) {
	return &api.NodeList{Nodes: g.nodes()}, nil
}

// nodes also has those that are no longer listed, for as long as they are remembered.
func (g *Gateway) nodes() []api.Node {
	ms := &g.membership
	ms.mu.Lock()
	defer ms.mu.Unlock()
	nodes := []api.Node{}
	for _, m := range ms.members {
		node := m.status().Node()
		node.Address = m.Address
		if since := m.downSince.Load(); since != nil {
			why := "it is no longer listed"
			if w := ms.watches[m.Address]; w != nil && w.member != m {
				why = "another node has its address"
			} else if w != nil && w.err != nil {
				why = w.err.Error()
			}
			node = g.silent(node, *since, why)
		}
		nodes = append(nodes, node)
	}
	for address, w := range ms.watches {
		if w.member == nil && w.err != nil {
			nodes = append(nodes, g.silent(api.Node{Address: address}, w.began, w.err.Error()))
		}
	}
	slices.SortFunc(nodes, func(a, b api.Node) int { return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.ID, b.ID)) })
	return nodes
}

func (g *Gateway) silent(node api.Node, since time.Time, why string) api.Node {
	node.State, node.DownSince, node.Detail = api.NodeDown, since.UTC(), why
	if time.Since(since) >= g.cfg.LostAfter {
		node.State = api.NodeLost
	}
	return node
}

func (g *Gateway) measureNodes() {
	g.gauge("nodes", "Nodes by state.", []string{"state"}, func(set func(float64, ...string)) {
		counts := map[api.NodeState]float64{api.NodeUp: 0, api.NodeDown: 0, api.NodeLost: 0}
		for _, node := range g.nodes() {
			counts[node.State]++
		}
		for state, count := range counts {
			set(count, string(state))
		}
	})
	g.gauge("sandboxes", "Sandboxes on the nodes that are up.", nil, func(set func(float64, ...string)) {
		count := 0
		for _, m := range g.up() {
			count += m.status().Sandboxes
		}
		set(float64(count))
	})
}
