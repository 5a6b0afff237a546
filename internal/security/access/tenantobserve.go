package access

import (
	"context"
	"maps"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Alerts are of all projects' work, as the metrics are.
func (*tenant) Alerts(context.Context) (*api.AlertList, error) { return nil, errAdminOnly }

// Logs has only the lines about the project's own sandboxes and jobs.
func (t *tenant) Logs(ctx context.Context, req api.LogsRequest) (*api.LogList, error) {
	req.Job, req.Project = t.qualify(req.Job), t.id
	list, err := t.all.Logs(ctx, req)
	if err != nil {
		return nil, err
	}
	for i, node := range list.Missing {
		if strings.Contains(node, ":") { // the address of one that has never answered
			list.Missing[i] = "unknown"
		}
	}
	for i := range list.Entries {
		entry := &list.Entries[i]
		t.strip(&entry.Job)
		entry.Project, entry.Attributes = t.name, maps.Clone(entry.Attributes) // a gateway keeps the original
		for key, value := range entry.Attributes {
			plain := &api.Error{Detail: value}
			t.stripError(&plain)
			entry.Attributes[key] = plain.Detail
		}
	}
	return list, nil
}
