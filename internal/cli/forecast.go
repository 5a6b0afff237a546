package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/forecast"
	"github.com/sandlot-rl/sandlot/internal/control/forecast/series"
)

func (a *app) forecastCommand() *cobra.Command {
	const example = "  sandlot forecast backtest demand.csv --horizon 30m"
	var options series.Options
	horizon, step := seconds(30*60), seconds(0)
	backtest := &cobra.Command{
		Use:   "backtest [flags] CSV",
		Short: "Measure how well each model would have forecast a series",
		Long: `Measure how well each model would have forecast a series. CSV, or stdin for -, has
a column of times and a column of values.

Each forecast is made from earlier rows alone. The result is each model's mean absolute
error, and that of "chosen": the model that had done best at the time of each forecast.`,
		Example: example,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Step = step.duration().Round(time.Microsecond)
			return a.backtest(cmd.Context(), args[0], options, horizon.duration().Round(time.Microsecond))
		},
	}
	flags := backtest.Flags()
	flags.Var(&horizon, "horizon", "forecast this far ahead, a multiple of the series' step")
	flags.Var(&step, "step", "gather the rows into steps this long (default the usual time between rows)")
	flags.StringVar(&options.TimeColumn, "time-column", "", "take times from `COLUMN`, a name or a position from 1")
	flags.StringVar(&options.ValueColumn, "value-column", "", "take values from `COLUMN`, a name or a position from 1")
	flags.StringVar(&options.DateOrder, "date-order", "", "`ORDER` of dates such as 01/02/2026: dmy, mdy or ymd")
	flags.StringVar(&options.Decimal, "decimal", "", "the decimal `MARK`: point or comma")
	flags.StringVar(&options.Duplicates, "duplicates", "", "merge the values of one step by `RULE`: mean, sum or last")
	return group(&cobra.Command{Use: "forecast", Short: "Check the forecasts of demand", Example: example}, backtest)
}

func (a *app) backtest(ctx context.Context, path string, options series.Options, horizon time.Duration) error {
	input, err := openInput(ctx, path)
	if err != nil {
		return err
	}
	defer input.Close()
	s, err := series.Read(input, options)
	if err != nil {
		return api.Errorf(api.CodeInvalidRequest, "%w", err)
	}
	report, err := forecast.Backtest(ctx, s, horizon)
	if err != nil {
		return api.Errorf(api.CodeInvalidRequest, "%w", err)
	}
	result := struct {
		*forecast.Report
		Points         int       `json:"points"`
		From           time.Time `json:"from"`
		To             time.Time `json:"to"`
		StepSeconds    float64   `json:"step_seconds"`
		HorizonSeconds float64   `json:"horizon_seconds"`
		Notes          []string  `json:"notes,omitempty"`
	}{report, len(s.Points), s.Points[0].At, s.Points[len(s.Points)-1].At, s.Step.Seconds(), horizon.Seconds(), s.Notes}

	mae := func(model string) string { return strconv.FormatFloat(report.MAE[model], 'g', 6, 64) }
	rows := [][]string{{"MODEL", "MEAN ABSOLUTE ERROR", "PICKED"}}
	for _, model := range forecast.Models {
		rows = append(rows, []string{model, mae(model), fmt.Sprintf("%.1f%%", 100*float64(report.Picks[model])/float64(report.Scored))})
	}
	rows = append(rows, []string{forecast.Chosen, mae(forecast.Chosen), "-"}, nil, []string{fmt.Sprintf("%d forecasts %v ahead, in steps of %v from %s to %s",
		report.Scored, horizon, s.Step, result.From.Format(time.DateTime), result.To.Format(time.DateTime))})
	for _, note := range s.Notes {
		rows = append(rows, []string{note})
	}
	return a.report(result, rows...)
}
