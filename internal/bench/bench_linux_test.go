package bench

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// tinyRun returns the smallest options, and fails the test if its run leaves a file.
func tinyRun(t *testing.T) Options {
	testenv.Root(t)
	opts := Options{
		Binary: testenv.Binary(t, "sandlot"), PoolSize: 2, Concurrency: []int{2}, Duration: 200 * time.Millisecond,
		PeerDuration: time.Millisecond, Samples: 3, PeerSamples: 1, Idle: 4, Lifecycles: 20,
		Live: 6, RestartLive: 3, Environments: 3, Forks: 2, SoakDuration: 12 * time.Second, SoakKills: 4, Seed: 1,
	}
	t.Setenv("SANDLOT_RUN_DIR", t.TempDir())
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	t.Cleanup(func() {
		if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
			t.Errorf("left behind: %v, %v", left, err)
		}
	})
	return opts
}

// tinyRoot packs the few programs that the scenarios run, with their libraries.
func tinyRoot(t *testing.T) string {
	files := []string{"/bin/sh", "/bin/true", "/bin/sleep"}
	libraries, _ := exec.Command(testenv.Program(t, "ldd"), files...).Output() // it fails for a static program
	files = append(files, regexp.MustCompile(`/[^\s:]+`).FindAllString(string(libraries), -1)...)
	slices.Sort(files)
	path := filepath.Join(t.TempDir(), "root.tar")
	args := append([]string{"--create", "--dereference", "--hard-dereference", "--file", path}, slices.Compact(files)...)
	if out, err := exec.Command(testenv.Program(t, "tar"), args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return path
}

func TestEveryScenarioButTheLongOnesRuns(t *testing.T) {
	t.Setenv("SANDLOT_CRIU", testenv.CRIU(t))
	var text strings.Builder
	report, err := Run(t.Context(), tinyRun(t), &text)
	if err != nil {
		t.Fatal(err)
	}
	if len(report.Results) != len(scenarios)-len(onlyIfNamed) || !strings.Contains(text.String(), report.Setting.Kernel) {
		t.Errorf("the report is incomplete:\n%s", &text)
	}
	for _, result := range report.Results {
		if !slices.ContainsFunc(result.Figures, func(f Figure) bool { return f.Target != "" }) {
			t.Errorf("%s has no target", result.Scenario)
		}
		requireNoFaults(t, result)
	}
}

// requireNoFaults checks the figures that count faults, which no slow machine excuses.
func requireNoFaults(t *testing.T, result Result) {
	t.Helper()
	for _, f := range result.Figures {
		// The host's mounts, like its speed, also depend on what else it runs.
		if f.Target == "<= 0" && f.Verdict != Met && f.Name != "host mounts left" {
			t.Fatalf("%s: %+v\n%s", result.Scenario, f, result)
		}
	}
}

func TestShortSoak(t *testing.T) {
	opts := tinyRun(t)
	opts.Only = []string{soakName}
	report, err := Run(t.Context(), opts, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	result := report.Results[0]
	requireNoFaults(t, result)
	values := map[string]float64{}
	for _, f := range result.Figures {
		values[f.Name] = f.Value
	}
	if values["node kills"] != float64(opts.SoakKills) || values["sandboxes audited"] == 0 || values["commands audited"] == 0 {
		t.Errorf("the soak proved nothing:\n%s", result)
	}
}

func TestE2BScenario(t *testing.T) {
	sdks := testenv.E2BSDKs(t)
	t.Setenv("PATH", filepath.Join(sdks, "bin")+":"+os.Getenv("PATH"))
	opts := tinyRun(t)
	opts.Only, opts.E2BPackage = []string{e2bName}, filepath.Join(sdks, "node_modules", "e2b-new")
	report, err := Run(t.Context(), opts, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	requireNoFaults(t, report.Results[0])
	if start := report.Results[0].Figures[0]; start.Value <= 0 {
		t.Errorf("nothing was timed: %+v", start)
	}
}

func TestPeers(t *testing.T) {
	for _, program := range []string{"docker", "dockerd", "runc"} {
		testenv.Program(t, program)
	}
	image := tinyRoot(t)
	opts := tinyRun(t)
	opts.Image, opts.Only = image, []string{"start", "exec", "rate", "snapshot"}
	report, err := Run(t.Context(), opts, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	var compared []string
	for _, result := range report.Results {
		for _, f := range result.Figures {
			if f.Target != "" && f.Ratio > 0 {
				compared = append(compared, result.Scenario+" "+f.Peer)
			}
		}
	}
	if want := []string{"start Docker", "exec Docker", "rate Docker", "rate runc", "snapshot Docker", "snapshot destroy and create"}; !slices.Equal(compared, want) {
		t.Errorf("compared %q, want %q", compared, want)
	}
}

type writerFunc func()

func (w writerFunc) Write(p []byte) (int, error) {
	w()
	return len(p), nil
}

func TestInterruptCleansUp(t *testing.T) {
	opts := tinyRun(t)
	opts.Only, opts.Duration = []string{"rate"}, time.Minute
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// The heading is written just before the scenario starts.
	_, err := Run(ctx, opts, writerFunc(func() { time.AfterFunc(time.Second, cancel) }))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestBadOptions(t *testing.T) {
	for name, change := range map[string]func(*Options){
		"scenario":    func(o *Options) { o.Only = []string{"speed"} },
		"samples":     func(o *Options) { o.Samples = 0 },
		"concurrency": func(o *Options) { o.Concurrency = []int{4, -1} },
		"live":        func(o *Options) { o.Live = 0 },
		"kills":       func(o *Options) { o.SoakKills = -1 },
		"lifecycles":  func(o *Options) { o.Lifecycles = 9 },
		"image":       func(o *Options) { o.Image = filepath.Join(t.TempDir(), "missing.tar") },
	} {
		opts := DefaultOptions()
		change(&opts)
		if _, err := Run(t.Context(), opts, io.Discard); api.CodeOf(err) != api.CodeInvalidRequest {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
