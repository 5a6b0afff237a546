package admission

import (
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	sampleInterval = 100 * time.Millisecond
	// The kernel counts CPU time in ticks of 10 ms, so a shorter interval says little.
	shortestInterval = 40 * time.Millisecond

	saturatedBusyShare = 0.9
	stalledShare       = 0.25
)

// Monitor watches the host's memory and CPUs. What it cannot read counts as calm.
type Monitor struct {
	root       fs.FS
	cpus       unix.CPUSet
	memoryUsed atomic.Int64
	stop       func()

	mu                 sync.Mutex
	sampledAt          time.Time
	ticks              cpuTicks
	stall              time.Duration
	busyShare          float64
	saturated, stalled history
}

// StartMonitor samples the host until Close.
func StartMonitor() *Monitor {
	var cpus unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &cpus) != nil {
		cpus.Fill()
	}
	return startMonitor(os.DirFS("/"), cpus)
}

func startMonitor(root fs.FS, cpus unix.CPUSet) *Monitor {
	m := &Monitor{root: root, cpus: cpus}
	limit := findMemoryLimit(root)
	sample := func() {
		if total, available, err := readMemory(root, limit); err == nil {
			m.memoryUsed.Store(total - available)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.samplePressure()
	}
	sample()

	stop := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		ticker := time.NewTicker(sampleInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				sample()
			case <-stop:
				return
			}
		}
	})
	m.stop = sync.OnceFunc(func() {
		close(stop)
		sampler.Wait()
	})
	return m
}

// Close ends the sampling. It may be repeated.
func (m *Monitor) Close() { m.stop() }

// MemoryUsed is HostMemory less what is available, as of the latest sample.
func (m *Monitor) MemoryUsed() int64 { return m.memoryUsed.Load() }

// CPUSaturated reports whether this process's CPUs were over 90% busy or stolen for most of the time since then.
func (m *Monitor) CPUSaturated(since time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.samplePressure()
	return m.saturated.share(since) > 0.5
}

// MemoryStalled reports whether all runnable tasks waited for memory for over a quarter of the time since then.
func (m *Monitor) MemoryStalled(since time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.samplePressure()
	return m.stalled.share(since) > stalledShare
}

// BusyShare returns how much of the CPUs' time is in use, from 0 to 1.
func (m *Monitor) BusyShare() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.busyShare
}

// samplePressure brings the histories up to now. The caller holds m.mu.
func (m *Monitor) samplePressure() {
	now := time.Now()
	elapsed := now.Sub(m.sampledAt)
	if elapsed < shortestInterval {
		return
	}
	ticks, stall := readCPUTicks(m.root, &m.cpus), readMemoryStall(m.root)
	var saturated, stalled time.Duration
	busy, idle := ticks.busy-m.ticks.busy, ticks.idle-m.ticks.idle
	if m.ticks != (cpuTicks{}) && busy > 0 && float64(busy) > saturatedBusyShare*float64(busy+idle) {
		saturated = elapsed
	}
	if m.ticks != (cpuTicks{}) && busy+idle > 0 {
		const weight = 0.2 // so that it follows about the last half second
		m.busyShare += weight * (float64(busy)/float64(busy+idle) - m.busyShare)
	}
	if !m.sampledAt.IsZero() {
		stalled = min(max(stall-m.stall, 0), elapsed)
	}
	m.saturated.add(now, saturated)
	m.stalled.add(now, stalled)
	m.sampledAt, m.ticks, m.stall = now, ticks, stall
}
