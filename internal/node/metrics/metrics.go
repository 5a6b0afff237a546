// Package metrics counts what a node does, and reports it as Prometheus text.
package metrics

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	prefix  = "sandlot_"
	codeOK  = service.CodeOK
	noBlame = service.NoBlame
)

var (
	latencyBuckets = []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800}
	// quantiles maps each to its tolerated error in rank.
	quantiles = map[float64]float64{.5: .01, .9: .005, .99: .001, .999: .0001}
)

// Metrics is one node's series. It is safe for concurrent use.
// Names of operations and stages become labels, so they must be constants of the program.
type Metrics struct {
	operations, outcomes, grades     *prometheus.CounterVec
	durations, stages                *prometheus.HistogramVec
	tails                            *prometheus.SummaryVec
	leftovers, replays, pullFailures prometheus.Counter
	pulls                            prometheus.Counter
	// registry is built by the first scrape, which most short-lived nodes never see.
	registry func() *prometheus.Registry
}

// New makes a node's metrics. Each Write calls snapshot once.
func New(nodeID string, snapshot func() Snapshot) *Metrics {
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: prefix + name, Help: help}
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: latencyBuckets}, labels)
	}
	m := &Metrics{
		operations: prometheus.NewCounterVec(counter("operations_total", "Operations by result."), []string{"operation", "code", "blame"}),
		outcomes:   prometheus.NewCounterVec(counter("exec_outcomes_total", "Commands by how they ended."), []string{"outcome", "blame"}),
		grades:     prometheus.NewCounterVec(counter("grades_total", "Gradings by whether they gave a reward, or why not."), []string{"code", "blame"}),
		durations:  histogram("operation_duration_seconds", "Time that operations took, failed ones included.", "operation"),
		stages:     histogram("stage_duration_seconds", "Time that each stage of an operation took.", "operation", "stage"),
		tails: prometheus.NewSummaryVec(prometheus.SummaryOpts{
			Name: prefix + "operation_latency_seconds", Help: "Quantiles of the time that operations took, over the last 5 to 10 minutes.",
			Objectives: quantiles, MaxAge: 10 * time.Minute, AgeBuckets: 2,
		}, []string{"operation"}),
		leftovers:    prometheus.NewCounter(counter("leftovers_total", "Resources that a sweep found with no sandbox.")),
		replays:      prometheus.NewCounter(counter("idempotent_replays_total", "Repeated requests that got the first result.")),
		pullFailures: prometheus.NewCounter(counter("pull_failures_total", "Image pulls that failed.")),
		pulls:        prometheus.NewCounter(counter("pulls_total", "Image pulls that succeeded.")),
	}
	m.registry = sync.OnceValue(func() *prometheus.Registry {
		m.startAtZero()
		registry := prometheus.NewRegistry()
		registry.MustRegister(m.operations, m.outcomes, m.grades, m.durations, m.stages, m.tails, m.leftovers, m.replays, m.pullFailures, m.pulls,
			scraper{nodeID, snapshot})
		prometheus.WrapRegistererWithPrefix(prefix, registry).MustRegister(
			collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return registry
	})
	return m
}

// startAtZero makes the series that alerts use, since a rate misses a series' first value.
func (m *Metrics) startAtZero() {
	platform := string(api.BlamePlatform)
	for _, name := range []string{"create", "exec", "destroy", "run", "pull", "health"} {
		m.operations.WithLabelValues(name, codeOK, noBlame)
		m.operations.WithLabelValues(name, string(api.CodeInternal), platform)
		m.durations.WithLabelValues(name)
		m.tails.WithLabelValues(name)
	}
	for _, known := range []struct {
		operation string
		code      api.Code
	}{
		{"create", api.CodeNodeFull}, {"create", api.CodeDeadlineExceeded}, {"exec", api.CodeNodeFull},
		{"exec", api.CodeSandboxLost}, {"run", api.CodeNodeFull}, {"health", api.CodeUnhealthy},
	} {
		m.operations.WithLabelValues(known.operation, string(known.code), platform)
	}
	m.grades.WithLabelValues(codeOK, noBlame)
	m.grades.WithLabelValues(string(api.CodeSandboxLost), platform)
	m.outcomes.WithLabelValues(string(api.OutcomeExited), noBlame)
	for _, outcome := range []api.Outcome{api.OutcomeTimedOut, api.OutcomeOutOfMemory} {
		m.outcomes.WithLabelValues(string(outcome), string(api.BlameWorkload))
		m.outcomes.WithLabelValues(string(outcome), platform)
	}
}

// Operation counts one finished operation.
func (m *Metrics) Operation(name string, took time.Duration, err error) {
	code, blame := service.Classify(err)
	m.operations.WithLabelValues(name, code, blame).Inc()
	m.durations.WithLabelValues(name).Observe(took.Seconds())
	m.tails.WithLabelValues(name).Observe(took.Seconds())
}

// Stage times one part of an operation.
func (m *Metrics) Stage(operation, stage string, took time.Duration) {
	m.stages.WithLabelValues(operation, stage).Observe(took.Seconds())
}

// Outcome counts how a command ended.
func (m *Metrics) Outcome(outcome api.Outcome, blame api.Blame) {
	switch outcome {
	case api.OutcomeExited, api.OutcomeSignaled, api.OutcomeTimedOut, api.OutcomeOutOfMemory, api.OutcomeCancelled:
	default:
		outcome = "unknown"
	}
	m.outcomes.WithLabelValues(string(outcome), service.BlameLabel(blame, noBlame)).Inc()
}

// Graded counts a grading. Cause is nil if that gave a reward.
func (m *Metrics) Graded(cause error) {
	code, blame := service.Classify(cause)
	m.grades.WithLabelValues(code, blame).Inc()
}

// Leftovers counts what a sweep has found.
func (m *Metrics) Leftovers(n int) { m.leftovers.Add(float64(max(n, 0))) }

// Replayed counts a repeated request that got the first result.
func (m *Metrics) Replayed() { m.replays.Inc() }

// Pulled counts an image pull that has succeeded.
func (m *Metrics) Pulled() { m.pulls.Inc() }

// PullFailed counts a failed image pull.
func (m *Metrics) PullFailed() { m.pullFailures.Inc() }

// Write reports the node's series, and those of these sandboxes, in Prometheus's text format, version 0.0.4.
func (m *Metrics) Write(w io.Writer, usage ...SandboxUsage) error {
	sandboxes := prometheus.NewRegistry()
	sandboxes.MustRegister(usageCollector(usage))
	return errors.Join(write(w, m.registry()), write(w, sandboxes))
}

func write(w io.Writer, registry *prometheus.Registry) error {
	families, err := registry.Gather()
	if err != nil {
		return fmt.Errorf("gather metrics: %w", err)
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return fmt.Errorf("write metrics: %w", err)
		}
	}
	return nil
}
