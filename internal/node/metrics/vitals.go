package metrics

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Vitals is the part of a node's state that alerts need. It costs the same with any number of sandboxes.
type Vitals struct {
	MemoryCapacityBytes, MemoryUsedBytes int64
	Unhealthy                            bool
	// DataDir is on the filesystem whose size and free space are reported.
	DataDir string
}

func (out sink) vitals(s Vitals) {
	out.family("admission_memory_capacity_bytes", "Memory that admission may fill.")(float64(s.MemoryCapacityBytes))
	out.family("admission_memory_used_bytes", "Measured use that counts against that capacity.")(float64(s.MemoryUsedBytes))
	failing := 0.0
	if s.Unhealthy {
		failing = 1
	}
	out.family("health_failing", "1 if the last health check failed.")(failing)
	out.host(s.DataDir)
}

type vitalsCollector Vitals

func (vitalsCollector) Describe(chan<- *prometheus.Desc) {}

func (v vitalsCollector) Collect(ch chan<- prometheus.Metric) { sink(ch).vitals(Vitals(v)) }

// Vitals returns the series that alerts are evaluated on.
func (m *Metrics) Vitals(now Vitals) ([]*dto.MetricFamily, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.operations, m.durations, m.leftovers, m.pullFailures, m.pulls, vitalsCollector(now))
	families, err := registry.Gather()
	if err != nil {
		return nil, fmt.Errorf("gather metrics: %w", err)
	}
	return families, nil
}
