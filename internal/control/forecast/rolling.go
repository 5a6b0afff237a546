package forecast

import "slices"

// ring holds an item for each of the latest steps.
type ring[T any] struct {
	items   []T
	newest  int
	missing T
}

func newRing[T any](size int, missing T) ring[T] {
	return ring[T]{items: slices.Repeat([]T{missing}, size), missing: missing}
}

// advance adds steps that have no item yet.
func (r *ring[T]) advance(steps int) {
	for range min(steps, len(r.items)) {
		r.newest = (r.newest + 1) % len(r.items)
		r.set(r.missing)
	}
}

func (r *ring[T]) set(item T) { r.items[r.newest] = item }

// back returns the item of age steps before the newest. The future, like the forgotten past, is missing.
func (r *ring[T]) back(age int) T {
	if age < 0 || age >= len(r.items) {
		return r.missing
	}
	if age > r.newest {
		age -= len(r.items)
	}
	return r.items[r.newest-age]
}

// oldestFirst returns a copy of the items.
func (r *ring[T]) oldestFirst() []T {
	return slices.Concat(r.items[r.newest+1:], r.items[:r.newest+1])
}

// rollingMean is a plain mean of its first samples, and forgets exponentially once it has memory of them.
type rollingMean struct{ Mean, Count float64 }

func (m *rollingMean) add(sample, memory float64) {
	m.Count = min(m.Count+1, memory)
	m.Mean += (sample - m.Mean) / m.Count
}
