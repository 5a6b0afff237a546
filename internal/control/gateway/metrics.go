package gateway

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// Each series of the gateway's own has a row in docs/metrics.md. Make it once, from New or before the gateway serves.
const metricPrefix = "sandlot_gateway_"

type meters struct {
	registry   *prometheus.Registry
	operations *prometheus.CounterVec
	durations  *prometheus.HistogramVec
}

func (g *Gateway) startMetrics() {
	g.meters.registry = prometheus.NewRegistry()
	g.meters.operations = g.counter("operations_total", "Operations by result.", "operation", "code", "blame")
	g.meters.durations = g.histogram("operation_duration_seconds", "Time that operations took, failed ones included.", "operation")
	g.measureNodes()
	g.measureOutages()
	prometheus.WrapRegistererWithPrefix(metricPrefix, g.meters.registry).MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

// AddMetrics serves more series, under the names that they have.
func (g *Gateway) AddMetrics(more ...prometheus.Collector) { g.meters.registry.MustRegister(more...) }

func (g *Gateway) counter(name, help string, labels ...string) *prometheus.CounterVec {
	series := prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, labels)
	g.AddMetrics(series)
	return series
}

// histogram takes seconds, from 0.1 ms to 7 minutes.
func (g *Gateway) histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	series := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: metricPrefix + name, Help: help, Buckets: prometheus.ExponentialBuckets(.0001, 2, 23)}, labels)
	g.AddMetrics(series)
	return series
}

// gauge calls read at each scrape, which calls set for each value that there is then.
func (g *Gateway) gauge(name, help string, labels []string, read func(set func(value float64, labelValues ...string))) {
	desc := prometheus.NewDesc(metricPrefix+name, help, labels, nil)
	g.AddMetrics(scraped{desc, read})
}

type scraped struct {
	desc *prometheus.Desc
	read func(set func(float64, ...string))
}

func (s scraped) Describe(out chan<- *prometheus.Desc) { out <- s.desc }

func (s scraped) Collect(out chan<- prometheus.Metric) {
	s.read(func(value float64, labelValues ...string) {
		// A label that is no UTF-8 costs its own value, and not the scrape.
		if metric, err := prometheus.NewConstMetric(s.desc, prometheus.GaugeValue, value, labelValues...); err == nil {
			out <- metric
		}
	})
}
