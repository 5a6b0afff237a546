package alert

import (
	"fmt"
	"math"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
)

// series selects some of a metric's.
type series struct {
	name     string
	matchers []matcher
	// ofHost marks a counter that did not start at zero with this process.
	ofHost bool
}

type matcher struct {
	label   string
	oneOf   []string
	negated bool
}

func named(name string) series { return series{name: name} }

func (s series) where(label string, oneOf ...string) series {
	s.matchers = append(slices.Clip(s.matchers), matcher{label: label, oneOf: oneOf})
	return s
}

func (s series) except(label string, oneOf ...string) series {
	s.matchers = append(slices.Clip(s.matchers), matcher{label: label, oneOf: oneOf, negated: true})
	return s
}

func (s series) promQL() string {
	if len(s.matchers) == 0 {
		return s.name
	}
	var terms []string
	for _, m := range s.matchers {
		operator := "="
		if m.negated {
			operator = "!~"
		} else if len(m.oneOf) > 1 {
			operator = "=~"
		}
		terms = append(terms, fmt.Sprintf("%s%s%q", m.label, operator, strings.Join(m.oneOf, "|")))
	}
	return s.name + "{" + strings.Join(terms, ",") + "}"
}

// totals has a histogram's counts by their upper bounds. Any other value is under whole.
type totals map[float64]float64

var whole = math.Inf(1)

// read adds up what s selects.
func (s series) read(families []*dto.MetricFamily) totals {
	sums := totals{}
	for _, family := range families {
		if family.GetName() != strings.TrimSuffix(s.name, "_bucket") {
			continue
		}
		for _, metric := range family.GetMetric() {
			if !s.selects(metric) {
				continue
			}
			histogram := metric.GetHistogram()
			sums[whole] += metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + float64(histogram.GetSampleCount())
			for _, bucket := range histogram.GetBucket() {
				if bound := bucket.GetUpperBound(); bound != whole {
					sums[bound] += float64(bucket.GetCumulativeCount())
				}
			}
		}
	}
	return sums
}

func (s series) selects(metric *dto.Metric) bool {
	for _, m := range s.matchers {
		if m.negated == slices.ContainsFunc(metric.GetLabel(), func(label *dto.LabelPair) bool {
			return label.GetName() == m.label && slices.Contains(m.oneOf, label.GetValue())
		}) {
			return false
		}
	}
	return true
}
