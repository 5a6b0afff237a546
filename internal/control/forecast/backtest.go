package forecast

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/forecast/series"
)

// Chosen names, in a Report, whichever model Forecast would have picked at each point.
const Chosen = "chosen"

// minScored is the fewest forecasts whose mean error is worth printing.
const minScored = 10

// Report compares the models on one series.
type Report struct {
	// MAE is the mean absolute error of each of Models, and of Chosen, over the same Scored points.
	MAE    map[string]float64 `json:"mae"`
	Scored int                `json:"scored"`
	// Picks counts the points at which each model was the chosen one.
	Picks map[string]int `json:"picks"`
}

// Backtest feeds a series to a new Forecaster, and scores every forecast whose target is in the series.
func Backtest(ctx context.Context, s *series.Series, horizon time.Duration) (*Report, error) {
	switch below := horizon.Truncate(s.Step); {
	case horizon < s.Step:
		return nil, fmt.Errorf("the horizon of %v is shorter than the series' step; use --horizon %v or a multiple", horizon, s.Step)
	case horizon/s.Step > MaxHorizonSteps:
		return nil, fmt.Errorf("the horizon of %v is over %d steps of %v; shorten it, or give a longer --step", horizon, MaxHorizonSteps, s.Step)
	case below != horizon:
		return nil, fmt.Errorf("the horizon of %v is no multiple of the series' step of %v; use --horizon %v or %v", horizon, s.Step, below, below+s.Step)
	}
	report := &Report{MAE: map[string]float64{}, Picks: map[string]int{}}
	for _, model := range Models {
		report.Picks[model] = 0
	}
	f := New(s.Step, horizon)
	picks := map[int64]int{} // by the time of the target
	for _, point := range s.Points {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		f.Observe(point.At, point.Value)
		if due, ok := f.due(); ok {
			pick := picks[point.At.UnixNano()]
			for model, forecast := range due {
				report.MAE[Models[model]] += math.Abs(forecast - point.Value)
			}
			report.MAE[Chosen] += math.Abs(due[pick] - point.Value)
			report.Picks[Models[pick]]++
			report.Scored++
		}
		delete(picks, point.At.UnixNano())
		picks[point.At.Add(horizon).UnixNano()] = f.best()
	}
	if report.Scored < minScored {
		return nil, fmt.Errorf("too few rows: %d of the %d have another row %v before them, and a backtest needs %d that do",
			report.Scored, len(s.Points), horizon, minScored)
	}
	for model := range report.MAE {
		report.MAE[model] /= float64(report.Scored)
	}
	return report, nil
}
