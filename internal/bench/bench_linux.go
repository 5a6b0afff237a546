package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/census"
	"github.com/sandlot-rl/sandlot/internal/bench/episodes"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
)

type scenario struct {
	name, title string
	run         func(context.Context, *rig, *Result) error
}

// Memory goes first: the kernel is slow to free what the others use, and that would flatter it.
var scenarios = []scenario{
	{"memory", "what the host pays for each idle sandbox", measureMemory},
	{"start", "create until the first command's result, one at a time", measureStart},
	{"exec", "one command in a live sandbox", measureExec},
	{"rate", "create, exec and destroy, sustained", measureRate},
	{"churn", "slowdown and leftovers over many lifecycles", withTwoVolumes(measureChurn)},
	{"env", "RL environments behind their proxies", measureEnv},
	{"snapshot", "snapshots of files, forks, resets and pauses", measureSnapshots},
	{"criu", "memory snapshot and restore of a 50 MiB Python process", measureCRIU},
	{"egress", "sandboxes with a network", measureEgress},
	{"monitor", "the cost of watching with eBPF", measureMonitoring},
	{"restart", "kill -9 of a node with live sandboxes", measureRestart},
	{"scale", "a job of thousands: its cost, the rate beside it, and its deletion", measureScale},
	{layersName, "what layers and data sets add to a create (only if named)", measureLayers},
	{lazyName, "a cold image beside docker pull, the same once cached, and peers (only if named)", measureLazy},
	{datasetName, "a data set, cold and cached (only if named)", measureDataset},
	{runtimesName, "start and exec under each runtime (only if named)", measureRuntimes},
	{imageChurnName, "ten times as many images as the store holds (only if named)", measureImageChurn},
	{findingsName, "cheats found, and false alarms (only if named)", measureFindings},
	{cheatsName, "scripted cheats and honest agents, graded here and on Docker (only if named)", measureCheats},
	{humanEvalName, "oracle rollouts of HumanEval, also with the node killed (only if named)", measureHumanEval},
	{repairName, "repository repairs on cold images, beside Docker (only if named)", measureRepair},
	{e2bName, "the npm SDK of E2B (only if named)", measureE2B},
	{gatewayName, "what a gateway adds to a call, and the creates that it forwards (only if named)", measureGateway},
	{soakName, "mixed work while the node is killed at random (only if named)", measureSoak},
}

const soakName, findingsName = "soak", "findings"

// onlyIfNamed are too long to run unasked, or need a registry.
var onlyIfNamed = []string{soakName, findingsName, layersName, lazyName, datasetName, runtimesName, imageChurnName, cheatsName, humanEvalName, repairName, e2bName, gatewayName}

// Scenarios returns each scenario's name and title, in the order that they run.
func Scenarios() (names, titles []string) {
	for _, s := range scenarios {
		names, titles = append(names, s.name), append(titles, s.title)
	}
	return names, titles
}

// Options sets the size of a run.
type Options struct {
	// Binary is the sandlot program to measure.
	Binary string
	// Image is a root filesystem tar. Without one the host image is used, which no peer can run.
	Image string
	// Only names the scenarios to run; if empty, all but those that say otherwise.
	Only     []string
	NoPeers  bool
	PoolSize int
	// Concurrency is how many lifecycles run at once: Sandlot gets the first, a peer the best of all.
	Concurrency            []int
	Duration, PeerDuration time.Duration
	Samples, PeerSamples   int
	Idle, Lifecycles       int
	// Live is the size of the scale scenario, and RestartLive of the restart.
	Live, RestartLive   int
	Environments, Forks int
	// Episodes is how many ordinary runs the findings are measured on, from EpisodeSet.
	Episodes     int
	EpisodeSet   string
	SoakDuration time.Duration
	SoakKills    int
	// ChurnImages go through a store that holds a tenth of them.
	ChurnImages, ChurnImageMB int
	// HumanEval is the path of that data set's JSON Lines, plain or gzipped.
	HumanEval string
	// E2BPackage is the directory of the npm package e2b.
	E2BPackage string
	// Tasks, unless it is 0, is the most to take of a set. Each gets Rollouts.
	Tasks, Rollouts int
	// Seed decides the soak's work and the instants of its kills.
	Seed uint64
}

// DefaultOptions returns the sizes that the targets are stated for.
func DefaultOptions() Options {
	return Options{
		Concurrency: []int{8, 4, 16}, Duration: time.Minute, PeerDuration: 10 * time.Second,
		Samples: 1000, PeerSamples: 50, Idle: 1000, Lifecycles: 10000,
		ChurnImages: 1000, ChurnImageMB: 20, Rollouts: 8,

		Live: 5000, RestartLive: 1000, Environments: 1000, Forks: 100, Episodes: 200, EpisodeSet: episodes.HeldOut, SoakDuration: 20 * time.Minute, SoakKills: 20, Seed: 1,
	}
}

func (o Options) check() error {
	names, _ := Scenarios()
	for _, name := range o.Only {
		if !slices.Contains(names, name) {
			return api.Errorf(api.CodeInvalidRequest, "no scenario is named %q; choose from %s", name, strings.Join(names, ", "))
		}
	}
	switch {
	case len(o.Concurrency) == 0 || min(slices.Min(o.Concurrency), o.Samples, o.PeerSamples, o.Idle, o.Live, o.RestartLive, o.Environments, o.Forks) < 1,
		min(o.Duration, o.PeerDuration, o.SoakDuration) <= 0:
		return api.Errorf(api.CodeInvalidRequest, "counts and durations must be above zero")
	case o.wants(findingsName) && (o.Episodes < 1 || o.EpisodeSet != episodes.HeldOut && o.EpisodeSet != episodes.Tuning):
		return api.Errorf(api.CodeInvalidRequest, "the findings need some episodes, from the set %s or %s", episodes.HeldOut, episodes.Tuning)
	case o.wants(imageChurnName) && (o.ChurnImages < leastChurnImages || o.ChurnImageMB < 1 || o.ChurnImageMB > 1000):
		return api.Errorf(api.CodeInvalidRequest, "at least %d images are needed, of 1 to 1000 MB", leastChurnImages)
	case (o.wants(humanEvalName) || o.wants(repairName)) && (o.Tasks < 0 || o.Rollouts < 1 || o.Rollouts > maxRollouts):
		return api.Errorf(api.CodeInvalidRequest, "each task needs 1 to %d rollouts, and the number of tasks cannot be negative", maxRollouts)
	case o.wants(humanEvalName) && o.HumanEval == "":
		return api.Errorf(api.CodeInvalidRequest, "the humaneval scenario needs --humaneval, the path of HumanEval.jsonl.gz")
	case o.wants(e2bName) && o.E2BPackage == "":
		return api.Errorf(api.CodeInvalidRequest, "the e2b scenario needs --e2b-package, such as node_modules/e2b")
	case o.SoakKills < 0:
		return api.Errorf(api.CodeInvalidRequest, "the number of kills cannot be negative")
	case o.Lifecycles < churnParts:
		return api.Errorf(api.CodeInvalidRequest, "at least %d lifecycles are needed", churnParts)
	case o.Image != "":
		if _, err := os.Stat(o.Image); err != nil {
			return api.Errorf(api.CodeInvalidRequest, "%w", err)
		}
	}
	if o.wants(humanEvalName) {
		_, err := readProblems(o.HumanEval)
		return err
	}
	return nil
}

func (o Options) wants(name string) bool {
	return slices.Contains(o.Only, name) || len(o.Only) == 0 && !slices.Contains(onlyIfNamed, name)
}

// Run runs the scenarios and writes each result to text as it comes. It cleans up even if ctx ends.
func Run(ctx context.Context, opts Options, text io.Writer) (_ *Report, err error) {
	if err := errors.Join(opts.check(), prepareOwnNetwork(ctx)); err != nil {
		return nil, err
	}
	r := &rig{Options: opts, image: api.HostImage}
	if opts.Image != "" {
		// To docker and tar, a relative name may mean a URL or another machine.
		if r.Image, err = filepath.Abs(opts.Image); err != nil {
			return nil, err
		}
	}
	if r.dir, err = tempnode.MakeDir("sandlot-bench-"); err != nil {
		return nil, err
	}
	defer tempnode.RemoveDir(r.dir, &err)
	defer func() { err = errors.Join(err, r.stop()) }()

	report := &Report{}
	if report.Setting, err = r.prepare(ctx); err != nil {
		return nil, err
	}
	if _, err := fmt.Fprint(text, report.Setting); err != nil {
		return nil, err
	}
	for _, s := range scenarios {
		if !opts.wants(s.name) {
			continue
		}
		result := Result{Scenario: s.name, Title: s.title}
		began, stolen := time.Now(), census.StolenSeconds("/proc")
		if err := errors.Join(s.run(ctx, r, &result), r.stop()); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		if share := (census.StolenSeconds("/proc") - stolen) / time.Since(began).Seconds() / float64(report.Setting.CPUs); share >= 0.01 {
			result.note("The machine was not quiet: its hypervisor took %.0f%% of the CPU time.", 100*share)
		}
		report.Results = append(report.Results, result)
		if _, err := fmt.Fprint(text, result); err != nil {
			return nil, err
		}
	}
	_, err = fmt.Fprintf(text, "\n%s\n", report.Summary())
	return report, err
}
