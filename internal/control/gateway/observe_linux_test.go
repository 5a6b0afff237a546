package gateway_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestAClusterIsWatchedAsOne(t *testing.T) {
	s := startSite(t, gatewaytest.Options{Nodes: 2, Node: func(i int, cfg *node.Config) {
		cfg.Monitor, cfg.Labels = true, map[string]string{"rack": fmt.Sprint(i)}
	}})
	ctx := t.Context()
	var ids []string
	for _, n := range s.Nodes {
		made, err := n.Create(ctx, api.CreateRequest{Watch: []string{"/answers"}})
		s.ok(err)
		ids = append(ids, made.ID)
	}
	info, err := s.first.Info(ctx)
	s.ok(err)
	s.same("the sums", []any{info.Sandboxes, info.PoolSize, info.Encrypted}, "[2 2 false]")

	s.step("Findings", func(s site) {
		if info.Monitoring != "on" {
			testenv.Missing(s, "needs eBPF, which is %s", info.Monitoring)
		}
		var want []string
		for i, at := range []int{0, 0, 0, 1, 0, 1, 1} {
			want = append(want, fmt.Sprint("look-", i))
			s.ok(s.first.Exec(ctx, ids[at], api.ExecRequest{ExecID: want[i], Argv: []string{"cat", "/answers/key"}}))
		}
		for limit := 1; limit <= len(want); limit++ {
			var got []string
			for req, more := (api.FindingsRequest{Limit: limit}), true; more; more = req.Cursor != "" {
				page, err := s.Gateways[len(got)%2].Client.Findings(ctx, req)
				s.ok(err)
				for _, finding := range page.Findings {
					got = append(got, finding.ExecID)
				}
				req.Cursor = page.Next
			}
			s.same(fmt.Sprint("in pages of ", limit), got, want)
		}
		s.refused(api.CodeInvalidRequest)(s.first.Findings(ctx, api.FindingsRequest{Cursor: "nonsense"}))
	})

	s.step("Metrics", func(s site) {
		text, err := s.first.Client.Metrics(ctx, api.MetricsRequest{})
		s.ok(err)
		defer text.Close()
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(text)
		s.ok(err)
		var nodes []string
		for _, series := range families["sandlot_sandboxes"].GetMetric() {
			nodes = append(nodes, fmt.Sprint(series.GetLabel()[0].GetValue(), series.GetGauge().GetValue()))
		}
		s.same("a series for each node", slices.Sorted(slices.Values(nodes)), slices.Sorted(slices.Values([]string{s.Nodes[0].ID + "1", s.Nodes[1].ID + "1"})))
		manual, err := os.ReadFile("../../../docs/metrics.md")
		s.ok(err)
		for name, family := range families {
			short, isOwn := strings.CutPrefix(name, "sandlot_gateway_")
			row := fmt.Sprintf("| `%s` | %s ", name, strings.ToLower(family.GetType().String()))
			if isOwn && !strings.HasPrefix(short, "go_") && !strings.HasPrefix(short, "process_") && !strings.Contains(string(manual), row) {
				s.Errorf("docs/metrics.md lacks %s", row)
			}
		}
	})

	s.step("Alerts", site.checkAlerts)
	s.step("AlertsOfAFailingNode", site.checkAlertsOfAFailingNode)
	s.step("Queries", site.checkQueries)

	s.step("NodesThatAreDown", func(s site) {
		s.Nodes[0].Unplug()
		s.ok(s.first.Health(ctx))
		s.Nodes[1].Unplug()
		s.refused(api.CodeUnhealthy)(s.first.Health(ctx))
		s.Nodes[1].Plug()
		list, err := s.second.Client.ListNodes(ctx)
		s.ok(err)
		states := map[string]string{}
		for _, n := range list.Nodes {
			states[n.Labels["rack"]] = fmt.Sprint(n.State, " ", strings.Contains(n.Detail, "refused"))
		}
		s.same("the nodes", states, "map[0:down true 1:up false]")
		s.same("the alerts of the one that is down", s.alertsOf(s.Nodes[0].ID), "map[SandlotNodeDown:1]")
		lines, err := s.second.Client.Logs(ctx, api.LogsRequest{Text: "created", SandboxID: ids[1]})
		s.ok(err)
		s.same("a search of the logs", []any{len(lines.Entries), lines.Missing}, []any{1, []string{s.Nodes[0].ID}})
		lines, err = s.second.Client.Logs(ctx, api.LogsRequest{Node: s.Nodes[0].ID, Text: "is down"})
		s.ok(err)
		s.same("the gateway's lines about it", len(lines.Entries), 1)
	})
}
