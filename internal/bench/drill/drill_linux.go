// Package drill breaks each part of a cluster in turn, under load, and holds the cluster to its promises.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempcluster"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

// Options configures a drill.
type Options struct {
	// Rate is the sandboxes that begin each second, whatever becomes of earlier ones.
	Rate float64
	// Hold is the least time that each fault lasts.
	Hold time.Duration
	// Limit is how long a create may take during a fault, its client's retries included. Zero is no verdict on time.
	Limit time.Duration
}

// DefaultOptions returns those of `sandlot drill`.
func DefaultOptions() Options {
	return Options{Rate: 10, Hold: 8 * time.Second, Limit: 5 * time.Second}
}

// Report is what a drill has found.
type Report struct {
	Faults []Outcome `json:"faults"`
	// Sandboxes and Commands count those that were acknowledged.
	Sandboxes int `json:"sandboxes"`
	Commands  int `json:"commands"`
	// Interrupted counts the commands that ended in an error of the platform's, as they may when their node is gone.
	Interrupted int `json:"interrupted"`
	RunTwice    int `json:"run_twice"`
	// Left has what the nodes still held after healing, by kind.
	Left map[string]int `json:"left"`
	// Failures has a line for each broken promise.
	Failures []string `json:"failures"`
}

// Outcome is what became of the creates that began during a fault. It is healed only once they have all ended.
type Outcome struct {
	Fault   string `json:"fault"`
	Creates int    `json:"creates"`
	Failed  int    `json:"failed"`
	// FirstMS is from the fault until one of them had succeeded.
	FirstMS   int64 `json:"first_ms"`
	MedianMS  int64 `json:"median_ms"`
	SlowestMS int64 `json:"slowest_ms"`
}

func (r *Report) fail(format string, args ...any) {
	r.Failures = append(r.Failures, fmt.Sprintf(format, args...))
}

type drill struct {
	Options
	cluster *tempcluster.Cluster
	load    *load
	report  Report
	// killedLeader is the run that held the Lease when it was killed.
	killedLeader string
}

// Run drills a cluster that has no sandboxes, and narrates as it goes. An error means that the drill itself could not go on.
func Run(ctx context.Context, cluster *tempcluster.Cluster, opts Options, narration io.Writer) (_ *Report, err error) {
	d := &drill{Options: opts, cluster: cluster, report: Report{Failures: []string{}}}
	if list, err := cluster.Gateways[0].List(ctx, api.ListRequest{}); err != nil || len(list.Sandboxes) > 0 {
		return nil, cmp.Or(err, errors.New("the cluster already has sandboxes"))
	}
	for _, gateway := range cluster.Gateways {
		if err := errors.Join(gateway.Stop(), d.startGateway(ctx, gateway)); err != nil {
			return nil, err
		}
	}
	if err := cluster.AwaitWhole(ctx); err != nil {
		return nil, err
	}
	if d.load, err = newLoad(ctx, cluster); err != nil {
		return nil, fmt.Errorf("prepare the load: %w", err)
	}
	baseline, err := d.baseline(ctx)
	if err != nil {
		return nil, fmt.Errorf("take a census: %w", err)
	}
	if err := d.underLoad(ctx, narration); err != nil {
		return nil, err
	}
	if _, err := cluster.AwaitLeader(ctx, d.killedLeader); err != nil {
		d.report.fail("%v", err)
	}
	if err := d.load.audit(ctx, &d.report); err != nil {
		return nil, err
	}
	if err := d.countLeft(ctx, baseline); err != nil {
		return nil, fmt.Errorf("take a census: %w", err)
	}
	return &d.report, nil
}

// startGateway has it find a node down as soon as by default, and give a node's sandboxes up before the fault ends,
// so that the node comes back from the dead.
func (d *drill) startGateway(ctx context.Context, gateway *tempcluster.Pod) error {
	return gateway.Start(ctx, "--down-after=2s", fmt.Sprint("--lost-after=", d.Hold/2))
}

func (d *drill) underLoad(ctx context.Context, narration io.Writer) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	finish := d.load.start(ctx, d.Rate)
	defer finish()
	for _, f := range d.faults() {
		outcome, err := d.suffer(ctx, f)
		if err != nil {
			abort()
			return fmt.Errorf("%s: %w", f.name, err)
		}
		d.report.Faults = append(d.report.Faults, outcome)
		fmt.Fprintf(narration, "%-20s %d of %d creates succeeded: the first after %d ms, the median in %d ms, the slowest in %d ms\n",
			f.name, outcome.Creates-outcome.Failed, outcome.Creates, outcome.FirstMS, outcome.MedianMS, outcome.SlowestMS)
	}
	return nil
}

func (d *drill) suffer(ctx context.Context, f fault) (Outcome, error) {
	if err := duration.Sleep(ctx, d.Hold/4); err != nil {
		return Outcome{}, err
	}
	heal, err := f.cause(ctx)
	if err != nil {
		return Outcome{}, err
	}
	struck, creates := time.Now(), d.load.watch()
	if err := duration.Sleep(ctx, d.Hold); err != nil {
		return Outcome{}, err
	}
	outcome := d.report.judge(f.name, struck, creates(), d.Limit)
	if err := heal(ctx); err != nil {
		return outcome, err
	}
	return outcome, d.cluster.AwaitWhole(ctx)
}
