package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/version"
)

// Info adds up the nodes that are up. It claims a protection only if all of them have it.
func (g *Gateway) Info(ctx context.Context) (*api.NodeInfo, error) {
	answers, err := gather(ctx, g, func(m *member) (*api.NodeInfo, error) { return m.Info(ctx) })
	if err != nil {
		return nil, err
	}
	sum := &api.NodeInfo{ID: g.ID(), Version: version.String(), Monitoring: "on", Encrypted: true}
	for _, backlog := range g.queue.Backlogs() {
		sum.Queued += backlog.Count
	}
	var cgroups []string
	for _, a := range answers {
		node := a.value
		sum.CPUs += node.CPUs
		sum.Sandboxes += node.Sandboxes
		sum.Snapshots += node.Snapshots
		sum.Queued += node.Queued
		sum.Reclaiming += node.Reclaiming
		sum.PoolSize += node.PoolSize
		sum.PoolReady += node.PoolReady
		sum.Runtimes, sum.Waivers, cgroups = union(sum.Runtimes, node.Runtimes...), union(sum.Waivers, node.Waivers...), union(cgroups, node.Cgroups)
		if sum.Encrypted = sum.Encrypted && node.Encrypted; node.Monitoring != "on" {
			sum.Monitoring = node.Monitoring
		}
	}
	sum.Cgroups = strings.Join(cgroups, ", ")
	return sum, nil
}

func union(list []string, more ...string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// Health tries a few nodes at random, since one sick node does not make a sick cluster.
func (g *Gateway) Health(ctx context.Context) (*api.Health, error) {
	const tries = 3
	nodes := slices.Clone(g.up())
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	var failures error
	for _, m := range nodes[:min(len(nodes), tries)] {
		health, err := m.Health(ctx)
		if err == nil || ctx.Err() != nil {
			return health, err
		}
		failures = errors.Join(failures, fmt.Errorf("node %s: %w", m.id, err))
	}
	return nil, api.Errorf(api.CodeUnhealthy, "%v", cmp.Or(failures, error(errNoNodes)))
}

type families = map[string]*dto.MetricFamily

// Metrics has the gateway's own series, and those of the nodes that answer, each with the label node.
func (g *Gateway) Metrics(ctx context.Context, req api.MetricsRequest) (io.ReadCloser, error) {
	own, err := g.meters.registry.Gather()
	if err != nil {
		return nil, fmt.Errorf("gather metrics: %w", err)
	}
	all := families{}
	for _, family := range own {
		all[family.GetName()] = family
	}
	nodes := g.up()
	if g.cfg.OwnMetricsOnly {
		nodes = nil
	}
	for _, a := range each(nodes, func(m *member) (families, error) { return metricsOf(ctx, m, req) }) {
		if a.err != nil && ctx.Err() == nil {
			g.log.Warn("leaving out a node's metrics", "node", a.from.id, "error", a.err)
		}
		for name, family := range a.value {
			if first := all[name]; first == nil {
				all[name] = family
			} else if first.GetType() == family.GetType() { // which another release may have changed
				first.Metric = append(first.Metric, family.GetMetric()...)
			}
		}
	}
	var text bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if _, err := expfmt.MetricFamilyToText(&text, all[name]); err != nil {
			return nil, fmt.Errorf("write metrics: %w", err)
		}
	}
	return io.NopCloser(&text), nil
}

func metricsOf(ctx context.Context, m *member, req api.MetricsRequest) (families, error) {
	text, err := m.Metrics(ctx, req)
	if err != nil {
		return nil, err
	}
	defer text.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	all, err := parser.TextToMetricFamilies(text)
	if err != nil {
		return nil, err
	}
	label := &dto.LabelPair{Name: new("node"), Value: &m.id}
	for _, family := range all {
		for _, series := range family.GetMetric() {
			if !slices.ContainsFunc(series.GetLabel(), func(other *dto.LabelPair) bool { return other.GetName() == label.GetName() }) {
				series.Label = append(series.Label, label)
			}
		}
	}
	return all, nil
}
