package metrics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/sandlot-rl/sandlot/api"
)

// scrape returns the text, and the type of each family that a strict parser finds in it.
func scrape(t *testing.T, m *Metrics, usage ...SandboxUsage) (string, map[string]string) {
	t.Helper()
	var text strings.Builder
	if err := m.Write(&text, usage...); err != nil {
		t.Fatal(err)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	types := map[string]string{}
	for name, family := range families {
		types[name] = strings.ToLower(family.GetType().String())
	}
	return text.String(), types
}

func wantLines(t *testing.T, m *Metrics, lines ...string) {
	t.Helper()
	text, _ := scrape(t, m)
	for _, line := range lines {
		if !strings.Contains(text, "\n"+prefix+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

func empty() Snapshot { return Snapshot{} }

func TestKeySeriesStartAtZero(t *testing.T) {
	wantLines(t, New("n1", empty), `node_info{node="n1"} 1`, "leftovers_total 0", "pull_failures_total 0", `queue_length{queue="commands"} 0`,
		`operations_total{blame="none",code="ok",operation="create"} 0`,
		`operations_total{blame="platform",code="node_full",operation="create"} 0`,
		`exec_outcomes_total{blame="platform",outcome="out_of_memory"} 0`)
}

func TestResultsAreCountedByCodeAndBlame(t *testing.T) {
	m := New("n1", empty)
	wrecked := api.Errorf(api.CodeSandboxLost, "wrecked")
	wrecked.Blame = api.BlameWorkload
	for _, err := range []error{nil, fmt.Errorf("exec: %w", wrecked), context.Canceled, errors.New("plain"), &api.Error{Code: "\xff", Blame: "x"}} {
		m.Operation("exec", time.Second, err)
	}
	m.Stage("create", "queue", 2*time.Second)
	m.Outcome(api.OutcomeTimedOut, api.BlamePlatform)
	m.Outcome("\xff", "x")
	m.Leftovers(3)
	m.Replayed()
	m.PullFailed()
	wantLines(t, m, "leftovers_total 3", "idempotent_replays_total 1", "pull_failures_total 1",
		`operations_total{blame="none",code="ok",operation="exec"} 1`,
		`operations_total{blame="workload",code="sandbox_lost",operation="exec"} 1`,
		`operations_total{blame="client",code="cancelled",operation="exec"} 1`,
		`operations_total{blame="platform",code="internal",operation="exec"} 2`,
		`operation_duration_seconds_sum{operation="exec"} 5`,
		`stage_duration_seconds_sum{operation="create",stage="queue"} 2`,
		`exec_outcomes_total{blame="platform",outcome="timed_out"} 1`,
		`exec_outcomes_total{blame="none",outcome="unknown"} 1`)
}

func TestTheFarTailShows(t *testing.T) {
	m := New("n1", empty)
	for i := range 10000 {
		took := time.Millisecond
		if i%500 == 0 {
			took = 3 * time.Second
		}
		m.Operation("create", took, nil)
	}
	wantLines(t, m, `operation_latency_seconds{operation="create",quantile="0.99"} 0.001`,
		`operation_latency_seconds{operation="create",quantile="0.999"} 3`)
}

func TestASandboxIsReportedWhileItExistsWhateverItsJobIsCalled(t *testing.T) {
	m := New("n1", empty)
	text, _ := scrape(t, m, SandboxUsage{ID: "a", Job: "x\"}\n\\\xff", Usage: api.Usage{MemoryBytes: 7}})
	if want := `sandlot_sandbox_memory_bytes{sandbox="a",sandbox_job="x\"}\n\\` + "\uFFFD\"} 7\n"; !strings.Contains(text, want) {
		t.Errorf("no line %s in %s", want, text)
	}
	if text, _ := scrape(t, m); strings.Contains(text, `sandbox="a"`) {
		t.Error("a destroyed sandbox is still reported")
	}
}

func TestTheManualListsEverySeries(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	m := New("n1", func() Snapshot { return Snapshot{Vitals: Vitals{DataDir: t.TempDir()}} })
	m.Stage("create", "queue", 0)
	_, served := scrape(t, m, SandboxUsage{ID: "a"})
	ofNodes, _, _ := strings.Cut(string(manual), "## A gateway")
	dependOnTheHost := []string{"node_pressure_seconds_total", "node_read_bytes_total", "node_written_bytes_total"}
	for _, row := range regexp.MustCompile("(?m)^\\| `(sandlot_(\\w+))` \\| (\\w+) ").FindAllStringSubmatch(ofNodes, -1) {
		name, short, kind := row[1], row[2], row[3]
		optional := slices.Contains(dependOnTheHost, short) || runtime.GOOS != "linux" && strings.HasPrefix(short, "node_")
		if served[name] != kind && (served[name] != "" || !optional) {
			t.Errorf("%s is documented as a %s, and served as %q", name, kind, served[name])
		}
		delete(served, name)
	}
	if served[prefix+"go_goroutines"] == "" {
		t.Error("the Go runtime is not reported")
	}
	for name := range served {
		if !strings.HasPrefix(name, prefix+"go_") && !strings.HasPrefix(name, prefix+"process_") {
			t.Errorf("%s is not documented", name)
		}
	}
}

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		New("n1", empty)
	}
}

func BenchmarkOperation(b *testing.B) {
	m := New("n1", empty)
	for i := 0; b.Loop(); i++ {
		m.Operation("exec", time.Duration(i*7919%10007)*time.Microsecond, nil)
	}
}

func BenchmarkWrite5000Sandboxes(b *testing.B) {
	usage := make([]SandboxUsage, 5000)
	for i := range usage {
		usage[i] = SandboxUsage{ID: fmt.Sprintf("%024d", i), Job: "training"}
	}
	m := New("n1", empty)
	for b.Loop() {
		if err := m.Write(io.Discard, usage...); err != nil {
			b.Fatal(err)
		}
	}
}
