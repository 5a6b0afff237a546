package delta

import (
	"context"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/userns"
)

// Source is a sandbox's root, in which nothing runs.
type Source struct {
	Lower []string
	// Upper is its writable layer, and Index overlayfs's index of that, or "".
	Upper, Index string
	// Saved show, over Lower, what Upper did at Since. With no Since, there are none.
	Saved []string
	Since *Baseline
}

// Baseline is what the next capture needs to know of one. It has an entry for each directory, and none for files.
type Baseline struct {
	time     time.Time // every later change has at least this change time
	bootedAt time.Time // which moves only if the clock is set
	paths    map[dirID]string
	byOrigin map[string]string
}

type dirID struct {
	inode uint64
	born  unix.StatxTimestamp
}

// capture tells what has changed in a writable layer. Its methods take nil, for a stack without one.
type capture struct {
	upper       *layer
	since, next *Baseline
	newest      time.Time
	links       *linkIndex
}

// Capture fills the empty directory dst so that, over Lower and Saved, it shows what Upper does over
// Lower. It copies only the files that have changed. Since stays good, whatever comes of this.
func Capture(ctx context.Context, dst string, src Source) (*Baseline, Stats, error) {
	var o opener
	defer o.close()
	lower := o.over(stack{}, src.Lower...)
	w := &writer{copier: copier{ctx: ctx, into: o.layer(dst)}, before: o.over(lower, src.Saved...), after: o.over(lower, src.Upper)}
	c := &capture{upper: w.after.layers[len(src.Lower)], since: &Baseline{}, next: &Baseline{paths: map[dirID]string{}, byOrigin: map[string]string{}}}
	c.upper.restless = userns.Rootless() // which may have only signals to stop a workload with
	if src.Since != nil {
		*c.since = *src.Since
	}
	if c.next.bootedAt = bootTime(); c.next.bootedAt.Sub(c.since.bootedAt).Abs() > time.Millisecond {
		c.since.time = time.Time{} // change times say nothing
	}
	w.capture, w.opened = c, c.protect
	var index *layer
	if src.Index != "" {
		index = o.layer(src.Index)
	}
	err := o.err
	if err == nil && index != nil {
		c.links, err = readLinkIndex(ctx, index, lower, c.isOld)
	}
	if err == nil {
		err = w.writeRoot()
	}
	if err != nil {
		return nil, Stats{}, err
	}
	// Files are stamped by a clock that moves in ticks. One that is far ahead was stamped before the clock was set back.
	const longestTick = 20 * time.Millisecond
	for c.next.time = clock(unix.CLOCK_REALTIME_COARSE); !c.next.time.After(c.newest) && c.newest.Sub(c.next.time) < longestTick; {
		time.Sleep(200 * time.Microsecond)
		c.next.time = clock(unix.CLOCK_REALTIME_COARSE)
	}
	return c.next, w.Stats, nil
}

func clock(id int32) time.Time {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // these clocks always exist
	return time.Unix(now.Unix())
}

// bootTime takes the best of a few readings, as the thread may be put aside between the two clocks.
func bootTime() (booted time.Time) {
	for range 3 {
		if reading := clock(unix.CLOCK_REALTIME).Add(-time.Duration(clock(unix.CLOCK_MONOTONIC).UnixNano())); reading.After(booted) {
			booted = reading
		}
	}
	return booted
}

// isOld reports whether a file of the writable layer is as it was at the last capture.
func (c *capture) isOld(f *file) bool {
	changed := time.Unix(f.Ctime.Sec, int64(f.Ctime.Nsec))
	if changed.After(c.newest) {
		c.newest = changed
	}
	return !c.since.time.IsZero() && changed.Before(c.since.time)
}

// visitDir is as writer.sourcePath, and notes the directory for the next capture.
func (c *capture) visitDir(dir *node) (source string, known bool) {
	if dir.layer == c.upper {
		id := dirID{dir.Ino, dir.Btime}
		if c.next.paths[id] = dir.shownAt; dir.origin != "" {
			c.next.byOrigin[dir.origin] = dir.shownAt
		}
		if source, known = c.since.paths[id]; known {
			return source, true
		}
	}
	// It was not in the writable layer then, so it was wherever its nearest ancestor there had taken it.
	for above := dir.origin; above != "" && above != "/"; above = path.Dir(above) {
		if moved, found := c.since.byOrigin[above]; found {
			return moved + strings.TrimPrefix(dir.origin, above), false
		}
	}
	return dir.origin, false
}

// visitFile returns the file that is shown for f, and whether was is a copy of it as it is now. Moving or
// linking a file changes it, so an old one in a known directory has been there all along.
func (c *capture) visitFile(f *file, was *node, knownDir bool) (_ *file, unchanged bool, err error) {
	if c == nil {
		return f, false, nil
	}
	if f.layer != c.upper {
		indexed, err := c.links.copyOf(f)
		if indexed == nil {
			return f, false, err
		}
		f, knownDir = indexed, true
	}
	return f, c.isOld(f) && knownDir && was != nil && was.kind() == f.kind(), nil
}

// protect makes sure that a store through a shared mapping will stamp the file again, which it does not
// while the page is dirty. A read lease is refused for a file that is open for writing, as a mapped one is.
func (c *capture) protect(fd int) error {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return err
	}
	return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
}

func (c *capture) linkedNames(dir *node) []string {
	if c == nil || c.links == nil {
		return nil
	}
	return c.links.namesIn(dir)
}
