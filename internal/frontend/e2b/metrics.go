package e2b

import (
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sandlot-rl/sandlot/api"
)

// A sandbox is sampled when its metrics are asked for, so that the thousands which nobody asks about cost nothing.
const maxSamples, maxSampledSandboxes = 120, 2048

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`

	cpuSeconds float64
}

type samples struct {
	mu        sync.Mutex
	bySandbox *simplelru.LRU[string, []metric]
}

func newSamples() *samples {
	bySandbox, _ := simplelru.NewLRU[string, []metric](maxSampledSandboxes, nil) // the size is valid
	return &samples{bySandbox: bySandbox}
}

// add returns all of the sandbox's samples. One that follows another within a second is not taken.
func (s *samples) add(box *api.Sandbox, usage *api.Usage) []metric {
	s.mu.Lock()
	defer s.mu.Unlock()
	history, _ := s.bySandbox.Get(box.ID)
	now, last := time.Now().UTC(), metric{Timestamp: box.CreatedAt}
	if len(history) > 0 {
		if last = history[len(history)-1]; now.Sub(last.Timestamp) < time.Second {
			return slices.Clone(history)
		}
	}
	share := (usage.CPUSeconds - last.cpuSeconds) / max(now.Sub(last.Timestamp).Seconds(), 1e-3) / box.CPUs
	history = append(history[max(0, len(history)+1-maxSamples):], metric{
		Timestamp: now, TimestampUnix: now.Unix(), CPUCount: cpuCountOf(box), CPUUsedPct: math.Round(min(max(share, 0), 1)*1e4) / 100,
		MemUsed: usage.MemoryBytes, MemTotal: box.MemoryMB << 20, DiskUsed: usage.DiskBytes, DiskTotal: box.DiskMB << 20, cpuSeconds: usage.CPUSeconds,
	})
	s.bySandbox.Add(box.ID, history)
	return slices.Clone(history)
}

func (c *call) metrics() error {
	start, err := c.queryNumber("start", 0, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	end, err := c.queryNumber("end", math.MaxInt64, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	box, err := c.sandbox()
	if err != nil {
		return err
	}
	usage, err := c.svc.Usage(c.ctx, box.ID)
	if err != nil {
		return err
	}
	// The SDKs round their times to the second, and may round a start up.
	return c.reply(http.StatusOK, slices.DeleteFunc(c.samples.add(box, usage), func(m metric) bool {
		return m.Timestamp.Round(time.Second).Unix() < start || m.TimestampUnix > end
	}))
}
