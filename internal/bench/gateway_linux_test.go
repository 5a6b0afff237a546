package bench

import (
	"io"
	"testing"
)

func TestTheGatewayScenarioRuns(t *testing.T) {
	opts := tinyRun(t)
	opts.Only = []string{gatewayName}
	report, err := Run(t.Context(), opts, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	requireNoFaults(t, report.Results[0])
}
