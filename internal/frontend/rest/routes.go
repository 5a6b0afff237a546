package rest

import (
	"net/http"
	"reflect"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	mediaJSON    = "application/json"
	mediaLines   = "application/x-ndjson"
	mediaProblem = "application/problem+json"
	mediaBytes   = "application/octet-stream"
	mediaTar     = "application/x-tar"
	mediaMetrics = "text/plain; version=0.0.4; charset=utf-8"
)

const proxyPattern = "/v1/sandboxes/{id}/proxy/{port}/{path}"

type route struct {
	method, path  string
	name, summary string
	public        bool      // needs no key
	opaque        bool      // takes any method, query and headers, and passes them on
	scope         api.Scope // set by New
	query         []parameter
	request       content
	status        int
	reply         content
	handle        func(*call) error
}

// parameter is one that a route takes in its query.
type parameter struct {
	name, doc          string
	kind               string // its JSON Schema type; a string if empty
	required, repeated bool
}

// content describes a body. The zero value is no body, and a nil shape is raw bytes.
type content struct {
	media string
	shape reflect.Type
}

func jsonOf[T any]() content  { return content{mediaJSON, reflect.TypeFor[T]()} }
func linesOf[T any]() content { return content{mediaLines, reflect.TypeFor[T]()} }

var (
	pathParameter   = parameter{name: "path", required: true, doc: "A path in the sandbox; a relative one starts from its working directory, and ~ is the user's home."}
	limitParameter  = parameter{name: "limit", kind: "integer", doc: "The page size."}
	cursorParameter = parameter{name: "cursor", doc: "The next field of the page before."}
)

func routes() []route {
	return slices.Concat(sandboxRoutes(), directoryRoutes(), buildRoutes(), snapshotRoutes(), layerRoutes(), securityRoutes(), adminRoutes(), scanRoutes(), taskRoutes(), observationRoutes())
}

func sandboxRoutes() []route {
	const sandbox = "/v1/sandboxes/{id}"
	var (
		nameParameter = parameter{name: "name", required: true, doc: "The image's name."}

		jobParameter   = parameter{name: "job", doc: "Selects the sandboxes of this job."}
		labelParameter = parameter{name: "label", repeated: true, doc: "KEY=VALUE. Selects the sandboxes that have every label given."}
	)
	return []route{
		{
			method: http.MethodGet, path: "/healthz", name: "healthz", summary: "Check that the server answers",
			public: true, status: http.StatusOK, reply: jsonOf[liveness](), handle: healthz,
		},
		{
			method: http.MethodGet, path: "/openapi.json", name: "openapi", summary: "Get this document",
			status: http.StatusOK, reply: jsonOf[map[string]any](), handle: openAPI,
		},
		{
			method: http.MethodGet, path: "/v1/info", name: "info", summary: "Describe the node",
			status: http.StatusOK, reply: jsonOf[api.NodeInfo](), handle: info,
		},
		{
			method: http.MethodGet, path: "/v1/nodes", name: "listNodes", summary: "List the cluster's nodes",
			status: http.StatusOK, reply: jsonOf[api.NodeList](), handle: listNodes,
		},
		{
			method: http.MethodGet, path: "/v1/health", name: "health", summary: "Create a sandbox, run a command in it and destroy it",
			status: http.StatusOK, reply: jsonOf[api.Health](), handle: health,
		},
		{
			method: http.MethodGet, path: "/metrics", name: "metrics", summary: "Get Prometheus metrics",
			query:  []parameter{{name: "no_sandboxes", kind: "boolean", doc: "Leave out each sandbox's own series."}},
			status: http.StatusOK, reply: content{media: mediaMetrics}, handle: metrics,
		},
		{
			method: http.MethodPost, path: "/v1/sandboxes", name: "createSandbox", summary: "Create a sandbox",
			request: jsonOf[api.CreateRequest](), status: http.StatusCreated, reply: jsonOf[api.Sandbox](), handle: createSandbox,
		},
		{
			method: http.MethodGet, path: "/v1/sandboxes", name: "listSandboxes", summary: "List sandboxes, oldest first",
			query:  []parameter{jobParameter, labelParameter, limitParameter, cursorParameter},
			status: http.StatusOK, reply: jsonOf[api.SandboxList](), handle: listSandboxes,
		},
		{
			method: http.MethodPost, path: "/v1/sandboxes/batch", name: "createBatch", summary: "Create several like sandboxes, all or none",
			request: jsonOf[api.BatchRequest](), status: http.StatusCreated, reply: jsonOf[api.Batch](), handle: createBatch,
		},
		{
			method: http.MethodDelete, path: "/v1/sandboxes", name: "destroyMatching", summary: "Destroy the sandboxes of a job, or with some labels",
			query:  []parameter{jobParameter, labelParameter},
			status: http.StatusAccepted, reply: jsonOf[api.Deletion](), handle: destroyMatching,
		},
		{
			method: http.MethodGet, path: sandbox, name: "getSandbox", summary: "Get a sandbox",
			status: http.StatusOK, reply: jsonOf[api.Sandbox](), handle: getSandbox,
		},
		{
			method: http.MethodDelete, path: sandbox, name: "destroySandbox", summary: "Destroy a sandbox, if it exists",
			status: http.StatusNoContent, handle: destroySandbox,
		},
		{
			method: http.MethodPost, path: sandbox + "/ttl", name: "setTTL", summary: "Move a sandbox's end",
			request: jsonOf[api.TTLRequest](), status: http.StatusOK, reply: jsonOf[api.Sandbox](), handle: setTTL,
		},
		{
			method: http.MethodGet, path: sandbox + "/usage", name: "usage", summary: "Get what a sandbox has used",
			status: http.StatusOK, reply: jsonOf[api.Usage](), handle: usage,
		},
		{
			method: http.MethodGet, path: sandbox + "/events", name: "listEvents", summary: "Get a sandbox's trajectory, also after it is gone",
			query:  []parameter{limitParameter, cursorParameter, {name: "wait_seconds", kind: "integer", doc: "How long to wait for an event after the cursor, which may be any event's seq."}},
			status: http.StatusOK, reply: jsonOf[api.EventList](), handle: listEvents,
		},
		{
			method: http.MethodPost, path: sandbox + "/exec", name: "exec", summary: "Run a command",
			request: jsonOf[api.ExecRequest](), status: http.StatusOK, reply: jsonOf[api.ExecResult](), handle: exec,
		},
		{
			method: http.MethodPost, path: sandbox + "/exec/stream", name: "execStream", summary: "Run a command and stream its output",
			request: jsonOf[api.ExecRequest](), status: http.StatusOK, reply: linesOf[api.ExecEvent](), handle: execStream,
		},
		{
			method: http.MethodPut, path: sandbox + "/execs/{exec_id}/stdin", name: "writeStdin", summary: "Send input to a running command",
			query:   []parameter{{name: "keep_open", kind: "boolean", doc: "Leave the input open after this body."}},
			request: content{media: mediaBytes}, status: http.StatusNoContent, handle: writeStdin,
		},
		{
			method: http.MethodPost, path: sandbox + "/execs/{exec_id}/cancel", name: "cancelExec", summary: "Kill a command and all that it started",
			status: http.StatusNoContent, handle: cancelExec,
		},
		{
			method: http.MethodPost, path: sandbox + "/execs/{exec_id}/signal", name: "signal", summary: "Signal a command's process group",
			request: jsonOf[api.SignalRequest](), status: http.StatusNoContent, handle: signal,
		},
		{
			method: http.MethodPost, path: sandbox + "/execs/{exec_id}/resize", name: "resize", summary: "Resize a process's terminal",
			request: jsonOf[api.TerminalSize](), status: http.StatusNoContent, handle: resize,
		},
		{
			method: http.MethodGet, path: sandbox + "/execs/{exec_id}/attach", name: "attach", summary: "Stream a background process's output",
			query: []parameter{
				{name: "offset", kind: "integer", doc: "The offset of the last event received. Default: the oldest output that is kept."},
				{name: "encoding", doc: "text or base64. Default: text."},
			},
			status: http.StatusOK, reply: linesOf[api.ExecEvent](), handle: attach,
		},
		{
			method: http.MethodPost, path: sandbox + "/processes", name: "startProcess", summary: "Start a process in the background",
			request: jsonOf[api.ProcessRequest](), status: http.StatusCreated, reply: jsonOf[api.Process](), handle: startProcess,
		},
		{
			method: http.MethodGet, path: sandbox + "/processes", name: "listProcesses", summary: "List background processes, oldest first",
			status: http.StatusOK, reply: jsonOf[api.ProcessList](), handle: listProcesses,
		},
		{
			method: http.MethodDelete, path: sandbox + "/shells/{name}", name: "closeShell", summary: "End a persistent shell, if it exists",
			status: http.StatusNoContent, handle: closeShell,
		},
		{
			method: http.MethodPut, path: sandbox + "/files", name: "writeFile", summary: "Upload a file",
			query: []parameter{
				pathParameter,
				{name: "mode", doc: "Permission bits in octal. Default: an existing file's, else 644."},
				{name: "user", doc: "The owner. Default: an existing file's, else the sandbox's user."},
				{name: "attribute", repeated: true, doc: "KEY=VALUE. An extended attribute, named without the prefix user."},
			},
			request: content{media: mediaBytes}, status: http.StatusNoContent, handle: writeFile,
		},
		{
			method: http.MethodGet, path: sandbox + "/files", name: "readFile", summary: "Download a file",
			query: []parameter{pathParameter}, status: http.StatusOK, reply: content{media: mediaBytes}, handle: readFile,
		},
		{
			method: http.MethodPut, path: sandbox + "/archive", name: "writeArchive", summary: "Unpack a tar into a directory",
			query: []parameter{pathParameter}, request: content{media: mediaTar}, status: http.StatusNoContent, handle: writeArchive,
		},
		{
			method: http.MethodGet, path: sandbox + "/archive", name: "readArchive", summary: "Download a path as a tar",
			query: []parameter{pathParameter}, status: http.StatusOK, reply: content{media: mediaTar}, handle: readArchive,
		},
		{
			method: http.MethodGet, path: sandbox + "/ports/{port}", name: "connectPort", summary: "With Upgrade: tcp, become a connection to a port in the sandbox",
			status: http.StatusSwitchingProtocols, handle: connectPort,
		},
		{
			method: http.MethodGet, path: proxyPattern, name: "proxy", summary: "Pass a request, of any method and path, to an HTTP server in the sandbox",
			opaque: true, status: http.StatusOK, reply: content{media: "*/*"}, handle: proxy,
		},
		{
			method: http.MethodPost, path: "/v1/jobs", name: "openJob", summary: "Open a job under a lease",
			request: jsonOf[api.JobRequest](), status: http.StatusCreated, reply: jsonOf[api.Job](), handle: openJob,
		},
		{
			method: http.MethodGet, path: "/v1/jobs", name: "listJobs", summary: "List jobs",
			status: http.StatusOK, reply: jsonOf[api.JobList](), handle: listJobs,
		},
		{
			method: http.MethodGet, path: "/v1/jobs/{name}", name: "getJob", summary: "Get a job",
			status: http.StatusOK, reply: jsonOf[api.Job](), handle: getJob,
		},
		{
			method: http.MethodDelete, path: "/v1/jobs/{name}", name: "deleteJob", summary: "End a job and destroy its sandboxes",
			status: http.StatusAccepted, reply: jsonOf[api.Deletion](), handle: deleteJob,
		},
		{
			method: http.MethodPost, path: "/v1/jobs/{name}/renew", name: "renewJob", summary: "Renew a job's lease",
			status: http.StatusOK, reply: jsonOf[api.Job](), handle: renewJob,
		},
		{
			method: http.MethodPost, path: "/v1/runs", name: "runOnce", summary: "Run one command in a sandbox of its own",
			request: jsonOf[api.RunRequest](), status: http.StatusOK, reply: jsonOf[api.RunResult](), handle: runOnce,
		},
		{
			method: http.MethodPost, path: "/v1/runs/batch", name: "runBatch", summary: "Do many runs side by side",
			request: jsonOf[api.RunBatchRequest](), status: http.StatusOK, reply: jsonOf[api.RunBatchResult](), handle: runBatch,
		},
		{
			method: http.MethodGet, path: "/v1/images", name: "listImages", summary: "List images",
			status: http.StatusOK, reply: jsonOf[api.ImageList](), handle: listImages,
		},
		{
			method: http.MethodPut, path: "/v1/images", name: "importImage", summary: "Import an image archive or a root filesystem tar",
			query:   []parameter{nameParameter},
			request: content{media: mediaBytes}, status: http.StatusOK, reply: jsonOf[api.Image](), handle: importImage,
		},
		{
			method: http.MethodDelete, path: "/v1/images", name: "removeImage", summary: "Remove an image",
			query: []parameter{nameParameter}, status: http.StatusNoContent, handle: removeImage,
		},
		{
			method: http.MethodPost, path: "/v1/images/pull", name: "pullImage", summary: "Pull an image and stream its progress",
			request: jsonOf[api.PullRequest](), status: http.StatusOK, reply: linesOf[api.PullEvent](), handle: pullImage,
		},
		{
			method: http.MethodPost, path: "/v1/images/convert", name: "convertImage", summary: "Make an image in a registry load lazily, and stream the progress",
			request: jsonOf[api.ConvertRequest](), status: http.StatusOK, reply: linesOf[api.ConvertEvent](), handle: convertImage,
		},
		{
			method: http.MethodPost, path: "/v1/blobs/read", name: "readBlob", summary: "Read a part of a layer's blob, as a peer does",
			request: jsonOf[api.BlobRequest](), status: http.StatusOK, reply: content{media: mediaBytes}, handle: readBlob,
		},
	}
}
