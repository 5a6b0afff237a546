package guest

import (
	"bufio"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

const attributePrefix = "user."

// describer tells what files are without opening them, which would load those of a lazy image.
type describer struct{ users, groups map[uint32]string }

func newDescriber() *describer {
	files := readAccounts()
	return &describer{namesByID(files.passwd), namesByID(files.group)}
}

func namesByID(accountFile string) map[uint32]string {
	names := map[uint32]string{}
	for fields := range records(accountFile) {
		if id, ok := parseID(fields[2]); ok && names[id] == "" && len(fields[0]) <= api.MaxNameBytes {
			names[id] = fields[0]
		}
	}
	return names
}

func nameOf(id uint32, names map[uint32]string) string {
	if name := names[id]; name != "" {
		return name
	}
	return strconv.FormatUint(uint64(id), 10)
}

func stat(absolute string) (*wire.FileInfo, error) {
	dir, name, err := openParent(absolute)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	return newDescriber().describe(dir, name, path.Clean(absolute))
}

// describe tells what is at name in dir, which the caller knows by the path shown.
func (d *describer) describe(dir int, name, shown string) (*wire.FileInfo, error) {
	if len(shown) > api.MaxPathBytes {
		return nil, unix.ENAMETOOLONG
	}
	var st unix.Stat_t
	err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	info := &wire.FileInfo{
		Path: shown, Type: typeOf(&st), Size: st.Size, Mode: int64(st.Mode & 0o7777), UID: int64(st.Uid), GID: int64(st.Gid),
		Owner: nameOf(st.Uid, d.users), Group: nameOf(st.Gid, d.groups), Seconds: st.Mtim.Sec, Nanos: st.Mtim.Nsec,
	}
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		return info, describeTarget(dir, name, info)
	}
	info.Attributes, err = readAttributes(pathOfFD(dir)+"/"+name, shown)
	return info, err
}

func typeOf(st *unix.Stat_t) string {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return string(api.FileRegular)
	case unix.S_IFDIR:
		return string(api.FileDirectory)
	case unix.S_IFLNK:
		return string(api.FileSymlink)
	}
	return string(api.FileOther)
}

func describeTarget(dir int, link string, info *wire.FileInfo) (err error) {
	if fd, err := openAt(dir, link, unix.O_PATH, 0); err == nil {
		defer unix.Close(fd)
		var st unix.Stat_t
		target, err := readLink(unix.AT_FDCWD, pathOfFD(fd))
		if err == nil && unix.Fstat(fd, &st) == nil && strings.HasPrefix(target, "/") && len(target) <= api.MaxPathBytes {
			info.Target, info.TargetType, info.TargetMode = target, typeOf(&st), int64(st.Mode&0o7777)
			return nil
		}
	}
	if info.Target, err = readLink(dir, link); errors.Is(err, unix.EINVAL) {
		return unix.ENOENT // something else has taken the link's name
	}
	return err
}

// readAttributes returns names and values by turns.
func readAttributes(file, shown string) (pairs []string, err error) {
	buf := chunks.Get().(*[wire.MaxChunk]byte) // the kernel's bound on a list, and on a value
	defer chunks.Put(buf)
	// With no room offered, the kernel allocates none, and most files have no attributes.
	n, _ := unix.Llistxattr(file, nil)
	if n > 0 {
		n, _ = unix.Llistxattr(file, buf[:])
	}
	total := 0
	for full := range strings.SplitSeq(string(buf[:max(n, 0)]), "\x00") {
		name, isUsers := strings.CutPrefix(full, attributePrefix)
		if !isUsers {
			continue
		}
		if size, err := unix.Lgetxattr(file, full, buf[:]); err == nil {
			pairs, total = append(pairs, name, string(buf[:size])), total+len(name)+size
		}
		if total > api.MaxAttributesBytes {
			return nil, api.Errorf(api.CodeTooLarge, "%q has over %d bytes of attributes", shown, api.MaxAttributesBytes)
		}
	}
	return pairs, nil
}

func writeAttributes(fd int, pairs []string) error {
	for pair := range slices.Chunk(pairs, 2) {
		switch err := unix.Fsetxattr(fd, attributePrefix+pair[0], []byte(pair[1]), 0); {
		case errors.Is(err, unix.EOPNOTSUPP):
			return api.Errorf(api.CodeRuntimeUnsupported, "that filesystem of this sandbox takes no extended attributes")
		case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.E2BIG):
			return api.Errorf(api.CodeTooLarge, "no room for the attribute %q: the disk is full, or holds no more for one file", pair[0])
		case err != nil:
			return err
		}
	}
	return nil
}

// lister writes a directory's entries while the workload may be changing them. It follows no link.
type lister struct {
	*describer
	out  *bufio.Writer
	room int // for more entries
}

func listDir(peer *transferStream, absolute string, depth int64) error {
	dir, err := openAt(unix.AT_FDCWD, absolute, asDirectory, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := peer.begin(); err != nil {
		return err
	}
	l := &lister{newDescriber(), bufio.NewWriterSize(peer, wire.MaxChunk), api.MaxDirEntries}
	if err := l.list(dir, path.Clean(absolute), depth); err != nil {
		return err
	}
	return l.out.Flush()
}

func (l *lister) list(dir int, shown string, depth int64) error {
	var names []string
	if err := eachName(dir, func(name string) error {
		if l.room--; l.room < 0 {
			return api.Errorf(api.CodeTooLarge, "the listing has over %d entries: ask for less depth, or a directory further down", api.MaxDirEntries)
		}
		names = append(names, name)
		return nil
	}); err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := l.add(dir, name, path.Join(shown, name), depth); err != nil && !isGone(err) {
			return err
		}
	}
	return nil
}

func (l *lister) add(parent int, name, shown string, depth int64) error {
	info, err := l.describe(parent, name, shown)
	if err == nil {
		err = wire.WriteRecord(l.out, info)
	}
	if err != nil || depth <= 1 || info.Type != string(api.FileDirectory) || isKernelMount(parent, name) {
		return err
	}
	dir, err := openAt(parent, name, asDirectory|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return l.list(dir, shown, depth-1)
}
