package scaling

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/forecast"
)

const (
	// Each step's peak is one point of the series that are forecast.
	step    = 5 * time.Minute
	horizon = 30 * time.Minute
	// lead is about how long a new node takes to come. Bursts cannot be forecast, so the pool keeps room
	// for the second largest rise within a lead that the last burstSteps have seen.
	lead       = 5 * time.Minute
	burstSteps = int(3 * time.Hour / step)

	stateVersion = 1
)

type history struct {
	load, creates *forecast.Forecaster
	recent        window
	peak          peak
	lastRate      float64
	rises         []float64 // of the last burstSteps
}

// peak holds the highest values of the step under way.
type peak struct {
	Start              time.Time
	Demand, Rate, Rise float64
}

func newHistory() history {
	return history{load: forecast.New(step, horizon), creates: forecast.New(step, horizon)}
}

// Observe records a demand, in full nodes, and a rate of creates a second. Decide calls it; it also serves to replay the past.
func (h *history) Observe(now time.Time, demand, rate float64) {
	if start := now.Truncate(step); start.After(h.peak.Start) {
		if !h.peak.Start.IsZero() {
			h.load.Observe(h.peak.Start, h.peak.Demand)
			h.creates.Observe(h.peak.Start, h.peak.Rate)
			h.rises = append(h.rises[max(0, len(h.rises)+1-burstSteps):], h.peak.Rise)
		}
		h.lastRate, h.peak = h.peak.Rate, peak{Start: start}
	}
	h.recent.add(now, demand, lead)
	h.peak = peak{h.peak.Start, max(h.peak.Demand, demand), max(h.peak.Rate, rate), max(h.peak.Rise, demand-h.recent.least())}
}

func (h *history) reserve() float64 {
	if len(h.rises) < 2 {
		return 0
	}
	return slices.Sorted(slices.Values(h.rises))[len(h.rises)-2]
}

// window holds the samples of a span of time, oldest first.
type window []sample

type sample struct {
	at    time.Time
	value float64
}

func (w *window) add(now time.Time, value float64, span time.Duration) {
	for len(*w) > 0 && now.Sub((*w)[0].at) > span {
		*w = (*w)[1:]
	}
	*w = append(*w, sample{now, value})
}

func byValue(a, b sample) int { return cmp.Compare(a.value, b.value) }

func (w window) least() float64 { return slices.MinFunc(w, byValue).value }

func (w window) most() float64 { return slices.MaxFunc(w, byValue).value }

// state is what one leader hands the next.
type state struct {
	Version            int
	Load, Creates      []byte
	Peak               peak
	Rises              []float64
	Draining, Released []string
}

// MarshalBinary returns what the Scaler has learnt and the nodes that it drains.
func (s *Scaler) MarshalBinary() (data []byte, err error) {
	saved := state{Version: stateVersion, Peak: s.peak, Rises: s.rises, Draining: s.draining, Released: s.released}
	if saved.Load, err = s.load.MarshalBinary(); err != nil {
		return nil, err
	}
	if saved.Creates, err = s.creates.MarshalBinary(); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = gob.NewEncoder(&out).Encode(saved)
	return out.Bytes(), err
}

// UnmarshalBinary goes on from a marshalled Scaler. An error leaves s as it was.
func (s *Scaler) UnmarshalBinary(data []byte) error {
	var saved state
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&saved); err != nil {
		return fmt.Errorf("the scaler's state is damaged: %w", err)
	}
	if saved.Version != stateVersion {
		return fmt.Errorf("the scaler's state has version %d, and this program reads version %d", saved.Version, stateVersion)
	}
	loaded := New()
	if err := cmp.Or(loaded.load.UnmarshalBinary(saved.Load), loaded.creates.UnmarshalBinary(saved.Creates)); err != nil {
		return err
	}
	loaded.peak, loaded.rises, loaded.draining, loaded.released = saved.Peak, saved.Rises, saved.Draining, saved.Released
	*s = *loaded
	return nil
}
