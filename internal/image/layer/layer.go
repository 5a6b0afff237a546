//go:build linux

// Package layer turns layer tars into directories that overlayfs can stack.
//
// Unpack looks at no other layer, so its result is the same in every image and can be stored once
// and made in parallel. What a tar leaves to the layers beneath it is noted in its Facts, and
// PlanPatch turns those into a small extra layer for one particular stack.
package layer

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// The bounds on one layer.
const (
	MaxBytes   = 256 << 30 // of its tar, and of its files with their holes
	MaxEntries = 4 << 20
	MaxDepth   = 512

	maxDirectoryBytes = 512 << 20 // memory for directories, whose attributes are applied last
	maxFactBytes      = 32 << 20  // paths kept in Facts
	maxSymlinkHops    = 40
)

const (
	whiteoutPrefix = ".wh."
	reservedPrefix = ".wh..wh."
	opaqueMarker   = ".wh..wh..opq"
)

func opaqueXattr() string { return userns.Mark("opaque") }
func originXattr() string { return userns.Mark("origin") }

// Facts is what stacking a layer needs to know beyond its directory.
type Facts struct {
	// Bytes estimates the disk that the directory takes.
	Bytes int64 `json:"bytes"`
	// HidesLower reports an opaque marker at the root. Overlayfs ignores that one, so the layers
	// beneath must be left out of the stack.
	HidesLower bool `json:"hides_lower,omitempty"`
	// ImpliedDirs have contents in the tar but no entry of their own. Parents come first.
	ImpliedDirs []Path `json:"implied_dirs,omitempty"`
	// LowerLinks are hard links to files that the tar does not hold.
	LowerLinks []Link `json:"lower_links,omitempty"`
	// IndexDigest is that of a lazy layer's index.
	IndexDigest string `json:"index_digest,omitempty"`
}

// Link is a hard link.
type Link struct {
	Path   Path `json:"path"`
	Target Path `json:"target"`
}

// Path is relative to a layer's root. It is quoted as text, because JSON would mangle a name that
// is not UTF-8.
type Path string

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) { return []byte(strconv.Quote(string(p))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	plain, err := strconv.Unquote(string(text))
	*p = Path(plain)
	return err
}

// Reserve is asked before a layer grows by that much disk. Its error ends the work.
type Reserve func(bytes int64) error

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidImage, format, args...)
}

func tooLarge(format string, args ...any) error {
	return api.Errorf(api.CodeTooLarge, format, args...)
}

// entryError names the entry, and blames the kernel's refusals on the tar or on the host.
func entryError(name string, err error) error {
	err = fmt.Errorf("entry %.200q: %w", name, err)
	errno, _ := errors.AsType[unix.Errno](err)
	if api.CodeOf(err) != "" {
		return err
	}
	switch errno {
	case unix.ENAMETOOLONG, unix.EINVAL, unix.EMLINK, unix.ERANGE, unix.E2BIG, unix.EFBIG:
		return invalid("%w", err)
	case unix.EPERM, unix.EOPNOTSUPP, unix.ENOSYS:
		return api.Errorf(api.CodeHostUnsupported,
			"%w (the store needs a filesystem with extended attributes and ACLs that is not itself an overlay)", err)
	}
	return err
}
