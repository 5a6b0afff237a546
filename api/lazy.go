package api

// ConvertRequest makes an image in a registry load lazily, under the name that it has.
type ConvertRequest struct {
	Image string `json:"image" doc:"A reference such as example.com/team/task:17."`
}

// Converted counts an image's layers. Those in neither count were seekable or converted already, or are too small to gain.
type Converted struct {
	Image     string `json:"image"`
	Layers    int    `json:"layers"`
	Converted int    `json:"converted" doc:"Layers that this call converted."`
	Unsuited  int    `json:"unsuited" doc:"Layers that an index cannot describe, which are still pulled whole."`
}

// ConvertEvent is one line of a conversion's reply. Exactly one field is set; the last line has Converted or Error.
type ConvertEvent struct {
	Progress  *PullProgress `json:"progress,omitempty"`
	Converted *Converted    `json:"converted,omitempty"`
	Error     *Error        `json:"error,omitempty"`
}

// MaxBlobPartBytes bounds what one BlobRequest asks for.
const MaxBlobPartBytes = 4 << 20

// BlobRequest is how one node asks another for a part of a layer's blob. The asker verifies what it gets.
type BlobRequest struct {
	Digest     string `json:"digest"`
	Size       int64  `json:"size,omitempty" doc:"Of the whole blob."`
	Offset     int64  `json:"offset,omitempty"`
	Length     int64  `json:"length,omitempty" doc:"At most 4 MiB."`
	Repository string `json:"repository,omitempty" doc:"Where the node fetches the part if it lacks it. Without this it answers from its cache alone."`
	Anonymous  bool   `json:"anonymous,omitempty" doc:"It fetches without its credentials."`
	Reads      bool   `json:"reads,omitempty" doc:"Asks instead which files sandboxes have read in the lazy layer with that digest."`
}
