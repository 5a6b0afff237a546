package guest

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

func makeDir(absolute string, who owner) (*wire.FileInfo, error) {
	dir, made, err := makeDirs(absolute, who)
	if errors.Is(err, unix.ENOENT) {
		err = unix.ENOTDIR // a link that dangles is in the way
	}
	if err != nil {
		return nil, err
	}
	if unix.Close(dir); !made {
		return nil, api.Errorf(api.CodePathExists, "the directory %q exists", absolute)
	}
	return stat(absolute)
}

func move(from, to string, who owner) (*wire.FileInfo, error) {
	source, name, err := openParent(from)
	if err != nil {
		return nil, err
	}
	defer unix.Close(source)
	// First, so that a wrong source leaves no new parents behind.
	if err := unix.Fstatat(source, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	}
	parentPath, newName := splitEntry(to)
	parent, _, err := makeDirs(parentPath, who)
	if err != nil {
		return nil, err
	}
	defer unix.Close(parent)
	if err := unix.Renameat(source, name, parent, newName); err != nil {
		return nil, err
	}
	return newDescriber().describe(parent, newName, path.Clean(to))
}

func remove(peer *transferStream, absolute string) error {
	dir, name, err := openParent(absolute)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(dir)
	if name == "." || name == ".." {
		return api.Errorf(api.CodeInvalidPath, "%q cannot be removed: it is the root, or ends in a dot or two", absolute)
	}
	return removeTree(peer, dir, name, 0)
}

// maxTreeDepth is as deep as a path can reach. Each level holds a descriptor.
const maxTreeDepth = api.MaxPathBytes / 2

func removeTree(peer *transferStream, parent int, name string, depth int) error {
	if err := peer.yield(); err != nil {
		return err
	}
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.ENOTEMPTY
	}
	// The workload may add entries meanwhile, and may never stop.
	for tries := 3; tries > 0 && errors.Is(err, unix.ENOTEMPTY); tries-- {
		if err = emptyDir(peer, parent, name, depth); err != nil {
			break
		}
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func emptyDir(peer *transferStream, parent int, name string, depth int) error {
	if depth > maxTreeDepth {
		return unix.ENAMETOOLONG
	}
	if isKernelMount(parent, name) {
		return unix.EBUSY
	}
	dir, err := openAt(parent, name, asDirectory|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return eachName(dir, func(child string) error { return removeTree(peer, dir, child, depth+1) })
}
