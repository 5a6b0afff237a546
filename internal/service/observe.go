package service

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// Observation tells an operator how the platform itself fares.
type Observation interface {
	// Alerts lists every rule for each node, those that are ok included.
	Alerts(ctx context.Context) (*api.AlertList, error)
	// Logs returns a page of what the platform has logged, in order of time.
	Logs(ctx context.Context, req api.LogsRequest) (*api.LogList, error)
}
