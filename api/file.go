package api

import "time"

// The bounds on file operations.
const (
	MaxDirEntries = 100_000  // in one listing
	MaxDirBytes   = 32 << 20 // the paths, names and attributes of one listing
	// MaxAttributesBytes bounds one file's attributes, names and values together. A disk may hold less: Sandlot's own, about 4,000 bytes.
	MaxAttributesBytes    = 32 << 10
	MaxAttributeNameBytes = 250

	MaxWatches            = 32     // at once in one sandbox
	MaxWatchedDirectories = 32_768 // by all of them together
)

// FileType is the kind of a file.
type FileType string

// The kinds of file.
const (
	FileRegular   FileType = "file"
	FileDirectory FileType = "directory"
	FileSymlink   FileType = "symlink"
	FileOther     FileType = "other"
)

// FileInfo describes what is at a path. For a symbolic link, that is the link itself.
type FileInfo struct {
	Path       string            `json:"path" doc:"Absolute and clean, as it was reached: links in it are not resolved."`
	Type       FileType          `json:"type" enum:"file,directory,symlink,other"`
	Size       int64             `json:"size"`
	Mode       uint32            `json:"mode" doc:"Permission bits, up to 7777 in octal."`
	UID        int               `json:"uid"`
	GID        int               `json:"gid"`
	Owner      string            `json:"owner" doc:"The user's name, or the number where there is none."`
	Group      string            `json:"group" doc:"The group's name, or the number where there is none."`
	ModifiedAt time.Time         `json:"modified_at"`
	Target     string            `json:"target,omitempty" doc:"Where a link leads: fully resolved, or as written if it dangles or leads into /proc."`
	TargetType FileType          `json:"target_type,omitempty" doc:"Absent unless the target is resolved."`
	TargetMode uint32            `json:"target_mode,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty" doc:"Its user.* extended attributes, without that prefix."`
}

// PathRequest names one path in a sandbox.
type PathRequest struct {
	Path string `json:"path"`
	User string `json:"user,omitempty" doc:"Owns what is made, and has the home that ~ stands for. Default: the sandbox's user."`
}

// DirRequest asks for what is in a directory.
type DirRequest struct {
	Path string
	// User has the home that ~ stands for. Empty is the sandbox's user.
	User string
	// Depth is how many levels to list. Zero is one.
	Depth int
}

// DirListing is what a directory holds.
type DirListing struct {
	Entries []FileInfo `json:"entries" doc:"Depth first, in the order of their names."`
}

// MoveRequest gives a file or directory another path.
type MoveRequest struct {
	From string `json:"from"`
	To   string `json:"to" doc:"The whole new path. A file or an empty directory there is replaced."`
	User string `json:"user,omitempty" doc:"Owns the parents that are made, and has the home that ~ stands for. Default: the sandbox's user."`
}

// WatchRequest asks for the changes in a directory.
type WatchRequest struct {
	Path string
	// User has the home that ~ stands for. Empty is the sandbox's user.
	User string
	// Recursive takes in the directories beneath, new ones too. Describe gives each event its Info.
	Recursive, Describe bool
}

// FileEventType names the kind of a FileEvent.
type FileEventType string

// The kinds of FileEvent.
const (
	WatchStarted FileEventType = "started" // the first; no later change is missed
	FileCreated  FileEventType = "created"
	FileWritten  FileEventType = "written"
	FileRemoved  FileEventType = "removed"
	FileRenamed  FileEventType = "renamed" // of the old name; the new one is created
	FileChanged  FileEventType = "changed" // its mode, owner, times or attributes
)

// FileEvent is one change in a watched directory.
type FileEvent struct {
	Type FileEventType `json:"type" enum:"started,created,written,removed,renamed,changed"`
	Name string        `json:"name,omitempty" doc:"Relative to the watched directory."`
	Info *FileInfo     `json:"info,omitempty" doc:"If it was asked for, and the file still exists."`
}

// WatchEvent is one line of a watch. One field is set, and an error is the last.
type WatchEvent struct {
	Event *FileEvent `json:"event,omitempty"`
	Error *Error     `json:"error,omitempty"`
}
