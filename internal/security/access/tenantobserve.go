package access

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// Alerts are of all projects' work, as the metrics are.
func (*tenant) Alerts(context.Context) (*api.AlertList, error) { return nil, errAdminOnly }
