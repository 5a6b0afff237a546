package native

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// datasetVolume has nothing of the host's to open. Its layers come with the Spec.
func datasetVolume(want api.Volume) Volume {
	return Volume{Volume: api.Volume{Dataset: want.Dataset, Path: filepath.Clean(want.Path), ReadOnly: true}, source: -1}
}

// mountDatasets fills the places that cloneVolumes has left for them. It comes after the root, while the stage is there.
func (a *attachment) mountDatasets(datasets map[string][]string) (err error) {
	for i, m := range a.hostMounts {
		if m.dataset == "" {
			continue
		}
		if a.hostMounts[i].fd, err = a.mountReadOnly("dataset", datasets[m.dataset]); err != nil {
			return fmt.Errorf("%s: %w", m.dataset, err)
		}
	}
	return nil
}

func (r *Runtime) emptyLayer() string { return filepath.Join(r.PlatformLayer(), "proc") }

// mountReadOnly returns a detached overlay with no writable layer. All sandboxes share the cache of the files
// beneath it, but not their locks, as they would through a bind mount.
func (a *attachment) mountReadOnly(source string, dirs []string) (int, error) {
	if len(dirs) == 1 { // without a writable layer, overlayfs wants two
		dirs = []string{a.box.rt.emptyLayer(), dirs[0]}
	}
	a.layers = nil
	for _, dir := range dirs {
		if _, err := a.stageLayer(SavedLayer{Dir: dir}); err != nil {
			return -1, err
		}
	}
	slices.Reverse(a.layers)
	marks := "redirect_dir=follow"
	if a.box.rt.rootless {
		marks = "userxattr"
	}
	options := "lowerdir=" + strings.Join(a.layers, ":") + ",metacopy=off,xino=auto," + marks
	if len(options) >= unix.Getpagesize() {
		return -1, api.Errorf(api.CodeInvalidImage, "%d layers are more than one mount can hold", len(dirs))
	}
	disk := a.box.disk.Mount
	if err := asHostID(a.owner(), func() error {
		return unix.Mount(source, strconv.Itoa(disk)+"/root", "overlay", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, options)
	}); err != nil {
		return -1, err
	}
	return a.keep(unix.OpenTree(disk, "root", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC))
}
