package api

// The defaults and bounds of a build.
const (
	DefaultBuildCPUs           = 2 // or all that the node has
	DefaultBuildMemoryMB       = 2048
	DefaultBuildTimeoutSeconds = 3600

	MaxContextBytes        = 16 << 30 // unpacked
	MaxDockerfileBytes     = 1 << 20  // and of a .dockerignore
	MaxDockerfileTextBytes = 256 << 10
	MaxBuildInstructions   = 2000
)

// BuildRequest makes an image from a Dockerfile. A zero field takes its default.
type BuildRequest struct {
	// Name is what the image is stored as.
	Name string
	// Dockerfile is a path in the context, by default "Dockerfile". DockerfileText takes its place.
	Dockerfile, DockerfileText string
	// Target is the stage to build, by default the last.
	Target string
	// Args has values for ARG.
	Args map[string]string
	// Allow is what RUN and ADD may reach, as in Network. By default that is nothing.
	Allow []string
	// NoCache runs each step afresh.
	NoCache bool
	// TimeoutSeconds bounds the whole build, from when its context has arrived.
	TimeoutSeconds float64

	// These are for the sandbox of each RUN. DiskMB also bounds what a COPY or ADD brings.
	Runtime          string
	CPUs             float64
	MemoryMB, DiskMB int64
}

// BuildEventType names the kind of a BuildEvent.
type BuildEventType string

// Each step has a started event, any output or progress events and, unless it fails, a done event. Steps of
// different stages interleave. Only the HTTP reply has the last two, one of which ends it.
const (
	BuildStarted  BuildEventType = "started"
	BuildOutput   BuildEventType = "output"
	BuildProgress BuildEventType = "progress"
	BuildDone     BuildEventType = "done"
	BuildImage    BuildEventType = "image"
	BuildFailed   BuildEventType = "error"
)

// BuildEvent is one line of a build's reply.
type BuildEvent struct {
	Type        BuildEventType `json:"type" enum:"started,output,progress,done,image,error"`
	Step        int            `json:"step,omitempty" doc:"From 1."`
	Steps       int            `json:"steps,omitempty" doc:"How many the build has."`
	Line        int            `json:"line,omitempty" doc:"Where the step starts in the Dockerfile."`
	Instruction string         `json:"instruction,omitempty" doc:"With started: the start of its text."`
	Data        string         `json:"data,omitempty" doc:"With output: stdout and stderr as they came, as text."`
	DoneBytes   int64          `json:"done_bytes,omitempty" doc:"With progress: how much of a base image has been pulled."`
	TotalBytes  int64          `json:"total_bytes,omitempty" doc:"With progress."`
	Cached      bool           `json:"cached,omitempty" doc:"With done: an earlier or a concurrent build did the work."`
	DurationMS  float64        `json:"duration_ms,omitempty" doc:"With done."`
	Image       *Image         `json:"image,omitempty" doc:"With image."`
	Error       *Error         `json:"error,omitempty" doc:"With error."`
}

// Pruned counts the steps that have left the build cache.
type Pruned struct {
	Steps int `json:"steps"`
}
