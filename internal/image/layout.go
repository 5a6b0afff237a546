//go:build linux

package image

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
)

const formatVersion = 2

// layout is the store's directory:
//
//	format                 formatVersion
//	layers/ID/             an unpacked layer
//	facts/ID               its facts; written after a sync, so a layer without them is half-made
//	images/HASH            a record, under the hash of its name; its mtime is its last use
//	images/HASH.evicted    what remains of an evicted import
//	pins.json              the names that are never evicted
//	trust/ID               an image's dossier; ID.found has what its scan found
//	tier/                  receipts for the layers that have a copy in the tier repository
//	tmp/                   work in progress, and what is being deleted
//
// Format 2 added lazy layers, whose files lazy.Host describes. A store of format 1 needs no change.
type layout string

const evictedSuffix = ".evicted"

func (l layout) layers() string { return filepath.Join(string(l), "layers") }
func (l layout) facts() string  { return filepath.Join(string(l), "facts") }
func (l layout) images() string { return filepath.Join(string(l), "images") }
func (l layout) tmp() string    { return filepath.Join(string(l), "tmp") }

// newSpool names a directory that is not there yet.
func (l layout) newSpool() string { return filepath.Join(l.tmp(), "blocks-"+rand.Text()) }

func (l layout) layer(id string) Layer      { return Layer{ID: id, Dir: filepath.Join(l.layers(), id)} }
func (l layout) factsFile(id string) string { return filepath.Join(l.facts(), id) }

func (l layout) recordFile(name string) string {
	return filepath.Join(l.images(), fmt.Sprintf("%x", sha256.Sum256([]byte(name))))
}

func (l layout) prepare() error {
	formatFile := filepath.Join(string(l), "format")
	text, err := os.ReadFile(formatFile)
	fresh := errors.Is(err, fs.ErrNotExist)
	if err != nil && !fresh {
		return err
	}
	version := strings.TrimSpace(string(text))
	current := version == strconv.Itoa(formatVersion)
	if !fresh && !current && version != "1" {
		return api.Errorf(api.CodeHostUnsupported, "%s has format %.20q and this release reads format %d: use a newer release", l, version, formatVersion)
	}
	if fresh {
		if err := l.checkVacant(); err != nil {
			return err
		}
	}
	for _, dir := range []string{string(l), l.layers(), l.facts(), l.images(), l.tmp()} {
		// Layers hold setuid programs, which the host's users must not reach.
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700)); err != nil {
			return err
		}
	}
	// Every file of every layer would inherit it.
	err = unix.Removexattr(l.tmp(), "system.posix_acl_default")
	if err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("remove the default ACL of %s: %w", l.tmp(), err)
	}
	if current {
		return nil
	}
	draft := filepath.Join(l.tmp(), "format")
	if err := errors.Join(os.WriteFile(draft, fmt.Appendln(nil, formatVersion), 0o600), syncPaths(draft)); err != nil {
		return err
	}
	return errors.Join(os.Rename(draft, formatFile), syncPaths(string(l)))
}

// checkVacant keeps a mistyped directory's contents from being cleared as half-made work.
func (l layout) checkVacant() error {
	for _, dir := range []string{l.layers(), l.facts(), l.images(), l.tmp(), filepath.Join(string(l), "lazy")} {
		names, err := listDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if len(names) > 0 && !slices.Equal(names, []string{"format"}) {
			return api.Errorf(api.CodeInvalidRequest, "%s is no image store, yet %s is not empty", l, dir)
		}
	}
	return nil
}

func syncPaths(paths ...string) error {
	for _, path := range paths {
		if err := durable.Sync(path); err != nil {
			return err
		}
	}
	return nil
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func listDir(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(0)
}
