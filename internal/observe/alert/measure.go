package alert

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/model"
)

// measure is one expression in two forms. Its PromQL keeps a target's labels, so it gives a value for each node however they are scraped.
type measure struct {
	promQL string
	// start returns a meter for a process that began then.
	start func(began time.Time) meter
}

// meter takes samples in order of time. It returns NaN where PromQL gives that, or nothing.
type meter func(now time.Time, families []*dto.MetricFamily) float64

func gauge(name string) measure {
	return measure{name, func(time.Time) meter {
		return func(_ time.Time, families []*dto.MetricFamily) float64 {
			if value, found := named(name).read(families)[whole]; found {
				return value
			}
			return math.NaN()
		}
	}}
}

// increase adds up the series that differ in the labels over.
func increase(s series, span time.Duration, over ...string) measure {
	text := increaseQL(s, span)
	if len(over) > 0 {
		text = fmt.Sprintf("sum without (%s) (%s)", strings.Join(over, ", "), text)
	}
	return windowed(text, s, span, func(growth totals) float64 { return growth[whole] })
}

func increaseQL(s series, span time.Duration) string {
	return fmt.Sprintf("increase(%s[%s])", s.promQL(), model.Duration(span))
}

// quantile interpolates within a bucket, as histogram_quantile does.
func quantile(q float64, buckets series, span time.Duration) measure {
	return windowed(fmt.Sprintf("histogram_quantile(%v, %s)", q, increaseQL(buckets, span)), buckets, span, func(counts totals) float64 {
		if counts[whole] == 0 {
			return math.NaN()
		}
		rank, lower, below := q*counts[whole], 0.0, 0.0
		for _, bound := range slices.Sorted(maps.Keys(counts)) {
			if bound == whole {
				break
			} else if counts[bound] >= rank {
				return lower + (bound-lower)*(rank-below)/(counts[bound]-below)
			}
			lower, below = bound, counts[bound]
		}
		return lower
	})
}

// windowed applies value to the growth of counters since the oldest sample within the span.
func windowed(promQL string, s series, span time.Duration, value func(growth totals) float64) measure {
	type sample struct {
		at time.Time
		totals
	}
	return measure{promQL, func(began time.Time) meter {
		var kept []sample
		if !s.ofHost {
			kept = []sample{{at: began}}
		}
		return func(now time.Time, families []*dto.MetricFamily) float64 {
			latest := s.read(families)
			// However often it is asked, it keeps few.
			if len(kept) == 0 || now.Sub(kept[len(kept)-1].at) >= Interval/2 {
				kept = append(kept, sample{now, latest})
			}
			for now.Sub(kept[0].at) > span {
				kept = kept[1:]
			}
			growth := totals{}
			for bound, count := range latest {
				growth[bound] = count - kept[0].totals[bound]
			}
			return value(growth)
		}
	}}
}

func combine(format string, a, b measure, value func(a, b float64) float64) measure {
	return measure{fmt.Sprintf(format, a.promQL, b.promQL), func(began time.Time) meter {
		readA, readB := a.start(began), b.start(began)
		return func(now time.Time, families []*dto.MetricFamily) float64 {
			return value(readA(now, families), readB(now, families))
		}
	}}
}

func share(part, of measure) measure {
	return combine("%s / %s", part, of, func(a, b float64) float64 { return a / b })
}

func sum(a, b measure) measure {
	return combine("(%s + %s)", a, b, func(a, b float64) float64 { return a + b })
}

// rest is what a share leaves.
func rest(of measure) measure {
	one := measure{"1", func(time.Time) meter { return func(time.Time, []*dto.MetricFamily) float64 { return 1 } }}
	return combine("%s - %s", one, of, func(a, b float64) float64 { return a - b })
}
