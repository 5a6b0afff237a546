package access

import (
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Unqualify returns an error without the prefixes of the caller's project. The caller may be nil.
func (c *Caller) Unqualify(err *api.Error) *api.Error {
	if c != nil && c.Project != "" {
		(&tenant{id: c.ProjectID}).stripError(&err)
	}
	return err
}

// stripError goes by the word before a name, since the image "python:3" has no prefix, even in the project python.
func (t *tenant) stripError(err **api.Error) {
	if *err == nil {
		return
	}
	plain := **err
	for _, lead := range [...]string{`job "`, `snapshot "`, `name "`} {
		plain.Detail = strings.ReplaceAll(plain.Detail, lead+t.id+":", lead)
	}
	t.stripImage(&plain.Detail)
	*err = &plain
}

// show takes the project's prefixes out of a reply.
func show[T any](t *tenant) func(*T, error) (*T, error) {
	return func(reply *T, err error) (*T, error) {
		if reply != nil {
			reply = new(*reply) // a repeat may have the same one
			t.unqualify(reply)
		}
		return reply, err
	}
}

func unqualifyEach[T any](t *tenant, items *[]T) {
	*items = slices.Clone(*items)
	for i := range *items {
		t.unqualify(&(*items)[i])
	}
}

func (t *tenant) unqualify(reply any) {
	t.unqualifyParts(reply)
	switch r := reply.(type) {
	case *api.Sandbox:
		t.strip(&r.Job)
		t.stripImage(&r.Image)
	case *api.CreateRequest:
		t.strip(&r.Job)
		t.stripImage(&r.Image)
	case *api.Snapshot:
		t.strip(&r.Job, &r.Name)
		t.stripImage(&r.Image)
	case *api.Job:
		t.strip(&r.Name, &r.Owner)
	case *api.Finding:
		t.strip(&r.Job)
		r.Project = t.name
	case *api.RunBatchEntry:
		t.stripError(&r.Error)
	case *api.SandboxFailure:
		t.stripError(&r.Error)
	case *api.Image:
		t.stripImage(&r.Name)
	case *api.Event:
		t.stripError(&r.Error)
		r.Create, _ = show[api.CreateRequest](t)(r.Create, nil)
		r.Snapshot, _ = show[api.Snapshot](t)(r.Snapshot, nil)
		r.Finding, _ = show[api.Finding](t)(r.Finding, nil)
	case *api.Task:
		t.stripImage(&r.Image)
	case *api.TaskList:
		unqualifyEach(t, &r.Tasks)
	case *api.GradeResult:
		t.stripError(&r.Cause)
		unqualifyEach(t, &r.Findings)
		unqualifyEach(t, &r.Trajectory)
	case *api.RunBatchResult:
		unqualifyEach(t, &r.Runs)
	case *api.JobChange:
		unqualifyEach(t, &r.Failures)
	case *api.Batch:
		unqualifyEach(t, &r.Sandboxes)
	case *api.SandboxList:
		unqualifyEach(t, &r.Sandboxes)
	case *api.SnapshotList:
		unqualifyEach(t, &r.Snapshots)
	case *api.JobList:
		unqualifyEach(t, &r.Jobs)
	case *api.FindingList:
		unqualifyEach(t, &r.Findings)
	case *api.ImageList:
		unqualifyEach(t, &r.Images)
	case *api.EventList:
		unqualifyEach(t, &r.Events)
	}
}
