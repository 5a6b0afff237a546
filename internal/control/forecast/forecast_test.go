package forecast

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var start = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

// wave is a noisy series with a period of 20 steps, which is no season.
func wave(count int) []float64 {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float64, count)
	for i := range values {
		values[i] = 100 + 50*math.Sin(2*math.Pi*float64(i)/20) + 2*random.NormFloat64()
	}
	return values
}

// feed observes values from the step first on, and returns the forecast after each.
func feed(f *Forecaster, first int, values []float64) (forecasts []Forecast) {
	for i, value := range values {
		f.Observe(start.Add(time.Duration(first+i)*f.step), value)
		forecasts = append(forecasts, f.Forecast())
	}
	return forecasts
}

func marshal(t *testing.T, f *Forecaster) []byte {
	t.Helper()
	data, err := f.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestTheBestModelIsChosen(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	repeating := func(period int) []float64 {
		season := make([]float64, period)
		for i := range season {
			season[i] = 100 * random.Float64()
		}
		return slices.Repeat(season, 504/period)
	}
	for model, values := range map[string][]float64{
		LastValue:    slices.Repeat([]float64{7}, 200),
		SeasonalDay:  repeating(12),
		SeasonalWeek: repeating(7 * 12),
		LSTM:         wave(500),
	} {
		f := New(2*time.Hour, 6*time.Hour)
		forecasts := feed(f, 0, values)
		got, want := forecasts[len(values)-4], values[len(values)-1]
		if got.Model != model || math.Abs(got.Value-want) > 10 || len(got.Errors) != len(Models) {
			t.Errorf("got %+v, want %v from %s", got, want, model)
		}
	}
}

func TestTheUnitDoesNotMatter(t *testing.T) {
	values := wave(200)
	want := feed(New(time.Minute, 5*time.Minute), 0, values)[199]
	for i := range values {
		values[i] *= 1 << 30
	}
	if got := feed(New(time.Minute, 5*time.Minute), 0, values)[199]; got.Model != LSTM || got.Value != want.Value*(1<<30) {
		t.Errorf("got %+v, want 2^30 times %+v", got, want)
	}
}

func TestRepeatsAndJitterChangeNothing(t *testing.T) {
	clean, messy := New(time.Minute, 5*time.Minute), New(time.Minute, 5*time.Minute)
	values := wave(60)
	feed(clean, 0, values)
	for i, value := range values {
		at := start.Add(time.Duration(i) * time.Minute)
		messy.Observe(at, math.NaN())
		messy.Observe(at.Add(time.Duration((i+1)%3-1)*20*time.Second), value)
		messy.Observe(at, 1)
		messy.Observe(at.Add(-time.Hour), 2)
	}
	if !bytes.Equal(marshal(t, clean), marshal(t, messy)) {
		t.Errorf("got %+v, want %+v", messy.Forecast(), clean.Forecast())
	}
}

func TestAWrongClockDoesNotStopIt(t *testing.T) {
	f := New(time.Minute, 5*time.Minute)
	f.Observe(start.AddDate(500, 0, 0), 1)
	if got := feed(f, 0, []float64{5, 6})[1]; got.Value != 6 {
		t.Errorf("got %+v", got)
	}
}

func TestForecastsStayInRange(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	values := []float64{0, 0, 0, 1, -5, 5e-324, 1e6, math.MaxFloat64, math.Inf(1), math.NaN()}
	for _, f := range []*Forecaster{New(time.Minute, 3*time.Minute), New(0, 0), New(-1, time.Hour), New(30*day, time.Minute)} {
		at := time.Time{}
		for range 400 {
			got := f.Forecast()
			for _, number := range []float64{got.Value, got.Errors[LSTM]} {
				if !(number >= 0 && number <= MaxValue) {
					t.Fatalf("with a step of %v: %+v", f.step, got)
				}
			}
			at = at.Add(time.Duration(random.IntN(5)-1) * f.step)
			f.Observe(at, values[random.IntN(len(values))])
		}
	}
}

func TestASuccessorGoesOnExactly(t *testing.T) {
	values := wave(300)
	for _, handover := range []int{0, 200} {
		leader, successor := New(time.Hour, 3*time.Hour), new(Forecaster)
		feed(leader, 0, values[:handover])
		if err := successor.UnmarshalBinary(marshal(t, leader)); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(feed(successor, handover, values[handover:]), feed(leader, handover, values[handover:])) {
			t.Errorf("the forecasts differ after a handover at step %d", handover)
		}
	}
}

func TestTheStateIsSmall(t *testing.T) {
	for _, step := range []time.Duration{time.Millisecond, 10 * time.Second, time.Minute, time.Hour} {
		for _, horizon := range []time.Duration{30 * time.Minute, day, 100 * day} {
			if size := len(marshal(t, New(step, horizon))); size >= 200<<10 {
				t.Errorf("%v ahead in steps of %v takes %d bytes", horizon, step, size)
			}
		}
	}
}

func TestABadStateIsRefused(t *testing.T) {
	f := New(time.Minute, 30*time.Minute)
	feed(f, 0, wave(10))
	good := marshal(t, f)
	flipped := slices.Clone(good)
	flipped[500] ^= 1
	for _, c := range []struct {
		data []byte
		want string
	}{
		{nil, "damaged"},
		{good[:len(good)/2], "damaged"},
		{flipped, "damaged"},
		{append([]byte{2}, good[1:]...), "version 2"},
		{marshal(t, New(time.Minute, time.Hour)), "60 steps of 1m0s ahead, not 30"},
	} {
		if err := f.UnmarshalBinary(c.data); err == nil || !strings.Contains(err.Error(), c.want) || !bytes.Equal(marshal(t, f), good) {
			t.Errorf("got %v, want %q and no change", err, c.want)
		}
	}
}

func BenchmarkObserve(b *testing.B) {
	f, values := New(time.Minute, 30*time.Minute), wave(1000)
	for i := 0; b.Loop(); i++ {
		f.Observe(start.Add(time.Duration(i)*time.Minute), values[i%len(values)])
	}
}
