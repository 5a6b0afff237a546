package alert

import (
	"math"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/sandlot-rl/sandlot/api"
)

// Interval is the time between evaluations, here and in Prometheus.
const Interval = 15 * time.Second

// Evaluator follows some rules on one node. It is not safe for concurrent use.
type Evaluator struct {
	node   string
	rules  []Rule
	meters []meter
	since  []time.Time
}

// NewEvaluator is for a node whose counters were zero when it began.
func NewEvaluator(node string, rules []Rule, began time.Time) *Evaluator {
	e := &Evaluator{node: node, rules: rules, since: make([]time.Time, len(rules))}
	for _, rule := range rules {
		e.meters = append(e.meters, rule.measure.start(began))
	}
	return e
}

// Evaluate takes the node's present series, and returns each rule's alert. Call it at least once an Interval.
func (e *Evaluator) Evaluate(now time.Time, families []*dto.MetricFamily) []api.Alert {
	alerts := make([]api.Alert, len(e.rules))
	for i, rule := range e.rules {
		value := e.meters[i](now, families)
		if math.IsNaN(value) || math.IsInf(value, 0) { // JSON has neither
			value = 0
		}
		if value <= rule.threshold {
			e.since[i] = time.Time{}
		} else if e.since[i].IsZero() {
			e.since[i] = now
		}
		alerts[i] = rule.State(e.node, value, e.since[i], now)
	}
	return alerts
}
