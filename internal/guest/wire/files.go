package wire

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// Place is a path, and the user whose home it may start from.
type Place struct{ Path, User string }

func (m *Place) fields(c *codec) {
	c.string(&m.Path)
	c.string(&m.User)
}

// Stat is answered by a FileInfo.
type Stat struct{ Place }

func (*Stat) op() op { return opStat }

// MakeDir is answered by a FileInfo.
type MakeDir struct{ Place }

func (*MakeDir) op() op { return opMakeDir }

// Remove removes a whole tree.
type Remove struct{ Place }

func (*Remove) op() op { return opRemove }

// Move is answered by a FileInfo.
type Move struct {
	To string
	Place
}

func (*Move) op() op { return opMove }
func (m *Move) fields(c *codec) {
	c.string(&m.To)
	m.Place.fields(c)
}

// ListDir is answered by a started frame, and then a record of a FileInfo for each entry.
type ListDir struct {
	Depth int64
	Place
}

func (*ListDir) op() op { return opListDir }
func (m *ListDir) fields(c *codec) {
	c.int(&m.Depth)
	m.Place.fields(c)
}

// WatchDir is answered by a started frame, and then a record of a FileEvent for each change.
type WatchDir struct {
	Recursive, Describe bool
	Place
}

func (*WatchDir) op() op { return opWatchDir }
func (m *WatchDir) fields(c *codec) {
	c.bool(&m.Recursive)
	c.bool(&m.Describe)
	m.Place.fields(c)
}

// FileInfo is an api.FileInfo on the wire.
type FileInfo struct {
	Path, Type, Owner, Group, Target, TargetType     string
	Size, Mode, UID, GID, Seconds, Nanos, TargetMode int64
	Attributes                                       []string // names and values by turns
}

func (m *FileInfo) fields(c *codec) {
	for _, v := range [...]*string{&m.Path, &m.Type, &m.Owner, &m.Group, &m.Target, &m.TargetType} {
		c.string(v)
	}
	for _, v := range [...]*int64{&m.Size, &m.Mode, &m.UID, &m.GID, &m.Seconds, &m.Nanos, &m.TargetMode} {
		c.int(v)
	}
	c.strings(&m.Attributes)
}

// Checked returns what a guest has said, if that is well formed.
func (m *FileInfo) Checked() (*api.FileInfo, error) {
	types := []api.FileType{api.FileRegular, api.FileDirectory, api.FileSymlink, api.FileOther}
	// A workload can stamp any time, and JSON holds the years from 1 to 9999.
	const firstSecond, lastSecond = -62135596800, 253402300799
	info := &api.FileInfo{
		Path: m.Path, Type: api.FileType(m.Type), Size: m.Size, Mode: uint32(m.Mode), UID: int(m.UID), GID: int(m.GID), Owner: m.Owner, Group: m.Group,
		ModifiedAt: time.Unix(min(max(m.Seconds, firstSecond), lastSecond), min(max(m.Nanos, 0), 1e9-1)).UTC(),
		Target:     m.Target, TargetType: api.FileType(m.TargetType), TargetMode: uint32(m.TargetMode),
	}
	if !isClean(m.Path) || !slices.Contains(types, info.Type) || (m.TargetType != "" && !slices.Contains(types, info.TargetType)) ||
		(m.Mode|m.TargetMode)&^0o7777 != 0 || min(m.Size, m.UID, m.GID) < 0 || len(m.Attributes)%2 != 0 ||
		len(m.Target) > api.MaxPathBytes || max(len(m.Owner), len(m.Group)) > api.MaxNameBytes {
		return nil, fmt.Errorf("%w: a malformed description of a file", ErrProtocol)
	}
	if len(m.Attributes) > 0 {
		info.Attributes = map[string]string{}
	}
	for pair := range slices.Chunk(m.Attributes, 2) {
		info.Attributes[pair[0]] = pair[1]
	}
	return info, nil
}

func isClean(absolute string) bool {
	return path.IsAbs(absolute) && path.Clean(absolute) == absolute && len(absolute) <= api.MaxPathBytes && !strings.Contains(absolute, "\x00")
}

// FileEvent is an api.FileEvent on the wire. Info has no path if there is none.
type FileEvent struct {
	Type, Name string
	Info       FileInfo
}

func (m *FileEvent) fields(c *codec) {
	c.string(&m.Type)
	c.string(&m.Name)
	m.Info.fields(c)
}

// Checked returns what a guest has said, if that is well formed.
func (m *FileEvent) Checked() (event api.FileEvent, err error) {
	types := []api.FileEventType{api.FileCreated, api.FileWritten, api.FileRemoved, api.FileRenamed, api.FileChanged}
	event = api.FileEvent{Type: api.FileEventType(m.Type), Name: m.Name}
	if !slices.Contains(types, event.Type) || m.Name == "" || !isClean("/"+m.Name) {
		return event, fmt.Errorf("%w: a malformed event of a watch", ErrProtocol)
	}
	if m.Info.Path != "" {
		event.Info, err = m.Info.Checked()
	}
	return event, err
}
