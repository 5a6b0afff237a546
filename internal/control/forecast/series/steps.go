package series

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

const minStep = time.Millisecond

// arrange puts each sample in its step, counted from the earliest.
func (s *Series) arrange(samples []sample, options Options) error {
	slices.SortStableFunc(samples, func(a, b sample) int { return a.At.Compare(b.At) })
	usual, err := usualStep(samples)
	if err != nil {
		return err
	}
	s.Step = cmp.Or(options.Step, usual)
	origin, jitter := samples[0], min(s.Step, usual)/4
	stepOf := func(x sample) time.Time { return origin.At.Add((x.At.Sub(origin.At) + jitter).Truncate(s.Step)) }
	var merged []int
	for len(samples) > 0 {
		at, count := stepOf(samples[0]), 0
		for ; count < len(samples) && stepOf(samples[count]).Equal(at); count++ {
			if x := samples[count]; options.Step == 0 && x.At.Sub(at) > jitter {
				return fmt.Errorf("line %d: its time is no whole number of steps of %v after that on line %d; gather uneven rows with --step", x.line, s.Step, origin.line)
			}
			if count > 0 {
				merged = append(merged, samples[count].line)
			}
		}
		value, err := merge(samples[:count], options.Duplicates)
		if err != nil {
			return err
		}
		s.Points, samples = append(s.Points, Point{at, value}), samples[count:]
	}
	s.noteLines("rows merged with another of the same step", merged)
	if gaps := int64(s.Points[len(s.Points)-1].At.Sub(origin.At)/s.Step) + 1 - int64(len(s.Points)); gaps > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("steps with no value, not scored: %d", gaps))
	}
	return nil
}

// usualStep is the typical distance between neighbours that have no gap between them.
func usualStep(sorted []sample) (time.Duration, error) {
	var distances []time.Duration
	for i := 1; i < len(sorted); i++ {
		if distance := sorted[i].At.Sub(sorted[i-1].At); distance >= minStep {
			distances = append(distances, distance)
		}
	}
	if len(distances) == 0 {
		return 0, errors.New("too few rows: a series needs values at two or more times")
	}
	slices.Sort(distances)
	short := distances[len(distances)/10]
	end, _ := slices.BinarySearch(distances, short+short/2)
	single := distances[:max(end, 1)]
	step := single[len(single)/2]
	// Scrapes that are meant to be a minute apart are seldom exactly so.
	for _, unit := range []time.Duration{time.Hour, time.Minute, 5 * time.Second, time.Second} {
		round := step.Round(unit)
		if uneven := single[0] != single[len(single)-1]; uneven && (round-step).Abs() <= step/20 {
			return round, nil
		}
	}
	return step.Round(minStep), nil
}

// merge needs no rule for values that agree.
func merge(samples []sample, rule string) (float64, error) {
	var sum float64
	for _, x := range samples {
		if first := samples[0]; rule == "" && x.Value != first.Value {
			return 0, fmt.Errorf("line %d: its step also has a different value, on line %d, as when clocks go back or a file holds several series; "+
				"merge them with --duplicates mean, sum or last", x.line, first.line)
		}
		sum += x.Value
	}
	switch rule {
	case "sum":
		return min(sum, MaxValue), nil
	case "mean":
		return min(sum/float64(len(samples)), MaxValue), nil
	}
	return samples[len(samples)-1].Value, nil
}
