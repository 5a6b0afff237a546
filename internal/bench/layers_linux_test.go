package bench

import (
	"io"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestTheScenariosOfLayersAndImageChurnRun(t *testing.T) {
	testenv.Program(t, "docker-registry")
	defer func(files int) { workspaceFiles = files }(workspaceFiles)
	workspaceFiles = 10
	opts := tinyRun(t)
	opts.Only, opts.ChurnImages, opts.ChurnImageMB = []string{layersName, imageChurnName}, leastChurnImages, 1
	report, err := Run(t.Context(), opts, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, result := range report.Results {
		requireNoFaults(t, result)
		for _, f := range result.Figures {
			values[f.Name] = f.Value
		}
	}
	if held := values["images in the store at the end"]; held < 1 || held > leastChurnImages/2 || values["with the workspace, p50"] == 0 || values["the store's disk at its fullest"] < 1 {
		t.Errorf("the run proved nothing:\n%s", report.Results)
	}
}
