package e2b

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sandlot-rl/sandlot/api"
)

// Each tag of a template is a snapshot of its own. Those of one build share their disk.

const maxTags = 32 // in one request

// withTags returns the name with each of the tags, once.
func withTags(name string, tags []string) (names []templateName, _ error) {
	if len(tags) == 0 || len(tags) > maxTags {
		return nil, invalid("give from 1 to %d tags, not %d", maxTags, len(tags))
	}
	for _, tag := range tags {
		tagged, err := parseTemplateName(name + ":" + tag)
		if err != nil {
			return nil, err
		} else if !slices.Contains(names, tagged) {
			names = append(names, tagged)
		}
	}
	return names, nil
}

func tagsIn(names []templateName) (tags []string) {
	for _, name := range names {
		tags = append(tags, name.tag)
	}
	return tags
}

// buildIDOf makes one up for a snapshot that no build made, since the SDKs need a UUID.
func buildIDOf(snap *api.Snapshot) string {
	if isBuilt(*snap) {
		return snap.Labels[labelBuild]
	}
	return uuid.NewSHA1(uuid.Nil, []byte(snap.ID)).String()
}

// tagsOf returns the snapshots that were made here under a name, oldest first.
func (c *call) tagsOf(name string) ([]api.Snapshot, error) {
	all, err := c.snapshots(api.SnapshotListRequest{Labels: map[string]string{labelFormat: format}})
	return slices.DeleteFunc(all, func(snap api.Snapshot) bool { return !c.isOwn(&snap) || !strings.HasPrefix(snap.Name, name+":") }), err
}

// isOwn is false of a project's snapshot in the list of a key that has no project.
func (c *call) isOwn(snap *api.Snapshot) bool {
	return c.caller.Project != "" || snap.Labels[api.ProjectLabel] == ""
}

func (c *call) findAlias() error {
	template := c.r.PathValue("template")
	if !isBase(template) {
		if _, err := c.resolve(template); err != nil {
			return err
		}
	}
	name, _, _ := strings.Cut(strings.ToLower(template), ":")
	return c.reply(http.StatusOK, map[string]any{"templateID": name, "public": false})
}

// listTags has the pattern of other routes too, as its own would clash with that of aliases.
func (c *call) listTags() error {
	if c.r.PathValue("part") != "tags" {
		return c.refuseRoute()
	}
	found, err := c.resolve(c.r.PathValue("template"))
	if err != nil {
		return err
	}
	tags := make([]map[string]any, len(found))
	for i, snap := range found {
		_, tag, _ := strings.Cut(snap.Name, ":")
		tags[i] = map[string]any{"tag": tag, "buildID": buildIDOf(&snap), "createdAt": snap.CreatedAt}
	}
	return c.reply(http.StatusOK, tags)
}

func (c *call) assignTags() error {
	var req struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := c.decode(&req); err != nil {
		return err
	}
	name, _, _ := strings.Cut(req.Target, ":")
	names, err := withTags(name, req.Tags)
	if err != nil {
		return err
	}
	return c.withSnapshot(req.Target, func(snap *api.Snapshot) error {
		if snap == nil {
			return noTemplate(req.Target)
		} else if err := c.copySnapshot(snap, names); err != nil {
			return err
		}
		return c.reply(http.StatusCreated, map[string]any{"buildID": buildIDOf(snap), "tags": tagsIn(names)})
	})
}

func (c *call) copySnapshot(snap *api.Snapshot, names []templateName) (err error) {
	box, err := c.svc.Create(c.ctx, api.CreateRequest{Snapshot: snap.ID, TTLSeconds: helperTTL.Seconds()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.svc.Destroy(context.WithoutCancel(c.ctx), box.ID)) }()
	labels := map[string]string{labelFormat: format}
	maps.Copy(labels, snap.Labels)
	return c.saveTags(box.ID, names, api.SnapshotRequest{Memory: snap.Memory, Labels: labels})
}

func (c *call) saveTags(sandboxID string, names []templateName, req api.SnapshotRequest) error {
	for _, name := range names {
		req.Name = name.String()
		if _, err := c.saveTemplate(sandboxID, req); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) removeTags() error {
	var req struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := c.decode(&req); err != nil {
		return err
	}
	names, err := withTags(req.Name, req.Tags)
	if err == nil {
		_, err = c.resolve(req.Name)
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = c.svc.DeleteSnapshot(c.ctx, names[i].String())
	}
	return c.acknowledge(err)
}

type templateInfo struct {
	TemplateID  string    `json:"templateID"`
	BuildID     string    `json:"buildID"`
	BuildStatus string    `json:"buildStatus"`
	BuildCount  int       `json:"buildCount"`
	Names       []string  `json:"names"`
	Aliases     []string  `json:"aliases"`
	CPUCount    int       `json:"cpuCount"`
	MemoryMB    int64     `json:"memoryMB"`
	DiskSizeMB  int64     `json:"diskSizeMB"`
	EnvdVersion string    `json:"envdVersion"`
	CreatedAt   time.Time `json:"createdAt"`
	UpdatedAt   time.Time `json:"updatedAt"`

	// These are required, and not kept.
	Public        bool   `json:"public"`
	SpawnCount    int    `json:"spawnCount"`
	CreatedBy     *empty `json:"createdBy"`
	LastSpawnedAt *empty `json:"lastSpawnedAt"`
}

// listTemplates describes each built one by its latest tag.
func (c *call) listTemplates() error {
	all, err := c.snapshots(api.SnapshotListRequest{Labels: map[string]string{labelFormat: format}})
	if err != nil {
		return err
	}
	infos, seen := []templateInfo{}, map[string]bool{}
	for _, snap := range slices.Backward(all) {
		name, _, _ := strings.Cut(snap.Name, ":")
		if name == "" || seen[name] || !isBuilt(snap) || !c.isOwn(&snap) {
			continue
		}
		seen[name] = true
		r := recipeOf(&snap)
		infos = append(infos, templateInfo{
			TemplateID: name, BuildID: buildIDOf(&snap), BuildStatus: statusReady, BuildCount: 1, Names: []string{name}, Aliases: []string{name},
			CPUCount: r.CPUs, MemoryMB: r.MemoryMB, DiskSizeMB: r.DiskMB, EnvdVersion: daemonVersion, CreatedAt: snap.CreatedAt, UpdatedAt: snap.CreatedAt,
		})
	}
	return c.reply(http.StatusOK, infos)
}
