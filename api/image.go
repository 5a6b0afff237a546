package api

import "time"

// Image is an image in a node's store.
type Image struct {
	Name       string    `json:"name"`
	ID         string    `json:"id" doc:"Digest of the image's configuration; for a lazy image, of that and its layers' indexes."`
	Source     string    `json:"source" doc:"registry, import or builtin."`
	Digest     string    `json:"digest,omitempty" doc:"Of the manifest or index that it was pulled by."`
	Signed     bool      `json:"signed,omitempty" doc:"When it was pulled, a key of the node's image policy had signed it."`
	Scan       *Scan     `json:"scan,omitempty" doc:"The last, if the policy has a scanner."`
	Refusal    string    `json:"refusal,omitempty" doc:"Why the policy lets no sandbox start on it."`
	Restricted bool      `json:"restricted,omitempty" doc:"It was pulled with the node's registry credentials, so projects without those cannot use it."`
	Tier       Tier      `json:"tier" doc:"disk, or registry if its next use must first fetch it."`
	Layers     int       `json:"layers"`
	SizeBytes  int64     `json:"size_bytes" doc:"Disk taken by its layers, shared ones included."`
	Lazy       bool      `json:"lazy,omitempty" doc:"Its files are fetched as they are read, and size_bytes counts those that have been."`
	InUse      bool      `json:"in_use"`
	AddedAt    time.Time `json:"added_at"`
	Pinned     bool      `json:"pinned,omitempty" doc:"It is never evicted."`
}

// ImageList is every image in a node's store.
type ImageList struct {
	Images []Image `json:"images"`
}

// PullRequest fetches an image, or refreshes its tag.
type PullRequest struct {
	Image string `json:"image" doc:"A reference such as debian:12 or example.com/team/task@sha256:..."`
	Whole bool   `json:"whole,omitempty" doc:"Fetch every file of its lazy layers too, so that it needs the registry no more."`
}

// PullProgress counts the compressed bytes of the layers that the store lacked.
type PullProgress struct {
	DoneBytes  int64 `json:"done_bytes"`
	TotalBytes int64 `json:"total_bytes"`
}

// PullEvent is one line of a pull's reply. Exactly one field is set; the last line has Image or Error.
type PullEvent struct {
	Progress *PullProgress `json:"progress,omitempty"`
	Image    *Image        `json:"image,omitempty"`
	Error    *Error        `json:"error,omitempty"`
}

// PushRequest sends an image, or a snapshot's files, to a registry as an ordinary OCI image.
type PushRequest struct {
	Image     string `json:"image,omitempty" doc:"An image in the store. Give this or snapshot."`
	Snapshot  string `json:"snapshot,omitempty" doc:"A snapshot's ID or name."`
	Reference string `json:"reference" doc:"Where it goes, such as example.com/team/task:v2."`
}

// PushEvent is one line of a push's reply. Exactly one field is set; the last line has Pushed or Error.
type PushEvent struct {
	Progress *PullProgress `json:"progress,omitempty" doc:"Of the layers' sizes on disk, before they are compressed."`
	Pushed   *Pushed       `json:"pushed,omitempty"`
	Error    *Error        `json:"error,omitempty"`
}

// Pushed is an image in a registry.
type Pushed struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest" doc:"Of its manifest."`
}
