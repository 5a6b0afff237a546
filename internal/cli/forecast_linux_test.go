package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestForecastBacktest(t *testing.T) {
	u := newUser(t)
	ramp := "timestamp,value\n"
	for i := range 100 {
		ramp += fmt.Sprintf("%d,%d\n", 1773403200+600*i, 2*i)
	}
	backtest := func(flags ...string) ending {
		return u.run(strings.NewReader(ramp), append([]string{"forecast", "backtest", "-"}, flags...)...)
	}
	mae := parse[struct{ MAE map[string]float64 }](t, backtest("--horizon", "30m", "--json").stdout).MAE
	if mae["last_value"] != 6 || mae["lstm"] <= 0 || mae["lstm"] >= 6 || mae["chosen"] <= 0 || mae["chosen"] >= 6 {
		t.Errorf("errors on a ramp: %v", mae)
	}
	if got := backtest(); got.status != 0 || !strings.Contains(got.stdout, "97 forecasts 30m0s ahead, in steps of 10m0s") {
		t.Errorf("as text: %+v", got)
	}
	refused := backtest("--horizon", "25m", "--json")
	equal(t, "status", refused.status, 1)
	equal(t, "code", parse[api.Error](t, refused.stderr).Code, api.CodeInvalidRequest)
}
