package rootless

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/runtime/stamp"
)

const membersVersion = 1

// members are the processes that have been started for a data directory.
type members struct {
	Version int      `json:"version"`
	Stamps  []string `json:"stamps"`
}

// Home is the one namespace of a data directory. A node has no power over sandboxes that were made from another,
// so it lasts for as long as a command or a sandbox is in it, and needs no process of its own.
type Home struct {
	DataDir string
	// Guests lists the first processes of the directory's sandboxes.
	Guests func() ([]int, error)
	// Subordinate is for New, if the namespace has ended.
	Subordinate bool
}

// Start runs a command there.
func (h Home) Start(c Command) (*Process, error) {
	if err := makeOwn(h.DataDir); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(h.DataDir, "namespace.json"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	var known members
	// Only a crash garbles it, and the guests tell of all that has outlived one.
	if json.NewDecoder(file).Decode(&known) == nil && known.Version > membersVersion {
		return nil, fmt.Errorf("%s has format %d, from a newer Sandlot", file.Name(), known.Version)
	}
	known.Stamps = slices.DeleteFunc(known.Stamps, func(s string) bool { return stamp.Find(s) == 0 })
	ns, err := h.open(known.Stamps)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	p, err := ns.Start(c)
	if err != nil {
		return nil, err
	}
	// It is written over in place, as the lock is the file's. The decoder stops before any old tail.
	if err := json.NewEncoder(io.NewOffsetWriter(file, 0)).Encode(members{membersVersion, append(known.Stamps, stamp.Of(p.pid))}); err != nil {
		_ = unix.Kill(p.pid, unix.SIGKILL) // our own unreaped child
		_, errWait := wait(p.pid)
		return nil, errors.Join(err, errWait)
	}
	return p, nil
}

// open asks the commands first: once they have all ended, no new guest can appear.
func (h Home) open(stamps []string) (*Namespace, error) {
	for _, s := range stamps {
		ns, err := namespaceIf(stamp.Find(s), func() bool { return stamp.Find(s) != 0 })
		if ns != nil || err != nil {
			return ns, err
		}
	}
	guests, err := h.Guests()
	if err != nil {
		return nil, err
	}
	for _, pid := range guests {
		ns, err := namespaceIf(pid, func() bool {
			again, _ := h.Guests() // it has just worked
			return slices.Contains(again, pid)
		})
		if err != nil {
			return nil, err
		} else if ns != nil {
			return ns.parent()
		}
	}
	return New(h.Subordinate)
}

// namespaceIf returns nil if the process has ended, as its ID may be another's by now.
func namespaceIf(pid int, lives func() bool) (*Namespace, error) {
	ns, err := namespaceOf(pid)
	if lives() && !errors.Is(err, os.ErrNotExist) {
		return ns, err
	}
	if ns != nil {
		ns.Close()
	}
	return nil, nil
}
