package bench

import (
	"io"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// It also shows that Docker pulls and runs what a push has written.
func TestTheScenariosOfLazyLoadingRun(t *testing.T) {
	testenv.Program(t, "docker-registry")
	testenv.Program(t, "dockerd")
	defer func(argv []string, work string, workspace, dataset int) {
		firstCommand, cachedWork, workspaceFiles, datasetFiles = argv, work, workspace, dataset
	}(firstCommand, cachedWork, workspaceFiles, datasetFiles)
	firstCommand, cachedWork, workspaceFiles, datasetFiles = []string{"/bin/true"}, "true", 10, 5
	values := map[string]float64{}
	for _, name := range []string{lazyName, datasetName} {
		opts := tinyRun(t)
		if opts.Only = []string{name}; name == lazyName { // the other needs the host's Python
			opts.Image = tinyRoot(t)
		}
		report, err := Run(t.Context(), opts, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range report.Results[0].Figures {
			values[f.Name] = f.Value
		}
	}
	for _, name := range []string{"of what Docker fetched", "copies served to four nodes that start it at once", "once cached: create", "reading eight at once"} {
		if !(values[name] > 0) {
			t.Errorf("%s is %v", name, values[name])
		}
	}
}
