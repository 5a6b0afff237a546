package placement

import "sync"

// An image's last few runs decide its prediction, and the last few thousand of all that of a new image.
const imageMemory, overallMemory = 4, 4096

// Use is what a sandbox really takes.
type Use struct {
	MemoryBytes int64
	CPUs        float64
}

func (u Use) plus(other Use, times float64) Use {
	return Use{u.MemoryBytes + int64(times*float64(other.MemoryBytes)), u.CPUs + times*other.CPUs}
}

// Run is a sandbox that has ended.
type Run struct {
	Image string
	// MemoryBytes and CPUs are what it asked for.
	MemoryBytes int64
	CPUs        float64
	Use         Use
}

// mean is a plain mean at first, and then a moving one.
type mean struct {
	use  Use
	runs int
}

func (m *mean) add(use Use, memory int) {
	m.runs = min(m.runs+1, memory)
	m.use = m.use.plus(use.plus(m.use, -1), 1/float64(m.runs))
}

type predictor struct {
	mu          sync.Mutex
	images      recent[mean]
	asked, used mean
}

// Observe learns from a sandbox that has ended.
func (c *Cluster) Observe(run Run) {
	p := &c.predictor
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked.add(Use{run.MemoryBytes, run.CPUs}, overallMemory)
	p.used.add(run.Use, overallMemory)
	if run.Image != "" {
		m, _ := p.images.get(run.Image)
		m.add(run.Use, imageMemory)
		p.images.set(run.Image, m)
	}
}

// Predict is what earlier runs of the image used. For a new image it is the share of the request that sandboxes use at large.
func (c *Cluster) Predict(image string, memoryBytes int64, cpus float64) (use Use) {
	p := &c.predictor
	p.mu.Lock()
	defer p.mu.Unlock()
	if m, known := p.images.get(image); known {
		use = m.use
	} else if asked := p.asked.use; asked.MemoryBytes > 0 {
		use.MemoryBytes = int64(float64(memoryBytes) * min(1, float64(p.used.use.MemoryBytes)/float64(asked.MemoryBytes)))
		if asked.CPUs > 0 {
			use.CPUs = cpus * p.used.use.CPUs / asked.CPUs
		}
	}
	use.MemoryBytes = max(use.MemoryBytes, leastUse)
	if memoryBytes > 0 {
		use.MemoryBytes = min(use.MemoryBytes, memoryBytes)
	}
	if cpus > 0 {
		use.CPUs = min(use.CPUs, cpus)
	}
	return use
}
