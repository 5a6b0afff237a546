package forecast

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/forecast/series"
)

// A step of six hours brings both seasons into a short series.
const longStep = 6 * time.Hour

// seriesOf leaves a gap for each NaN.
func seriesOf(values []float64) *series.Series {
	s := &series.Series{Step: longStep}
	for i, value := range values {
		if !math.IsNaN(value) {
			s.Points = append(s.Points, series.Point{At: start.Add(time.Duration(i) * longStep), Value: value})
		}
	}
	return s
}

func TestChangingTheFutureChangesNoEarlierForecast(t *testing.T) {
	values := wave(120)
	want := feed(New(longStep, 5*longStep), 0, values)
	for _, now := range []int{1, 30, 100} {
		changed := slices.Clone(values)
		for i := now; i < len(changed); i++ {
			changed[i] = 1e6 - 100*changed[i]
		}
		got := feed(New(longStep, 5*longStep), 0, changed)
		if !reflect.DeepEqual(got[:now], want[:now]) || reflect.DeepEqual(got[now], want[now]) {
			t.Errorf("a change from step %d on must show there, and no earlier", now)
		}
	}
}

// Each forecast here comes from a Forecaster that has never been given a later value.
func TestTheBacktestScoresWhatWasKnownAtTheTime(t *testing.T) {
	const ahead = 5
	values := wave(150)
	values[40], values[41], values[90] = math.NaN(), math.NaN(), math.NaN()
	want := &Report{MAE: map[string]float64{}, Picks: map[string]int{LastValue: 0, SeasonalDay: 0, SeasonalWeek: 0, LSTM: 0}}
	f := New(longStep, ahead*longStep)
	for now, target := range values[ahead:] {
		forecast := feed(f, now, values[now:now+1])[0]
		if math.IsNaN(values[now] + target) {
			continue
		}
		seasonal := func(lag int) float64 {
			if like := now + ahead - lag; like >= 0 && !math.IsNaN(values[like]) {
				return values[like]
			}
			return values[now]
		}
		for model, value := range map[string]float64{
			LastValue: values[now], SeasonalDay: seasonal(2 * 4), SeasonalWeek: seasonal(7 * 4), LSTM: bounded(f.predict()), Chosen: forecast.Value,
		} {
			want.MAE[model] += math.Abs(value - target)
		}
		want.Picks[forecast.Model]++
		want.Scored++
	}
	for model := range want.MAE {
		want.MAE[model] /= float64(want.Scored)
	}
	if got, err := Backtest(t.Context(), seriesOf(values), ahead*longStep); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestBacktestRefusals(t *testing.T) {
	for horizon, want := range map[time.Duration]string{
		0:              "shorter than the series' step; use --horizon 6h0m0s",
		7 * time.Hour:  "use --horizon 6h0m0s or 12h0m0s",
		1000 * day:     "over 1440 steps",
		12 * time.Hour: "too few rows: 9 of the 11",
	} {
		if _, err := Backtest(t.Context(), seriesOf(wave(11)), horizon); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %s", horizon, err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Backtest(ctx, seriesOf(wave(11)), longStep); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after a cancel", err)
	}
}
