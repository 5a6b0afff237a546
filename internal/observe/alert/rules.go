// Package alert defines each alert once, and from that both writes Prometheus's rules and evaluates them in this process.
package alert

import (
	"fmt"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// Rule fires once its measure has been over the threshold for the time that it must last.
type Rule struct {
	name, severity, summary string
	measure                 measure
	threshold               float64
	lasting                 time.Duration
}

const (
	warning  = "warning"
	critical = "critical"

	recent    = 5 * time.Minute
	sustained = 15 * time.Minute
	tooFull   = 0.85
)

var (
	creates      = named("sandlot_operations_total").where("operation", "create")
	cpuTime      = series{name: "sandlot_node_cpu_seconds_total", ofHost: true}
	pullFailures = increase(named("sandlot_pull_failures_total"), sustained)

	// Any caller can ask for what a node lacks. A host that lacks what every sandbox needs fails its health check.
	failedCreates = creates.where("blame", "platform").
			except("code", string(api.CodeHostUnsupported), string(api.CodeKeyUnavailable), string(api.CodeCRIUUnavailable))
)

// NodeRules are those that a node evaluates. After a change, write deploy/prometheus/alerts.yaml again.
var NodeRules = []Rule{
	{
		name: "SandlotSlowCreates", severity: warning, summary: "The p99 of creates is over 10 s.",
		measure: quantile(0.99, named("sandlot_operation_duration_seconds_bucket").where("operation", "create"), recent), threshold: 10, lasting: recent,
	},
	{
		name: "SandlotFailingCreates", severity: critical, summary: "The platform fails over 1% of creates.",
		measure:   share(increase(failedCreates, recent, "blame", "code"), increase(creates, recent, "blame", "code")),
		threshold: 0.01, lasting: recent,
	},
	{
		name: "SandlotLeftovers", severity: warning, summary: "Sweeps found over 10 resources with no sandbox in 15 minutes.",
		measure: increase(named("sandlot_leftovers_total"), sustained), threshold: 10,
	},
	{
		name: "SandlotCPUBusy", severity: warning, summary: "The CPUs are over 85% busy.",
		measure:   rest(share(increase(cpuTime.where("mode", "idle", "iowait"), recent, "mode"), increase(cpuTime, recent, "mode"))),
		threshold: tooFull, lasting: sustained,
	},
	{
		name: "SandlotMemoryFull", severity: warning, summary: "Over 85% of the memory that admission may fill is in use.",
		measure: share(gauge("sandlot_admission_memory_used_bytes"), gauge("sandlot_admission_memory_capacity_bytes")), threshold: tooFull, lasting: sustained,
	},
	{
		name: "SandlotDiskFull", severity: warning, summary: "The data directory's disk is over 85% full.",
		measure: rest(share(gauge("sandlot_node_disk_free_bytes"), gauge("sandlot_node_disk_size_bytes"))), threshold: tooFull, lasting: sustained,
	},
	{
		name: "SandlotPullFailures", severity: warning, summary: "Over 1% of image pulls fail.",
		measure: share(pullFailures, sum(pullFailures, increase(named("sandlot_pulls_total"), sustained))), threshold: 0.01, lasting: recent,
	},
	{
		name: "SandlotUnhealthy", severity: critical, summary: "The node cannot run a test sandbox.",
		measure: gauge("sandlot_health_failing"), lasting: time.Minute,
	},
}

// NodeDown is the rule that a gateway evaluates for each node.
var NodeDown = Rule{
	name: "SandlotNodeDown", severity: critical, summary: "The node does not answer the gateway.",
	measure: gauge("sandlot_gateway_node_down"), lasting: time.Minute,
}

// State returns the alert of a node whose value has been over the threshold since then, or is not if that is zero.
func (r Rule) State(node string, value float64, since, now time.Time) api.Alert {
	alert := api.Alert{Name: r.name, State: api.AlertOK, Severity: r.severity, Summary: r.summary, Node: node, Value: value, Threshold: r.threshold}
	if since.IsZero() {
		return alert
	}
	if alert.State, alert.Since = api.AlertPending, since.UTC(); now.Sub(since) >= r.lasting {
		alert.State = api.AlertFiring
	}
	return alert
}

// Unreadable stands for the alerts of a node that is up, and gave an error when asked for them. It is no rule, as no series tells of that.
func Unreadable(node string, cause error) api.Alert {
	return api.Alert{
		Name: "SandlotAlertsUnreadable", State: api.AlertFiring, Severity: critical, Node: node, Value: 1,
		Summary: fmt.Sprintf("The node gave an error in place of its alerts: %.300s", cause),
	}
}
