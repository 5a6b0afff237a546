package e2b

import (
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// metadataPrefix starts the names of the extended attributes that hold a file's metadata.
const metadataPrefix = "e2b."

type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
}

var fileTypes = map[api.FileType]struct {
	name string
	mode fs.FileMode
}{
	api.FileRegular:   {"FILE_TYPE_FILE", 0},
	api.FileDirectory: {"FILE_TYPE_DIRECTORY", fs.ModeDir},
	api.FileSymlink:   {"FILE_TYPE_SYMLINK", fs.ModeSymlink},
	api.FileOther:     {"", fs.ModeIrregular},
}

func entryOf(info *api.FileInfo) *entry {
	if info == nil {
		return nil
	}
	kind, mode := info.Type, info.Mode
	if info.TargetType != "" {
		kind, mode = info.TargetType, info.TargetMode
	}
	e := &entry{
		Name: path.Base(info.Path), Type: fileTypes[kind].name, Path: info.Path, Size: info.Size, Mode: mode & uint32(fs.ModePerm),
		Permissions: (fileTypes[info.Type].mode | fs.FileMode(info.Mode)&fs.ModePerm).String(), Owner: info.Owner, Group: info.Group,
		ModifiedTime: info.ModifiedAt.UTC(), SymlinkTarget: info.Target, Metadata: map[string]string{}, IsSymlink: info.Type == api.FileSymlink,
	}
	if year := e.ModifiedTime.Year(); year < 1 || year > 9999 {
		e.ModifiedTime = time.Time{} // RFC 3339 cannot say it
	}
	for name, value := range info.Attributes {
		if key, found := strings.CutPrefix(name, metadataPrefix); found {
			e.Metadata[key] = value
		}
	}
	return e
}

type pathRequest struct {
	Path string `json:"path"`
}

func (c *call) at(path string) api.PathRequest {
	return api.PathRequest{Path: fromHome(path), User: c.user()}
}

type entryReply struct {
	Entry *entry `json:"entry"`
}

func replyWith(info *api.FileInfo, err error) (*entryReply, error) {
	return &entryReply{entryOf(info)}, err
}

func (c *call) stat(req *pathRequest) (*entryReply, error) {
	return replyWith(c.svc.Stat(c.ctx, c.box.ID, c.at(req.Path)))
}

func (c *call) makeDir(req *pathRequest) (*entryReply, error) {
	return replyWith(c.svc.MakeDir(c.ctx, c.box.ID, c.at(req.Path)))
}

func (c *call) remove(req *pathRequest) (*empty, error) {
	if req.Path == "" { // which would be the user's whole home
		return nil, invalid("path is required")
	}
	return new(empty), c.svc.Remove(c.ctx, c.box.ID, c.at(req.Path))
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func (c *call) move(req *moveRequest) (*entryReply, error) {
	if req.Source == "" || req.Destination == "" {
		return nil, invalid("source and destination are required")
	}
	return replyWith(c.svc.Move(c.ctx, c.box.ID, api.MoveRequest{From: fromHome(req.Source), To: fromHome(req.Destination), User: c.user()}))
}

type listDirRequest struct {
	Path  string `json:"path"`
	Depth int    `json:"depth"`
}

type listDirReply struct {
	Entries []*entry `json:"entries,omitempty"`
}

func (c *call) listDir(req *listDirRequest) (*listDirReply, error) {
	listing, err := c.svc.ListDir(c.ctx, c.box.ID, api.DirRequest{Path: fromHome(req.Path), User: c.user(), Depth: req.Depth})
	if err != nil {
		return nil, err
	}
	reply := new(listDirReply)
	for i := range listing.Entries {
		reply.Entries = append(reply.Entries, entryOf(&listing.Entries[i]))
	}
	return reply, nil
}
