package rest

import (
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func snapshotRoutes() []route {
	const sandbox, snapshot, job = "/v1/sandboxes/{id}", "/v1/snapshots/{ref}", "/v1/jobs/{name}"
	diffQuery := []parameter{
		{name: "from", doc: "A snapshot of the same image. Default: a snapshot's image, or what a sandbox started from."},
		{name: "path", doc: "Keeps the changes at and beneath this absolute path."},
		{name: "limit", kind: "integer", doc: "The most changes to return."},
	}
	return []route{
		post(sandbox+"/snapshots", "createSnapshot", "Save a sandbox", http.StatusCreated, service.Service.CreateSnapshot),
		post(sandbox+"/schedule", "scheduleSnapshots", "Start, change or stop periodic snapshots", http.StatusOK, service.Service.ScheduleSnapshots),
		post(sandbox+"/fork", "fork", "Make copies of a sandbox, all or none", http.StatusCreated, service.Service.Fork),
		post(sandbox+"/reset", "reset", "Take a sandbox back to a snapshot or to its start", http.StatusOK, service.Service.Reset),
		post(sandbox+"/restore", "restore", "Start a lost node's sandbox on another", http.StatusOK, service.Service.Restore),
		post("/v1/nodes/{id}/drain", "drainNode", "Empty a node, or stop that", http.StatusOK, service.Service.DrainNode),
		post(sandbox+"/pause", "pause", "Freeze or hibernate a sandbox", http.StatusOK, service.Service.Pause),
		{
			method: http.MethodPost, path: sandbox + "/resume", name: "resume", summary: "Let a paused or hibernated sandbox run",
			status: http.StatusOK, reply: jsonOf[api.Sandbox](), handle: bodiless(service.Service.Resume),
		},
		{
			method: http.MethodGet, path: sandbox + "/diff", name: "diff", summary: "List the paths that have changed in a sandbox",
			query: diffQuery, status: http.StatusOK, reply: jsonOf[api.Diff](), handle: diffBy(service.Service.Diff),
		},
		{
			method: http.MethodPost, path: sandbox + "/execs/{exec_id}/collect", name: "collect", summary: "Wait for a pending command's result",
			request: jsonOf[api.CollectRequest](), status: http.StatusOK, reply: jsonOf[api.ExecResult](), handle: collect,
		},
		{
			method: http.MethodGet, path: "/v1/snapshots", name: "listSnapshots", summary: "List snapshots, oldest first",
			query: []parameter{
				{name: "sandbox", doc: "Selects the snapshots of this sandbox."}, {name: "job", doc: "Selects those of this job."},
				{name: "label", repeated: true, doc: "KEY=VALUE. Selects those that have every label given."}, limitParameter, cursorParameter,
			},
			status: http.StatusOK, reply: jsonOf[api.SnapshotList](), handle: listSnapshots,
		},
		{
			method: http.MethodGet, path: snapshot, name: "getSnapshot", summary: "Get a snapshot by ID or name",
			status: http.StatusOK, reply: jsonOf[api.Snapshot](), handle: getSnapshot,
		},
		post(snapshot, "updateSnapshot", "Name a snapshot, or move its end", http.StatusOK, service.Service.UpdateSnapshot),
		{
			method: http.MethodDelete, path: snapshot, name: "deleteSnapshot", summary: "Delete a snapshot, if it exists",
			status: http.StatusNoContent, handle: deleteSnapshot,
		},
		{
			method: http.MethodGet, path: snapshot + "/diff", name: "diffSnapshot", summary: "List the paths that a snapshot changes",
			query: diffQuery, status: http.StatusOK, reply: jsonOf[api.Diff](), handle: diffBy(service.Service.DiffSnapshot),
		},
		post(snapshot+"/fork", "forkSnapshot", "Make sandboxes from a snapshot, all or none", http.StatusCreated, service.Service.ForkSnapshot),
		post(snapshot+"/tag", "tagSnapshot", "Make an image of a snapshot's files", http.StatusCreated, service.Service.TagSnapshot),
		{
			method: http.MethodPost, path: "/v1/images/push", name: "pushImage", summary: "Send an image or a snapshot to a registry, and stream the progress",
			request: jsonOf[api.PushRequest](), status: http.StatusOK, reply: linesOf[api.PushEvent](), handle: pushImage,
		},
		post(job+"/pause", "pauseJob", "Freeze or hibernate a job's sandboxes", http.StatusOK, service.Service.PauseJob),
		{
			method: http.MethodPost, path: job + "/resume", name: "resumeJob", summary: "Let a job's sandboxes run",
			status: http.StatusOK, reply: jsonOf[api.JobChange](), handle: bodiless(service.Service.ResumeJob),
		},
		{
			method: http.MethodGet, path: job + "/pending", name: "listPending", summary: "List the commands whose results no caller has received",
			status: http.StatusOK, reply: jsonOf[api.PendingList](), handle: listPending,
		},
	}
}
