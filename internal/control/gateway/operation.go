package gateway

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// observe counts a call that makes sandboxes, and logs its failure, which no node may know of. Defer it, with the address of its error.
// The error's text stays out, as a gateway does not know which secrets to take from it.
func (g *Gateway) observe(ctx context.Context, want *demand, began time.Time, err *error) {
	operation := want.metric()
	code, blame := service.Classify(*err)
	g.meters.operations.WithLabelValues(operation, code, blame).Inc()
	g.meters.durations.WithLabelValues(operation).Observe(time.Since(began).Seconds())
	if *err != nil {
		g.log.DebugContext(ctx, operation+" failed", "job", want.sandbox.Job, "project", want.sandbox.Labels[api.ProjectLabel], "code", code, "blame", blame)
	}
}
