package bench

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestPercentile(t *testing.T) {
	var descending latencies
	for ms := 200; ms > 0; ms-- {
		descending = append(descending, time.Duration(ms)*time.Millisecond)
	}
	for _, c := range []struct {
		samples       latencies
		percent, want float64
	}{
		{descending, 50, 100}, {descending, 99, 198}, {descending, 100, 200}, {descending, 0, 1},
		{descending[:3], 50, 199}, {descending[:3], 99, 200}, {latencies{1500 * time.Microsecond}, 50, 1.5}, {nil, 50, 0},
	} {
		if got := c.samples.percentile(c.percent); got != c.want {
			t.Errorf("p%g of %d samples is %g, want %g", c.percent, len(c.samples), got, c.want)
		}
	}
}

func TestRatesShowASlowdown(t *testing.T) {
	l := load{elapsed: 16 * time.Second, failures: 5}
	for _, second := range []time.Duration{1, 2, 3, 4, 6, 8, 12, 16} {
		l.ends = append(l.ends, second*time.Second)
	}
	if first, last := l.edgeRates(2); first != 1 || last != 0.25 || l.rate() != 0.5 {
		t.Errorf("first %g, last %g, overall %g; want 1, 0.25, 0.5", first, last, l.rate())
	}
}

func TestLoadCountsFailuresApart(t *testing.T) {
	var calls atomic.Int64
	broken := errors.New("broken")
	l, err := runLoad(t.Context(), 7, func(context.Context) error {
		if calls.Add(1)%4 == 0 {
			return broken
		}
		return nil
	}, times(100))
	if err != nil || len(l.ends) != 75 || l.failures != 25 || !errors.Is(l.firstError, broken) {
		t.Errorf("%d successes, %d failures, first %v, error %v", len(l.ends), l.failures, l.firstError, err)
	}
	if f := l.failureFigure(); f.Verdict != Missed {
		t.Errorf("failures were judged as %+v", f)
	}
}

func TestInterruptLetsAnOperationFinish(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l, err := runLoad(ctx, 1, func(ctx context.Context) error {
		cancel()
		return ctx.Err()
	}, lasting(time.Hour))
	if !errors.Is(err, context.Canceled) || len(l.ends) != 1 {
		t.Errorf("%d successes, error %v", len(l.ends), err)
	}
}

func TestSampleDropsTheWarmUp(t *testing.T) {
	var calls time.Duration
	got, err := sample(t.Context(), 2, func(context.Context) (time.Duration, error) {
		calls++
		return calls, nil
	})
	if err != nil || len(got) != 2 || got[0] != 2 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestVerdicts(t *testing.T) {
	rate, latency := figure("rate", 100, perSecond), figure("latency", 5, milliseconds)
	for _, c := range []struct {
		got  Figure
		want string
	}{
		{rate.beside("Docker", 5).timesAsFast(20, "Docker"), "rate 100/s Docker 5/s 20x target 20x Docker met"},
		{rate.beside("runc", 41).timesAsFast(2.5, "runc"), "rate 100/s runc 41/s 2.44x target 2.5x runc missed"},
		{rate.beside("runc", 0).timesAsFast(2.5, "runc"), "rate 100/s target 2.5x runc unjudged"},
		{latency.beside("Docker", 300).timesAsFast(50, "Docker"), "latency 5 ms Docker 300 ms 60x target 50x Docker met"},
		{latency.beside("Docker", 200).timesAsFast(50, "Docker"), "latency 5 ms Docker 200 ms 40x target 50x Docker missed"},
		{figure("memory", 3.01, "MiB").atMost(3), "memory 3.01 MiB target <= 3 MiB missed"},
		{figure("kept", 89.5, "%").atLeast(90), "kept 89.5% target >= 90% missed"},
		{figure("kept", 90, "%").atLeast(90), "kept 90% target >= 90% met"},
	} {
		text := Result{Scenario: "s", Title: "t", Figures: []Figure{c.got}}.String()
		if got := strings.Join(strings.Fields(text), " "); got != "s: t "+c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestMedianInterval(t *testing.T) {
	// From the binomial distribution: the ranks that leave at most 2.5% on each side.
	for samples, rank := range map[int]int{1: 0, 5: 0, 6: 1, 10: 2, 50: 18, 100: 40} {
		if low, high, ok := medianInterval(samples); ok != (rank > 0) || ok && (low != rank-1 || high != samples-rank) {
			t.Errorf("%d samples: got %d, %d, %v; want the rank %d from each end", samples, low, high, ok, rank)
		}
	}
}
