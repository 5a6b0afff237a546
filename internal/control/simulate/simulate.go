// Package simulate runs a day of made-up load through the real queue, placement, defragmentation and
// scaling code, over nodes and a clock that are not real.
package simulate

import (
	"cmp"
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/scaling"
)

// Config is the load and the cluster.
type Config struct {
	Seed uint64 `json:"seed"`
	// Sandboxes are created in the day. Peak is how many are to be live at its busiest.
	Sandboxes int `json:"sandboxes"`
	Peak      int `json:"peak"`
	// Nodes is the most that there can be.
	Nodes    int `json:"nodes"`
	Gateways int `json:"gateways"`
	// BootSeconds pass between asking for a node and its first status.
	BootSeconds int `json:"boot_seconds"`
	// StatusSeconds pass between a node's statuses. Each takes a second more to arrive.
	StatusSeconds int `json:"status_seconds"`
	// IdleShare of the sandboxes may be moved in any minute.
	IdleShare float64 `json:"idle_share"`
}

// Default is the load that Sandlot is designed for.
var Default = Config{Seed: 1, Sandboxes: 3_000_000, Peak: 380_000, Nodes: 160, Gateways: 3, BootSeconds: 300, StatusSeconds: 5, IdleShare: 0.3}

// Policy says how the cluster is run. The zero value is Sandlot's way, with an autoscaler.
type Policy struct {
	// Fixed keeps all the nodes all day.
	Fixed    bool `json:"fixed"`
	FirstFit bool `json:"first_fit"`
	FIFO     bool `json:"fifo"`
	Reactive bool `json:"reactive"`
	// NoForecast keeps the reserve for bursts, which Reactive does not.
	NoForecast bool `json:"no_forecast"`
	// NoMoves leaves a draining node's sandboxes to end by themselves.
	NoMoves bool `json:"no_moves"`
	// Target is the load that the pool is sized for. The default is scaling.DefaultTarget.
	Target float64 `json:"target"`
}

// Result is how one policy fared. A wait runs from a client's first request to its sandbox, over every refusal and retry.
type Result struct {
	Policy    Policy `json:"policy"`
	Sandboxes int    `json:"sandboxes"`
	// Unserved sandboxes still waited when the day ended. Their wait so far counts.
	Unserved  int     `json:"unserved"`
	PeakLive  int     `json:"peak_live"`
	PeakNodes int     `json:"peak_nodes"`
	NodeHours float64 `json:"node_hours"`
	// Utilisation is the share of places that held a sandbox, on all nodes paid for, booting and draining ones too.
	Utilisation float64 `json:"utilisation"`

	MeanWaitSeconds float64 `json:"mean_wait_seconds"`
	P50WaitSeconds  float64 `json:"p50_wait_seconds"`
	P99WaitSeconds  float64 `json:"p99_wait_seconds"`
	MaxWaitSeconds  float64 `json:"max_wait_seconds"`
	// Timeouts counts node_full answers to clients, and NodeRefusals those of a node to a gateway.
	Timeouts     int `json:"timeouts"`
	NodeRefusals int `json:"node_refusals"`

	Moves int `json:"moves"`
	// ImageHits is the share of an image's later uses that met it on the node.
	ImageHits float64 `json:"image_hits"`
	// OverloadedHours is the time that nodes spent with more CPU wanted than they have, or with memory where they would kill.
	OverloadedHours float64 `json:"overloaded_node_hours"`
}

// Check refuses what Run would.
func (c Config) Check(policy Policy) error {
	for _, bound := range []struct {
		name               string
		value, least, most float64
	}{
		{"sandboxes", float64(c.Sandboxes), 1, 30_000_000},
		{"the peak", float64(c.Peak), 1, float64(c.Sandboxes)},
		{"nodes", float64(c.Nodes), 1, 10_000},
		{"gateways", float64(c.Gateways), 1, 32},
		{"the seconds of a boot", float64(c.BootSeconds), 0, 3600},
		{"the seconds between statuses", float64(c.StatusSeconds), 1, 60},
		{"the idle share", c.IdleShare, 0, 1},
		{"the target", cmp.Or(policy.Target, scaling.DefaultTarget), 0.05, 1},
	} {
		if !(bound.value >= bound.least && bound.value <= bound.most) {
			return api.Errorf(api.CodeInvalidRequest, "%s must be from %.10g to %.10g, not %.10g", bound.name, bound.least, bound.most, bound.value)
		}
	}
	// Clients retry for ever, so a cluster that is far too small would take hours to simulate.
	if c.Peak > 2*c.Nodes*nodeSandboxes || c.Sandboxes > 40*c.Nodes*nodeSandboxes {
		return api.Errorf(api.CodeInvalidRequest, "%d nodes of %d sandboxes are far too few for %d sandboxes peaking at %d", c.Nodes, nodeSandboxes, c.Sandboxes, c.Peak)
	}
	return nil
}

// Run simulates one day. The same arguments give the same result, and every policy meets the same sandboxes.
func Run(ctx context.Context, config Config, policy Policy) (Result, error) {
	policy.Target = cmp.Or(policy.Target, scaling.DefaultTarget)
	if err := config.Check(policy); err != nil {
		return Result{}, err
	}
	w := newWorld(config, policy)
	for ; w.now < day; w.now += tick {
		if w.now%time.Minute == 0 && ctx.Err() != nil {
			return Result{}, ctx.Err()
		}
		w.step()
	}
	return w.finish(), nil
}
