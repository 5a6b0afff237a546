package gateway

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/logs"
)

// ID returns this replica's, which lasts as long as its process.
func (g *Gateway) ID() string { return "gateway-" + strings.ToLower(g.name) }

// Logger returns the one whose lines Logs finds, for the servers in front of the gateway.
func (g *Gateway) Logger() *slog.Logger { return g.log }

// Logs merges this replica's lines with the nodes', and names the nodes that gave none. It asks them all about a sandbox, which may have moved.
func (g *Gateway) Logs(ctx context.Context, req api.LogsRequest) (*api.LogList, error) {
	query, err := logs.NewQuery(req)
	if err != nil {
		return nil, err
	}
	asked := slices.DeleteFunc(slices.Clone(g.up()), func(m *member) bool { return req.Node != "" && req.Node != m.id })
	pages, answered := []*api.LogList{g.lines.Search(query)}, map[string]bool{}
	for _, a := range each(asked, func(m *member) (*api.LogList, error) { return m.Logs(ctx, req) }) {
		if a.err == nil {
			pages, answered[a.from.id] = append(pages, a.value), true
		} else if ctx.Err() != nil {
			return nil, a.err
		}
	}
	list := query.Merge(pages...)
	for _, node := range g.nodes() {
		if name, _, _ := outage(node); !answered[name] && (req.Node == "" || req.Node == name) {
			list.Missing = append(list.Missing, name)
		}
	}
	return list, nil
}
