package alert

import (
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.yaml.in/yaml/v3"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const deployed = "../../../deploy/prometheus/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTheDeployedRulesAndTheManualAreOfTheseDefinitions(t *testing.T) {
	if string(must(os.ReadFile(deployed+"alerts.yaml"))) != PrometheusRules() {
		t.Error("run: sandlot alerts --rules > deploy/prometheus/alerts.yaml")
	}
	manual := string(must(os.ReadFile("../../../docs/alerts.md")))
	for _, r := range append(slices.Clip(NodeRules), NodeDown) {
		if row := fmt.Sprintf("| `%s` | %s | %v min |", r.name, r.severity, r.lasting.Minutes()); !strings.Contains(manual, row) {
			t.Errorf("docs/alerts.md lacks %s", row)
		}
	}
}

func TestPrometheusGivesTheExpectedAlerts(t *testing.T) {
	for _, args := range [][]string{{"check", "rules", deployed + "alerts.yaml"}, {"test", "rules", deployed + "alerts_test.yaml"}} {
		if out, err := exec.Command(testenv.Promtool(t), args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, out)
		}
	}
}

// scenario is one test of promtool's. Its series have a value a minute, and its checks are all of ALERTS.
type scenario struct {
	Name   string
	Series []struct{ Series, Values string } `yaml:"input_series"`
	Checks []struct {
		At      string                    `yaml:"eval_time"`
		Samples []struct{ Labels string } `yaml:"exp_samples"`
	} `yaml:"promql_expr_test"`
}

// valueAt reads promtool's notation, in which 1+2x3 is 1 3 5 7.
func valueAt(values string, minute int) float64 {
	for term := range strings.FieldsSeq(values) {
		first, rest, _ := strings.Cut(term, "+")
		step, times, _ := strings.Cut(rest, "x")
		if count := must(strconv.Atoi(times)); minute > count {
			minute -= count + 1
		} else {
			return must(strconv.ParseFloat(first, 64)) + float64(minute)*must(strconv.ParseFloat(step, 64))
		}
	}
	panic("the series ends early: " + values)
}

func (s scenario) scrape(minute int) string {
	var text strings.Builder
	for _, input := range s.Series {
		name, _, _ := strings.Cut(input.Series, "{")
		family, isBucket := strings.CutSuffix(name, "_bucket")
		if declaration := fmt.Sprintf("# TYPE %s %s\n", family, map[bool]string{true: "histogram", false: "gauge"}[isBucket]); !strings.Contains(text.String(), declaration) {
			text.WriteString(declaration)
		}
		value := valueAt(input.Values, minute)
		fmt.Fprintln(&text, input.Series, value)
		if isBucket && strings.Contains(input.Series, "+Inf") {
			fmt.Fprintln(&text, strings.NewReplacer("_bucket", "_count", `,le="+Inf"`, "").Replace(input.Series), value)
		}
	}
	return text.String()
}

func evaluate(e *Evaluator, now time.Time, text string) []api.Alert {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	byName := must(parser.TextToMetricFamilies(strings.NewReader(text)))
	return e.Evaluate(now, slices.Collect(maps.Values(byName)))
}

func TestTheEvaluatorGivesTheSameAlerts(t *testing.T) {
	var file struct{ Tests []scenario }
	if err := yaml.Unmarshal(must(os.ReadFile(deployed+"alerts_test.yaml")), &file); err != nil {
		t.Fatal(err)
	}
	rules, fired := append(slices.Clip(NodeRules), NodeDown), map[string]bool{}
	for _, s := range file.Tests {
		began := time.Unix(1e9, 0)
		e, minute := NewEvaluator("n1", rules, began), 0
		for _, check := range s.Checks {
			var alerts []api.Alert
			for ; minute <= int(must(time.ParseDuration(check.At)).Minutes()); minute++ {
				alerts = evaluate(e, began.Add(time.Duration(minute)*time.Minute), s.scrape(minute))
			}
			var got, want []string
			for _, a := range alerts {
				if a.State != api.AlertOK {
					got = append(got, a.Name+" "+string(a.State))
				}
				fired[a.Name] = fired[a.Name] || a.State == api.AlertFiring
			}
			for _, sample := range check.Samples {
				want = append(want, regexp.MustCompile(`{alertname="(\w+)",alertstate="(\w+)"}`).ReplaceAllString(sample.Labels, "$1 $2"))
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s, at %s: got %q, want %q", s.Name, check.At, got, want)
			}
		}
	}
	for _, r := range rules {
		if !fired[r.name] {
			t.Errorf("no scenario makes %s fire", r.name)
		}
	}
}

func TestAnAlertHasItsValueAndItsStart(t *testing.T) {
	const scrape = `# TYPE sandlot_operation_duration_seconds histogram
sandlot_operation_duration_seconds_bucket{operation="create",le="10"} 98
sandlot_operation_duration_seconds_bucket{operation="create",le="30"} 100
sandlot_operation_duration_seconds_count{operation="create"} 100
# TYPE sandlot_node_cpu_seconds_total counter
sandlot_node_cpu_seconds_total{mode="user"} 9000
sandlot_node_cpu_seconds_total{mode="idle"} 1
`
	began := time.Unix(1e9, 0)
	e, first := NewEvaluator("n1", NodeRules, began), began.Add(time.Second)
	evaluate(e, first, scrape)
	alerts := evaluate(e, began.Add(time.Minute), scrape)
	if a := alerts[0]; a.State != api.AlertPending || math.Abs(a.Value-20) > 1e-9 || a.Threshold != 10 || !a.Since.Equal(first) || a.Node != "n1" {
		t.Errorf("got %+v", a)
	}
	for _, a := range alerts[1:] { // the CPUs' time is from before the node began
		if a.State != api.AlertOK || a.Value != 0 || !a.Since.IsZero() {
			t.Errorf("with nothing to measure: got %+v", a)
		}
	}
}
