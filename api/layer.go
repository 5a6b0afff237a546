package api

// The bounds on layers and on what a job names ahead. A later release may widen them.
const (
	MaxLayers   = 64    // names in one create
	MaxPrefetch = 65536 // images and data sets of one job
)

// LayerOptions says how a tar becomes a layer.
type LayerOptions struct {
	// Path is the absolute path of the directory that gets the tar's contents. The default is /.
	Path string
	// Owner is uid or uid:gid, in numbers. It replaces every owner in the tar, unless it is empty.
	Owner string
}

// Prefetch is how far the node is with the images and data sets that a job has named ahead.
type Prefetch struct {
	Ready   int `json:"ready" doc:"In the store, and kept there."`
	Pending int `json:"pending" doc:"Being fetched, or in line."`
	NoRoom  int `json:"no_room" doc:"Left to be pulled on demand, as the store's budget is taken."`
	Used    int `json:"used" doc:"Used by the job, and no longer kept, to make room for the rest."`
	Failed  int `json:"failed"`

	DoneBytes  int64 `json:"done_bytes" doc:"Compressed bytes fetched so far."`
	TotalBytes int64 `json:"total_bytes" doc:"Of the fetches that have begun."`

	Failures []ImageFailure `json:"failures,omitempty" doc:"The first 20."`
}

// ImageFailure is one image's error.
type ImageFailure struct {
	Image string `json:"image"`
	Error *Error `json:"error"`
}
