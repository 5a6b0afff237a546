package e2b

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// needsMemory reports whether a copy of the sandbox's files would lack something. If not, it is made faster, and without CRIU.
func (c *call) needsMemory(box *api.Sandbox) bool {
	if box.State != api.StateRunning {
		return true
	}
	if usage, err := c.svc.Usage(c.ctx, box.ID); err != nil || usage.Processes > 0 {
		return true
	}
	shared, err := c.svc.ListDir(c.ctx, box.ID, api.DirRequest{Path: "/dev/shm"})
	return err != nil || len(shared.Entries) > 0
}

func (c *call) fork() error {
	req := struct {
		Count   int    `json:"count"`
		Timeout *int64 `json:"timeout"`
	}{Count: 1}
	if err := c.decode(&req); err != nil {
		return err
	}
	seconds, err := timeoutOr(req.Timeout, defaultForkTimeoutSeconds, 1)
	if err != nil {
		return err
	}
	box, err := c.sandbox()
	if err != nil {
		return err
	}
	batch, err := c.svc.Fork(c.repeatable(), box.ID, api.ForkRequest{
		Count: req.Count, Memory: c.needsMemory(box), TTLSeconds: seconds, Labels: map[string]string{labelKey: c.caller.ID},
	})
	if err != nil {
		return err
	}
	forks := make([]map[string]*handle, len(batch.Sandboxes))
	for i := range forks {
		forks[i] = map[string]*handle{"sandbox": c.handleOf(&batch.Sandboxes[i])}
	}
	return c.reply(http.StatusCreated, forks)
}

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func snapshotInfoOf(snap *api.Snapshot) snapshotInfo {
	info := snapshotInfo{cmp.Or(snap.Name, snap.ID), []string{}}
	if snap.Name != "" && snap.Labels[labelUnnamed] == "" {
		info.Names = append(info.Names, snap.Name)
	}
	return info
}

func (c *call) createSnapshot() error {
	var req struct {
		memoryOption
		Name string `json:"name"`
	}
	if err := c.decode(&req); err != nil {
		return err
	}
	// Only a snapshot with a name is kept for good.
	name, err := parseTemplateName(cmp.Or(req.Name, rand.Text()))
	if err != nil {
		return err
	}
	box, err := c.sandbox()
	if err != nil {
		return err
	}
	native := api.SnapshotRequest{Name: name.String(), Memory: !isFalse(req.Memory) && c.needsMemory(box), Labels: map[string]string{labelFormat: format}}
	setFlag(native.Labels, labelUnnamed, req.Name == "")
	snap, err := c.saveTemplate(box.ID, native)
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, snapshotInfoOf(snap))
}

func (c *call) listSnapshots() error {
	query := c.r.URL.Query()
	found, err := c.snapshots(api.SnapshotListRequest{SandboxID: query.Get("sandboxID"), Labels: map[string]string{labelFormat: format}})
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, isBuilt)
	if name := query.Get("name"); name != "" {
		name = strings.ToLower(name[strings.LastIndexByte(name, '/')+1:])
		found = slices.DeleteFunc(found, func(snap api.Snapshot) bool { return !isOfTemplate(snap.Name, name) })
	}
	if found, err = page(c, found, func(snap api.Snapshot) string { return service.Position(snap.CreatedAt, snap.ID) }); err != nil {
		return err
	}
	infos := make([]snapshotInfo, len(found))
	for i := range found {
		infos[i] = snapshotInfoOf(&found[i])
	}
	return c.reply(http.StatusOK, infos)
}

// snapshots returns every page.
func (c *call) snapshots(req api.SnapshotListRequest) (all []api.Snapshot, _ error) {
	for req.Limit = api.MaxPageSize; ; {
		list, err := c.svc.ListSnapshots(c.ctx, req)
		if err != nil {
			return nil, err
		}
		if all, req.Cursor = append(all, list.Snapshots...), list.Next; list.Next == "" {
			return all, nil
		}
	}
}
