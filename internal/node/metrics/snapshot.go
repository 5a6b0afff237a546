package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sandlot-rl/sandlot/api"
)

// Snapshot is a node's state at a scrape.
type Snapshot struct {
	Sandboxes, Lost, Reclaiming, Jobs, Queued, QueuedCommands, PoolSize, PoolReady int
	TrajectoryBytes, TrajectoryDropped                                             int64
	Paused, Hibernated, Snapshots                                                  int
	Vitals
}

// SandboxUsage is what one sandbox has used.
type SandboxUsage struct {
	ID, Job string
	api.Usage
}

// scraper collects the series that are read rather than counted.
type scraper struct {
	nodeID   string
	snapshot func() Snapshot
}

// Describe is silent, which lets series come and go.
func (scraper) Describe(chan<- *prometheus.Desc) {}

func (c scraper) Collect(ch chan<- prometheus.Metric) {
	s, out := c.snapshot(), sink(ch)
	out.family("node_info", "Always 1; names the node.", "node")(1, c.nodeID)
	out.family("sandboxes", "Sandboxes on the node.")(float64(s.Sandboxes))
	out.family("sandboxes_paused", "Those of them that are frozen.")(float64(s.Paused))
	out.family("sandboxes_hibernated", "Those of them that are on disk.")(float64(s.Hibernated))
	out.family("snapshots", "Snapshots on the node.")(float64(s.Snapshots))
	out.family("sandboxes_lost", "Lost sandboxes whose records remain.")(float64(s.Lost))
	out.family("sandboxes_reclaiming", "Deleted sandboxes whose resources are not yet gone.")(float64(s.Reclaiming))
	out.family("jobs", "Jobs on the node.")(float64(s.Jobs))
	queued := out.family("queue_length", "Requests waiting for admission.", "queue")
	queued(float64(s.Queued), "sandboxes")
	queued(float64(s.QueuedCommands), "commands")
	out.family("pool_size", "Blanks that the node keeps ready.")(float64(s.PoolSize))
	out.family("pool_ready", "Blanks ready now.")(float64(s.PoolReady))
	out.family("trajectory_bytes", "Size of all trajectories on disk.")(float64(s.TrajectoryBytes))
	out.family("trajectory_dropped_events_total", "Events that could not be written.")(float64(s.TrajectoryDropped))
	out.vitals(s.Vitals)
}

type sink chan<- prometheus.Metric

// family returns a function that reports one series of it. A name that ends in _total is a counter's.
func (out sink) family(name, help string, labels ...string) func(value float64, labelValues ...string) {
	desc, kind := prometheus.NewDesc(prefix+name, help, labels, nil), prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return func(value float64, labelValues ...string) {
		for i, text := range labelValues {
			labelValues[i] = strings.ToValidUTF8(text, "\uFFFD")
		}
		out <- prometheus.MustNewConstMetric(desc, kind, value, labelValues...)
	}
}

type usageCollector []SandboxUsage

func (usageCollector) Describe(chan<- *prometheus.Desc) {}

func (usage usageCollector) Collect(ch chan<- prometheus.Metric) {
	out := sink(ch)
	// Prometheus keeps the label job for the name of the scrape.
	labels := []string{"sandbox", "sandbox_job"}
	cpu := out.family("sandbox_cpu_seconds_total", "CPU time used.", labels...)
	memory := out.family("sandbox_memory_bytes", "Memory in use.", labels...)
	peak := out.family("sandbox_memory_peak_bytes", "Highest memory use.", labels...)
	disk := out.family("sandbox_disk_bytes", "Space taken in the writable layer.", labels...)
	read := out.family("sandbox_read_bytes_total", "Bytes read from the writable layer's device.", labels...)
	written := out.family("sandbox_written_bytes_total", "Bytes written to the writable layer's device.", labels...)
	processes := out.family("sandbox_processes", "Processes and threads.", labels...)
	for _, u := range usage {
		cpu(u.CPUSeconds, u.ID, u.Job)
		memory(float64(u.MemoryBytes), u.ID, u.Job)
		peak(float64(u.PeakMemoryBytes), u.ID, u.Job)
		disk(float64(u.DiskBytes), u.ID, u.Job)
		read(float64(u.ReadBytes), u.ID, u.Job)
		written(float64(u.WrittenBytes), u.ID, u.Job)
		processes(float64(u.Processes), u.ID, u.Job)
	}
}
