package native

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// VolumeRoots are the directories of the host beneath which a sandbox may mount.
type VolumeRoots []volumeRoot

type volumeRoot struct {
	given, real string // absolute; real has no links
	readOnly    bool
}

// ParseVolumeRoots takes roots as DIR or DIR:ro. None may overlap the private directories, which exist.
func ParseVolumeRoots(specs, private []string, log *slog.Logger) (roots VolumeRoots, err error) {
	for _, spec := range specs {
		root, err := parseVolumeRoot(spec)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalidRequest, "volume root %q: %w", spec, err)
		}
		for _, dir := range private {
			if leadsThrough(dir, root.real) || leadsThrough(root.real, dir) {
				return nil, api.Errorf(api.CodeInvalidRequest, "volume root %q overlaps the node's own directory %s", spec, dir)
			}
		}
		if !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	for _, outer := range roots {
		if outer.readOnly {
			continue
		}
		// A sandbox could put a link in the inner one's place, for the next start to follow.
		if i := slices.IndexFunc(roots, func(r volumeRoot) bool { return r != outer && leadsThrough(r.given, outer.real) }); i >= 0 {
			return nil, api.Errorf(api.CodeInvalidRequest, "volume root %q is within the writable root %q: give only one of them", roots[i].given, outer.given)
		}
		if fs := new(unix.Statfs_t); unix.Statfs(outer.real, fs) == nil && fs.Flags&unix.ST_NOSUID == 0 {
			log.Warn("sandboxes can leave setuid-root programs in this volume root; mount it nosuid, or keep other users out", "root", outer.given)
		}
	}
	return roots, nil
}

func parseVolumeRoot(spec string) (root volumeRoot, err error) {
	dir, readOnly := strings.CutSuffix(spec, ":ro")
	if root.readOnly = readOnly; dir == "" {
		return root, errors.New("want DIR or DIR:ro")
	}
	if root.given, err = filepath.Abs(dir); err != nil {
		return root, err
	}
	if _, err := os.Stat(root.given + "/"); err != nil {
		return root, errors.Unwrap(err)
	}
	root.real, err = filepath.EvalSymlinks(root.given)
	return root, err
}

// leadsThrough reports whether dir is at or above path, as that is written or as it resolves.
// It compares inodes, to see through bind mounts.
func leadsThrough(path, dir string) bool {
	want, err := os.Stat(dir)
	if err != nil {
		return false
	}
	path, _ = filepath.Abs(path)
	for written := path; ; written = filepath.Dir(written) {
		for at, _ := filepath.EvalSymlinks(written); ; at = filepath.Dir(at) {
			if info, err := os.Stat(at); err == nil && os.SameFile(info, want) {
				return true
			}
			if at == filepath.Dir(at) {
				break
			}
		}
		if written == filepath.Dir(written) {
			return false
		}
	}
}

// Volume is a volume whose host path has been opened, so that no later change can redirect it.
type Volume struct {
	api.Volume // as it will be mounted
	source     int
}

// Volumes are in the order of mounting.
type Volumes []Volume

// Close lets go of the host's files. Mounts that were made of them stay.
func (volumes Volumes) Close() {
	for _, v := range volumes {
		unix.Close(v.source)
	}
}

// Open finds volumes, whose paths are absolute, beneath the roots. The caller closes them.
func (roots VolumeRoots) Open(wanted []api.Volume) (volumes Volumes, _ error) {
	for _, want := range wanted {
		v, err := roots.open(want)
		if err != nil {
			volumes.Close()
			return nil, err
		}
		volumes = append(volumes, v)
	}
	slices.SortFunc(volumes, func(a, b Volume) int { return strings.Compare(a.Path, b.Path) }) // parents first
	return volumes, nil
}

func (roots VolumeRoots) open(want api.Volume) (v Volume, err error) {
	if want.Dataset != "" {
		return datasetVolume(want), nil
	}
	v.HostPath, v.Path = filepath.Clean(want.HostPath), filepath.Clean(want.Path)
	root, beneath := roots.nearest(v.HostPath)
	if root == nil {
		return v, api.Errorf(api.CodeVolumeDenied, "the host path %q is beneath no volume root: allow it with sandlot serve --volume-root, or SANDLOT_VOLUME_ROOTS", want.HostPath)
	}
	// Opened each time, so that the operator may replace it or mount over it.
	dir, err := resolve(unix.AT_FDCWD, root.real, unix.RESOLVE_NO_SYMLINKS)
	if err == nil {
		v.source, err = resolve(dir, beneath, unix.RESOLVE_BENEATH)
		unix.Close(dir)
	}
	if errors.Is(err, unix.EXDEV) {
		return v, api.Errorf(api.CodeVolumeDenied, "the host path %q has a link that is absolute or leads out of its --volume-root", want.HostPath)
	} else if err != nil {
		return v, pathError(fmt.Sprintf("open the host path %q", want.HostPath), err)
	}
	var st unix.Stat_t
	var fs unix.Statfs_t
	err = errors.Join(unix.Fstat(v.source, &st), unix.Fstatfs(v.source, &fs))
	if kind := st.Mode & unix.S_IFMT; err == nil && kind != unix.S_IFDIR && kind != unix.S_IFREG {
		err = api.Errorf(api.CodeInvalidPath, "the host path %q is neither a regular file nor a directory", want.HostPath)
	}
	if err != nil {
		unix.Close(v.source)
	}
	v.ReadOnly = want.ReadOnly || root.readOnly || fs.Flags&unix.ST_RDONLY != 0
	return v, err
}

// nearest returns the deepest root that a clean path is written beneath, and the rest of the path.
func (roots VolumeRoots) nearest(path string) (nearest *volumeRoot, beneath string) {
	for i, root := range roots {
		for _, dir := range [...]string{root.given, root.real} {
			if rest, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(rest) && (nearest == nil || len(root.real) > len(nearest.real)) {
				nearest, beneath = &roots[i], rest
			}
		}
	}
	return nearest, beneath
}

// resolve finds a path without opening what is there.
func resolve(dir int, path string, how uint64) (fd int, err error) {
	// A rename or mount anywhere on the host makes the kernel give up on a "..".
	const attempts = 256
	for range attempts {
		fd, err = unix.Openat2(dir, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: how | unix.RESOLVE_NO_MAGICLINKS})
		if !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

// pathError types the failures that a request's path can cause.
func pathError(action string, err error) error {
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENOENT:
		return api.Errorf(api.CodePathNotFound, "%s: %w", action, err)
	case unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EXDEV:
		return api.Errorf(api.CodeInvalidPath, "%s: %w", action, err)
	case unix.EROFS, unix.EACCES, unix.EPERM:
		return api.Errorf(api.CodePermissionDenied, "%s: %w", action, err)
	}
	return fmt.Errorf("%s: %w", action, err)
}
