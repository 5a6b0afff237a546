package node

import (
	"context"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/alert"
)

// alarms is the state of the node's alerts.
type alarms struct {
	mu        sync.Mutex
	evaluator *alert.Evaluator
	firing    map[string]bool
}

func (n *Node) startAlerts() {
	n.alarms.evaluator, n.alarms.firing = alert.NewEvaluator(n.data.nodeID, alert.NodeRules, time.Now()), map[string]bool{}
	n.busy.Go(n.watchAlerts)
}

// Alerts evaluates the rules now.
func (n *Node) Alerts(context.Context) (*api.AlertList, error) {
	n.alarms.mu.Lock()
	defer n.alarms.mu.Unlock()
	families, err := n.metrics.Vitals(n.vitals())
	if err != nil {
		return nil, err
	}
	alerts := n.alarms.evaluator.Evaluate(time.Now(), families)
	for _, a := range alerts {
		was, is := n.alarms.firing[a.Name], a.State == api.AlertFiring
		if n.alarms.firing[a.Name] = is; is && !was {
			n.log.Warn("an alert is firing", "alert", a.Name, "value", a.Value)
		} else if was && !is {
			n.log.Info("an alert has ended", "alert", a.Name)
		}
	}
	return &api.AlertList{Alerts: alerts}, nil
}

func (n *Node) watchAlerts() {
	ticker := time.NewTicker(alert.Interval)
	defer ticker.Stop()
	for checked := time.Now(); ; {
		select {
		case <-n.closing.Done():
			return
		case <-ticker.C:
		}
		// A failure is checked again, or its alert would last until somebody else did that.
		if n.unhealthy.Load() || n.cfg.HealthInterval > 0 && time.Since(checked) >= n.cfg.HealthInterval {
			checked = time.Now()
			n.busy.Go(func() { _, _ = n.Health(n.closing) }) // which records the result
		}
		if _, err := n.Alerts(n.closing); err != nil {
			n.log.Error("could not evaluate the alerts", "error", err)
		}
	}
}
