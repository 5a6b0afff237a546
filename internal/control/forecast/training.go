package forecast

import (
	"math"
	"math/rand/v2"
	"time"
)

const (
	// Each observation trains on the example that it completes, and on this many drawn from the history.
	replays         = 2
	minReplaySteps  = 2000
	maxHistorySteps = maxSeasonSteps + 2*MaxHorizonSteps
	// An input is cut off at this many times its usual size.
	maxInput = 10
)

// scale is what the past says of the series' size. It makes the network's numbers independent of the unit.
type scale struct {
	// Level is the mean value, Spread the mean distance from it, and Change the mean move over a horizon.
	Level, Spread, Change rollingMean
}

func (s *scale) add(value, horizonAgo, memory float64) {
	s.Level.add(value, memory)
	s.Spread.add(math.Abs(value-s.Level.Mean), memory)
	if !math.IsNaN(horizonAgo) {
		s.Change.add(math.Abs(value-horizonAgo), memory)
	}
}

// normalised is 0 where a missing value or a flat series leaves nothing to say.
func normalised(difference float64, usual rollingMean) float64 {
	ratio := difference / usual.Mean
	if math.IsNaN(ratio) {
		return 0
	}
	return min(max(ratio, -maxInput), maxInput)
}

// stride is the number of steps between inputs. It makes the window span at least two horizons.
func (f *Forecaster) stride() int { return (2*f.ahead + window - 1) / window }

// sequenceAt describes the series as it was known age steps ago.
func (f *Forecaster) sequenceAt(age int) (x sequence) {
	past, stride := f.history.back, f.stride()
	anchor := past(age)
	clock := float64(f.latest.Unix()%int64(day/time.Second)) / day.Seconds()
	var sum, count float64
	for i := range window {
		at := age + i*stride
		for step := range stride {
			if value := past(at + step); !math.IsNaN(value) {
				sum, count = sum+value-anchor, count+1
			}
		}
		seasonalMove := func(lag int) float64 {
			if lag == 0 {
				return 0
			}
			return normalised(past(at+lag-f.ahead)-past(at+lag), f.scale.Change)
		}
		sin, cos := math.Sincos(2 * math.Pi * (clock - float64(at)*f.step.Seconds()/day.Seconds()))
		x[window-1-i] = [inputs]float64{
			normalised(past(at)-past(at+stride), f.scale.Change),
			normalised(past(at)-f.scale.Level.Mean, f.scale.Spread),
			seasonalMove(f.dayLag), seasonalMove(f.weekLag), sin, cos,
		}
	}
	// The window's mean lets the readout smooth a noisy series from the start.
	x[window-1][inputs-1] = normalised(sum/count, f.scale.Change)
	return x
}

// predict has the network say how far the series will move from its last value.
func (f *Forecaster) predict() float64 {
	x := f.sequenceAt(0)
	return f.history.back(0) + f.net.Weights.forward(&x, new(tape))*f.scale.Change.Mean
}

func (f *Forecaster) train() {
	var gradient weights
	learn := func(targetAge int) bool {
		move := f.history.back(targetAge) - f.history.back(targetAge+f.ahead)
		if math.IsNaN(move) {
			return false
		}
		x := f.sequenceAt(targetAge + f.ahead)
		f.net.Weights.backward(&x, normalised(move, f.scale.Change), &gradient)
		return true
	}
	if f.scale.Change.Mean == 0 || !learn(0) {
		return
	}
	// Seeding by the count of updates leaves no generator's state to hand over.
	random := rand.New(rand.NewPCG(seed, f.net.Updates))
	reach := int(min(uint64(len(f.history.items)-f.ahead), f.net.Updates+1))
	for range replays {
		learn(random.IntN(reach))
	}
	f.net.descend(&gradient)
}
