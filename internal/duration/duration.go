// Package duration turns the API's seconds into Go's durations, and waits for them.
package duration

import "time"

// longestSeconds is a century, which a time.Duration can still hold.
const longestSeconds = 100 * 365 * 24 * 3600

// FromSeconds never overflows, and never rounds a time above zero down to it. Anything else is zero.
func FromSeconds(s float64) time.Duration {
	if s > 0 {
		return max(1, time.Duration(min(s, longestSeconds)*float64(time.Second)))
	}
	return 0
}
