package gateway

import (
	"cmp"
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/alert"
)

// Alerts has whether each node is down, and the own alerts of those that answer. No node's fault fails it.
func (g *Gateway) Alerts(ctx context.Context) (*api.AlertList, error) {
	own := map[string][]api.Alert{}
	for _, a := range each(g.up(), func(m *member) (*api.AlertList, error) { return m.Alerts(ctx) }) {
		switch {
		case a.err == nil:
			own[a.from.id] = a.value.Alerts
		case ctx.Err() != nil:
			return nil, a.err
		case !g.wentDown(ctx, a.from, a.err) && api.CodeOf(a.err) != api.CodeRouteNotFound: // as from an older release
			own[a.from.id] = []api.Alert{alert.Unreadable(a.from.id, a.err)}
		}
	}
	list, now := &api.AlertList{Alerts: []api.Alert{}}, time.Now()
	for _, node := range g.nodes() {
		name, down, since := outage(node)
		list.Alerts = append(append(list.Alerts, alert.NodeDown.State(name, down, since, now)), own[node.ID]...)
	}
	return list, nil
}

// outage gives 1 for a node that is missed. One that was emptied before it went is not.
func outage(node api.Node) (name string, down float64, since time.Time) {
	name = cmp.Or(node.ID, node.Address)
	if node.State == api.NodeUp || node.Draining && node.Sandboxes == 0 {
		return name, 0, time.Time{}
	}
	return name, 1, node.DownSince
}

func (g *Gateway) measureOutages() {
	g.gauge("node_down", "1 for a node that does not answer, unless it was drained.", []string{"node"}, func(set func(float64, ...string)) {
		for _, node := range g.nodes() {
			name, down, _ := outage(node)
			set(down, name)
		}
	})
}
