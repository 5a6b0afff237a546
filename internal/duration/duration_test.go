package duration

import (
	"math"
	"testing"
	"time"
)

func TestSecondsKeepTheirSignAndOrder(t *testing.T) {
	const century = longestSeconds * time.Second
	for s, want := range map[float64]time.Duration{-1: 0, math.NaN(): 0, 0: 0, 1e-12: 1, 1.5: 1500 * time.Millisecond, 1e12: century, math.Inf(1): century} {
		if got := FromSeconds(s); got != want {
			t.Errorf("%v: got %v, want %v", s, got, want)
		}
	}
}
