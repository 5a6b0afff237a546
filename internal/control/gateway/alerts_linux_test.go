package gateway_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/observe/alert"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// alertsOf returns the values of a node's alerts, by name.
func (s site) alertsOf(nodeID string) map[string]float64 {
	s.Helper()
	list, err := s.second.Client.Alerts(s.Context())
	s.ok(err)
	values := map[string]float64{}
	for _, a := range list.Alerts {
		if s.same(a.Name+" is ok", a.State == api.AlertOK, a.Value <= a.Threshold); a.Node == nodeID {
			values[a.Name] = a.Value
		}
	}
	return values
}

func (s site) checkAlerts() {
	registry, puller := imagetest.StartRegistry(s), s.Nodes[0]
	registry.Push(s, "tiny:1", imagetest.Image{Layers: [][]byte{imagetest.Tar(s, imagetest.File("mark", ""))}})
	s.ok(puller.PullImage(s.Context(), api.PullRequest{Image: registry.Host + "/tiny:1"}, nil))
	s.refused(api.CodeImageNotFound)(puller.PullImage(s.Context(), api.PullRequest{Image: registry.Host + "/none:1"}, nil))
	registry.Intercept(imagetest.Refuse(http.StatusForbidden))
	s.refused(api.CodeRegistryDenied)(puller.PullImage(s.Context(), api.PullRequest{Image: registry.Host + "/tiny:2"}, nil))

	for i, want := range []float64{0.5, 0} {
		values := s.alertsOf(s.Nodes[i].ID)
		s.same("the rules of a node", len(values), len(alert.NodeRules)+1)
		s.same("its share of failed pulls", values["SandlotPullFailures"], want)
		s.same("its memory and disk are measured", values["SandlotMemoryFull"] > 0 && values["SandlotDiskFull"] > 0, true)
	}
}

func (s site) checkAlertsOfAFailingNode() {
	failing := s.Nodes[0]
	failing.Break("/v1/alerts", gatewaytest.FailInternally)
	defer failing.Break("/v1/alerts", gatewaytest.NoFault)
	s.same("the rules of the other", len(s.alertsOf(s.Nodes[1].ID)), len(alert.NodeRules)+1)
	list, err := s.second.Client.Alerts(s.Context())
	s.ok(err)
	var got []string
	for _, a := range list.Alerts {
		if a.Node == failing.ID {
			got = append(got, fmt.Sprint(a.Name, " ", a.State, " ", strings.Contains(a.Summary, "the test broke this route")))
		}
	}
	s.same("its own", got, []string{"SandlotNodeDown ok false", "SandlotAlertsUnreadable firing true"})
}

// deployedQueries returns those of the rules, without their thresholds, and those of the dashboard.
func (s site) deployedQueries() (queries []string) {
	for _, match := range regexp.MustCompile(`expr: (.*) > `).FindAllStringSubmatch(alert.PrometheusRules(), -1) {
		queries = append(queries, match[1])
	}
	text, err := os.ReadFile("../../../deploy/grafana/sandlot.json")
	s.ok(err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	s.ok(json.Unmarshal(text, &dashboard))
	ofRules := len(queries)
	variables := strings.NewReplacer("$instance", ".*", "$node", ".*", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	s.same("there are queries of both", ofRules > 0 && len(queries) > ofRules, true)
	return queries
}

// checkQueries has Prometheus's engine find a result for each in what is really served. A wrong name or label gives none.
func (s site) checkQueries() {
	promtool, queries := testenv.Promtool(s), s.deployedQueries()
	s.sandbox(s.first, "")
	type object = map[string]any
	var tests []object
	for name, target := range map[string]service.Service{"gateway": s.first.Client, "node": s.Nodes[0]} {
		body, err := target.Metrics(s.Context(), api.MetricsRequest{})
		s.ok(err)
		text, err := io.ReadAll(body)
		s.ok(errors.Join(err, body.Close()))
		var series, checks []object
		for _, match := range regexp.MustCompile(`(?m)^(sandlot_\S+) [0-9]\S*$`).FindAllStringSubmatch(string(text), -1) {
			series = append(series, object{"series": match[1], "values": "1+1x2"})
		}
		for _, query := range queries {
			if name == "gateway" || !strings.Contains(query, "sandlot_gateway_") {
				checks = append(checks, object{"expr": fmt.Sprintf("group(%s)", query), "eval_time": "2m", "exp_samples": []object{{"labels": "{}", "value": 1}}})
			}
		}
		tests = append(tests, object{"name": name, "interval": "1m", "input_series": series, "promql_expr_test": checks})
	}
	text, err := yaml.Marshal(object{"tests": tests})
	s.ok(err)
	path := filepath.Join(s.TempDir(), "queries.yaml")
	s.ok(os.WriteFile(path, text, 0o600))
	if out, err := exec.Command(promtool, "test", "rules", path).CombinedOutput(); err != nil {
		s.Errorf("promtool: %v\n%s", err, out)
	}
}
