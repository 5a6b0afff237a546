// Package verdict keeps what a verifier's steps leave running from its reward files.
//
// A test script runs the agent's code, and then writes the reward. That code must not get the last word by staying
// behind. So fanotify holds up each open in the verdict's directory until the opener's ancestry has been judged.
package verdict

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/task"
)

// Guard watches one verifier. The first process to open its directory is taken for the test script.
type Guard struct {
	watcher *Watcher
	dir     int
	mounts  [2]uint64 // of the directory, and of the script
	guest   int

	mu       sync.Mutex
	script   process
	barred   map[process]bool
	files    map[fileID]*file
	opens    int            // so far
	named    map[string]int // by reward file: which of the opens was its last, but for reads that have ended
	refused  string         // the name of the first process that was
	tampered string
}

// fileID tells a file from a later one with its number.
type fileID struct {
	inode uint64
	born  unix.StatxTimestamp
}

type file struct {
	lastOpen   int
	lastOpener process
	namedUntil int // what its name's last open was before that
	stillOpen  int
	foreign    bool // a process that had no say has opened it
}

func identify(fd int) (id fileID, st unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_BTIME|unix.STATX_MNT_ID, &st)
	return fileID{st.Ino, st.Btime}, st, err
}

// opening reports whether a process may open a file of the directory.
func (g *Guard) opening(pid, fd int, id fileID) bool {
	line := ancestry(pid, g.guest)
	link, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	name := strings.TrimSuffix(path.Base(link), " (deleted)")
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.script == (process{}) && len(line) == 1 {
		g.script = line[0]
	}
	hasSay := len(line) > 0 && line[len(line)-1] == g.script && !slices.ContainsFunc(line, func(p process) bool { return g.barred[p] })
	isVerdict := name == task.RewardText || name == task.RewardJSON
	if isVerdict && !hasSay {
		if g.refused == "" {
			g.refused = programOf(pid)
		}
		return false
	}
	f := g.files[id]
	if f == nil {
		f = new(file)
		g.files[id] = f
	}
	if f.foreign = f.foreign || !hasSay; isVerdict {
		held := f.stillOpen > 0 && !slices.Contains(line, f.lastOpener) && (len(line) == 1 || !areWorkers(line[1], line[0], f.lastOpener))
		if f.lastOpen != 0 && (f.lastOpen < g.named[name] || held) {
			g.tampered = name + " was swapped, or held open, by an earlier step"
		}
		f.namedUntil, g.named[name] = g.named[name], g.opens+1
		for _, p := range elders(line) {
			g.barred[p] = true
		}
	}
	if g.opens++; hasSay {
		f.lastOpener = line[0]
	}
	f.lastOpen, f.stillOpen = g.opens, f.stillOpen+1
	return true
}

func (g *Guard) closed(id fileID, couldWrite bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f := g.files[id]
	if f == nil || f.stillOpen == 0 {
		return
	}
	if f.stillOpen--; couldWrite || f.stillOpen > 0 {
		return
	}
	for name, last := range g.named {
		if last == f.lastOpen { // a filter reads the old verdict after its shell has opened the new one
			g.named[name] = f.namedUntil
		}
	}
}

func (g *Guard) scriptChanged() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tampered = task.TestScript + " was written to while it ran"
}

// Refused returns the name of the first process that was kept from a reward file, or "".
func (g *Guard) Refused() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.refused
}

// Read returns a reward file, once the test script has ended. One that is missing is fs.ErrNotExist.
func (g *Guard) Read(name string) ([]byte, error) {
	// By name first, as opening anything but a regular file could do anything.
	place, err := unix.Openat(g.dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, fmt.Errorf("find the verdict: %w", err)
	}
	defer unix.Close(place)
	id, st, err := identify(place)
	if err != nil {
		return nil, err
	} else if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, api.Errorf(api.CodeInvalidVerdict, "%s is not a regular file", name)
	}
	// This open is judged too, after all that came before it.
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(place), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EPERM) {
		return nil, errTampered("a process holds a lease on " + name)
	} else if err != nil {
		return nil, fmt.Errorf("open the verdict: %w", err)
	}
	contents := os.NewFile(uintptr(fd), name)
	defer contents.Close()
	if err := g.check(name, id); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(contents, api.MaxTaskTextBytes+1))
}

func (g *Guard) check(name string, id fileID) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch f := g.files[id]; {
	case g.tampered != "":
		return errTampered(g.tampered)
	case f == nil || f.foreign || f.lastOpen < g.named[name]:
		return errTampered(name + " is not the file that the verifier wrote last")
	case f.stillOpen > 0:
		return errTampered("a process that the verifier left running has " + name + " open")
	}
	return nil
}

func errTampered(how string) error {
	return api.Errorf(api.CodeVerdictTampered, "the verdict cannot be trusted: %s", how)
}
