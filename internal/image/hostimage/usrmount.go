//go:build linux

package hostimage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// Without root there are no redirects, and nothing of the host's /usr can be copied up, as its owner has no ID.
// So the bottom layer is a directory in which /usr is mounted read-only, and the top one has nothing of it.

// WithoutUsr returns the plan of that top layer. What it copies from the host is root's.
func (p *Plan) WithoutUsr() *Plan {
	bare := &Plan{root: p.root}
	for _, e := range p.entries {
		if strings.HasPrefix(e.Name, "usr/") || strings.HasPrefix(e.Name, ".wh.") {
			continue
		}
		if e.Uid != userID || e.Name != "home/user" {
			e.Uid, e.Gid = 0, 0
		}
		bare.entries = append(bare.entries, e)
	}
	return bare
}

// UsrLayer returns the place of that bottom layer in a node's data directory.
func UsrLayer(dataDir string) string { return filepath.Join(dataDir, "host", "layer") }

// MountUsr makes it, and returns the places that it has covered, as paths from /usr. It lasts until UnmountUsr, or the end of this mount namespace.
func MountUsr(dataDir string) (covered []string, _ error) {
	usr, err := filepath.EvalSymlinks("/usr")
	if err != nil {
		return nil, api.Errorf(api.CodeHostUnsupported, "the host has no /usr: %w", err)
	}
	p, target := &Plan{Usr: usr, root: "/"}, filepath.Join(UsrLayer(dataDir), "usr")
	covers := coversIn(dataDir)
	UnmountUsr(dataDir)
	if err := errors.Join(p.moveUsr(), p.maskState(), os.MkdirAll(target, 0o755), os.Chmod(target, 0o755),
		os.MkdirAll(covers[true], 0o755), os.Chmod(covers[true], 0o755), os.WriteFile(covers[false], nil, 0o644)); err != nil {
		return nil, err
	}
	hidden, err := p.hiddenPlaces(dataDir)
	if err != nil {
		return nil, err
	}
	// A user namespace may not leave out the mounts beneath, so they are covered.
	err = errors.Join(unix.Mount(usr, target, "", unix.MS_BIND|unix.MS_REC, ""), unix.Mount("", target, "", unix.MS_PRIVATE|unix.MS_REC, ""))
	for i := 0; err == nil && i < len(hidden); i++ {
		place := strings.TrimPrefix(hidden[i], "/usr")
		// One that is not there is beneath a cover, or out of this user's reach.
		if info, missing := os.Lstat(target + place); missing == nil && info.Mode()&os.ModeSymlink == 0 {
			err = unix.Mount(covers[info.IsDir()], target+place, "", unix.MS_BIND, "")
			covered = append(covered, place)
		}
	}
	if err == nil {
		err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV})
	}
	if err != nil {
		UnmountUsr(dataDir)
		return nil, fmt.Errorf("mount /usr for the host image: %w", err)
	}
	return covered, nil
}

// coversIn names an empty directory and an empty file, by whether what they hide is a directory.
func coversIn(dataDir string) map[bool]string {
	return map[bool]string{true: UsrLayer(dataDir) + "-covers/directory", false: UsrLayer(dataDir) + "-covers/file"}
}

// CheckUsrOverlay says why that mount can be no overlay's layer, as when the host has mounts beneath /usr.
func CheckUsrOverlay(dataDir string) error {
	empty := coversIn(dataDir)[true]
	escape := strings.NewReplacer(`\`, `\\`, ":", `\:`, ",", `\,`).Replace
	if err := unix.Mount("overlay", empty, "overlay", unix.MS_RDONLY, "userxattr,lowerdir="+escape(empty)+":"+escape(UsrLayer(dataDir)+"/usr")); err != nil {
		return fmt.Errorf("mount an overlay of /usr: %w", err)
	}
	return unix.Unmount(empty, unix.MNT_DETACH)
}

// UnmountUsr may be repeated.
func UnmountUsr(dataDir string) {
	_ = unix.Unmount(filepath.Join(UsrLayer(dataDir), "usr"), unix.MNT_DETACH) // it may not be mounted
}

// hiddenPlaces lists, as paths from /usr and parents first, all that root's host image would not show, and the node's own directory.
func (p *Plan) hiddenPlaces(dataDir string) ([]string, error) {
	_, hidden := p.Mounts()
	children, errChildren := os.ReadDir(p.Usr)
	for _, child := range children {
		if !slices.Contains(p.moved, child.Name()) {
			hidden = append(hidden, "/usr/"+child.Name())
		}
	}
	dataDir, errData := filepath.EvalSymlinks(dataDir)
	mounts, errMounts := os.ReadFile("/proc/self/mounts")
	unescape, others := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace, []string{dataDir}
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			others = append(others, unescape(fields[1]))
		}
	}
	for _, other := range others {
		if place, inside := strings.CutPrefix(other, p.Usr+"/"); inside {
			hidden = append(hidden, "/usr/"+place)
		}
	}
	slices.Sort(hidden)
	return slices.Compact(hidden), errors.Join(errChildren, errData, errMounts)
}
