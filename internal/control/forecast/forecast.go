// Package forecast predicts demand a fixed time ahead. An LSTM that learns online competes with
// three baselines, and the one with the least recent error speaks.
package forecast

import (
	"math"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/forecast/series"
)

// The models' names.
const (
	LastValue    = "last_value"
	SeasonalDay  = "seasonal_day"
	SeasonalWeek = "seasonal_week"
	LSTM         = "lstm"
)

// Models lists the models, simplest first, which is how ties are settled.
var Models = [...]string{LastValue, SeasonalDay, SeasonalWeek, LSTM}

const (
	// MaxHorizonSteps and maxSeasonSteps, a day and a week of minutes, bound a Forecaster's state.
	MaxHorizonSteps = 24 * 60
	maxSeasonSteps  = 7 * 24 * 60
	// MaxValue keeps every sum finite.
	MaxValue = series.MaxValue

	day  = 24 * time.Hour
	week = 7 * day
	// A rolling mean reaches back about a day, but over no fewer steps than this.
	minMemorySteps = 100
)

// perModel holds a number for each of Models.
type perModel [len(Models)]float64

// Forecast is the demand expected one horizon after the latest observation.
type Forecast struct {
	// Value is never negative or NaN. It is 0 before the first observation.
	Value float64
	// Model gave Value.
	Model string
	// Errors has each model's rolling mean absolute error. It is empty until a forecast has come due.
	Errors map[string]float64
}

// Forecaster follows one series. The same observations always give the same forecasts.
// It is not safe for concurrent use.
type Forecaster struct {
	step time.Duration
	// ahead is the horizon in steps.
	ahead int
	// dayLag and weekLag count the steps from a target back to its like in a known season. 0 is no season.
	dayLag, weekLag int

	// latest is the time of the newest step.
	latest  time.Time
	history ring[float64]
	// issued holds the forecasts of the last horizon, until they come due.
	issued ring[perModel]
	errors [len(Models)]rollingMean
	scale  scale
	net    network
}

// New returns a Forecaster of a series that is sampled every step. The horizon is rounded to whole
// steps, at least one. A step is lengthened to a millisecond, and until the horizon is at most MaxHorizonSteps.
func New(step, horizon time.Duration) *Forecaster {
	step = max(step, time.Millisecond, (horizon-1)/MaxHorizonSteps+1)
	f := &Forecaster{step: step, ahead: max(1, int(horizon.Round(step)/step)), net: newNetwork()}
	f.dayLag, f.weekLag = f.seasonLag(day), f.seasonLag(week)
	// Training needs a whole window, and the season before it, behind a forecast that has come due.
	kept := max(f.dayLag, f.weekLag, minReplaySteps) + f.ahead + window*f.stride()
	f.history = newRing(min(kept, maxHistorySteps), math.NaN())
	f.issued = newRing(f.ahead+1, perModel{math.NaN()})
	return f
}

func (f *Forecaster) seasonLag(season time.Duration) int {
	steps := int(season.Round(f.step) / f.step)
	if season < f.step || steps > maxSeasonSteps {
		return 0
	}
	return (f.ahead + steps - 1) / steps * steps
}

// Observe records the demand at a time, which is rounded to whole steps from the first. Steps may be missed.
// It ignores NaN, infinities, and a step no later than the newest, and holds a value between 0 and MaxValue.
// A time further from the newest than the history reaches, in either direction, empties the history.
func (f *Forecaster) Observe(at time.Time, value float64) {
	if math.IsNaN(value) || math.IsInf(value, 0) || !f.advance(at.Round(0)) {
		return
	}
	value = bounded(value)
	f.history.set(value)
	memory := max(minMemorySteps, float64(day/f.step))
	if due, ok := f.due(); ok {
		for model, forecast := range due {
			f.errors[model].add(math.Abs(forecast-value), memory)
		}
	}
	f.scale.add(value, f.history.back(f.ahead), memory)
	f.train()
	f.issued.set(perModel{value, f.seasonal(f.dayLag), f.seasonal(f.weekLag), bounded(f.predict())})
}

// advance moves on to the step of at, and reports whether that is a new one.
func (f *Forecaster) advance(at time.Time) bool {
	steps := int64(at.Sub(f.latest).Round(f.step) / f.step)
	switch kept := int64(len(f.history.items)); {
	case !f.started() || steps > kept || steps < -kept:
		f.latest, steps = at, kept
	case steps <= 0:
		return false
	default:
		f.latest = f.latest.Add(time.Duration(steps) * f.step)
	}
	f.history.advance(int(steps))
	f.issued.advance(int(steps))
	return true
}

func (f *Forecaster) started() bool { return !math.IsNaN(f.history.back(0)) }

// due returns the forecasts that were made of the newest step, if any were.
func (f *Forecaster) due() (perModel, bool) {
	forecasts := f.issued.back(f.ahead)
	return forecasts, !math.IsNaN(forecasts[0])
}

// seasonal falls back on the last value, so that every model forecasts every point.
func (f *Forecaster) seasonal(lag int) float64 {
	if value := f.history.back(lag - f.ahead); !math.IsNaN(value) {
		return value
	}
	return f.history.back(0)
}

// Forecast returns the forecast of the model whose rolling error is least.
func (f *Forecaster) Forecast() Forecast {
	best := f.best()
	result := Forecast{Model: Models[best], Errors: map[string]float64{}}
	if f.started() {
		result.Value = f.issued.back(0)[best]
	}
	for model, rolling := range f.errors {
		if rolling.Count > 0 {
			result.Errors[Models[model]] = rolling.Mean
		}
	}
	return result
}

func (f *Forecaster) best() (best int) {
	for model, rolling := range f.errors {
		if rolling.Mean < f.errors[best].Mean {
			best = model
		}
	}
	return best
}

func bounded(value float64) float64 { return min(max(value, 0), MaxValue) }
