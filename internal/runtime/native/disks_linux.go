package native

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/disk"
)

// A recycled disk waits only briefly for its next blank, so that an idle node holds none.
const (
	maxSpareDisks = 64
	spareDiskLife = 250 * time.Millisecond
)

type spareDisks struct {
	mu      sync.Mutex
	waiting []*spareDisk
	closing sync.WaitGroup
	loops   map[int]bool // every device that has been used
}

type spareDisk struct {
	disk   *disk.Disk
	expiry *time.Timer
}

// offer reports whether it has taken the disk.
func (s *spareDisks) offer(d *disk.Disk) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) >= maxSpareDisks {
		return false
	}
	spare := &spareDisk{disk: d}
	s.closing.Add(1)
	spare.expiry = time.AfterFunc(spareDiskLife, func() {
		defer s.closing.Done()
		s.mu.Lock()
		s.waiting = slices.DeleteFunc(s.waiting, func(other *spareDisk) bool { return other == spare })
		s.mu.Unlock()
		d.Close()
		_, _ = disk.Released(d.ID) // only to offer the device to the next disk
	})
	s.waiting = append(s.waiting, spare)
	return true
}

// take returns a spare disk of that size, or nil.
func (s *spareDisks) take(bytes int64) *disk.Disk {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, spare := range s.waiting {
		if spare.disk.Size == bytes && spare.expiry.Stop() {
			s.waiting = slices.Delete(s.waiting, i, i+1)
			s.closing.Done()
			return spare.disk
		}
	}
	return nil
}

// drain closes them all, once no more are offered.
func (s *spareDisks) drain() {
	s.mu.Lock()
	for _, spare := range s.waiting {
		if spare.expiry.Stop() {
			spare.expiry.Reset(0)
		}
	}
	s.mu.Unlock()
	s.closing.Wait()
}

func (s *spareDisks) noteLoop(number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loops == nil {
		s.loops = map[int]bool{}
	}
	s.loops[number] = true
}

// trimLoops removes the idle loop devices that a burst has left. The first few stay, as removal is
// slow and the next run wants them.
func (s *spareDisks) trimLoops() {
	if loops := slices.DeleteFunc(slices.Collect(maps.Keys(s.loops)), func(number int) bool { return number < maxSpareDisks }); len(loops) > 0 {
		disk.Trim(loops)
	}
}

func (b *Box) makeDisk() (err error) {
	if b.rt.waived(WaiveDiskQuota) {
		return b.makePlainDisk()
	}
	d := b.rt.spareDisks.take(b.resources.DiskBytes)
	if d == nil && b.rt.cfg.Encrypt {
		d, err = disk.NewEncrypted(b.rt.disksDir(), b.resources.DiskBytes)
	} else if d == nil {
		d, err = disk.New(b.rt.disksDir(), b.resources.DiskBytes)
	}
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return api.Errorf(api.CodeNodeDiskFull, "the node's disk is full: %w", err)
	}
	if err != nil {
		return err
	}
	b.disk, b.diskID = d, &d.ID
	b.rt.spareDisks.noteLoop(d.Loop)
	b.trafficBefore, err = disk.TrafficOf(d.Loop)
	return err
}

func (r *Runtime) checkEncryption() error {
	if !r.cfg.Encrypt {
		return nil
	}
	if r.waived(WaiveDiskQuota) {
		return api.Errorf(api.CodeHostUnsupported, "encryption needs a loop device for each sandbox, and this node waives %s", WaiveDiskQuota)
	}
	d, err := disk.NewEncrypted(r.disksDir(), disk.MinSize)
	if errors.Is(err, disk.ErrNoEncryption) {
		return api.Errorf(api.CodeHostUnsupported, "%w", err)
	} else if err != nil {
		return nil // a full disk, say, which is for creates to report
	}
	return d.Close()
}

// plainDiskDir is the writable layer's place where the disk quota is waived.
func (b *Box) plainDiskDir() string { return filepath.Join(b.rt.disksDir(), b.group.Name()) }

func (b *Box) makePlainDisk() error {
	for _, name := range [...]string{"upper", "work", "lower", "root"} {
		dir := filepath.Join(b.plainDiskDir(), name)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return err
		}
	}
	mount, err := unix.OpenTree(unix.AT_FDCWD, b.plainDiskDir(), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		b.disk = &disk.Disk{Mount: mount}
	}
	return err
}

// removeDisk returns once the box's files, and the mounts that showed them, are gone.
func (b *Box) removeDisk(ctx context.Context) error {
	if d := b.disk; d != nil {
		// The kernel may tie a disk's cached pages to the cgroup that limited it.
		if b.disk = nil; b.diskID != nil && !b.resources.limitsIO() && d.Recycle() && b.rt.spareDisks.offer(d) {
			b.diskID = nil
			return nil
		}
		disk.Discard(d.Mount)
		d.Close()
	}
	if b.diskID == nil {
		return os.RemoveAll(b.plainDiskDir())
	}
	return poll(ctx, "the sandbox's disk is released", func() (bool, error) { return disk.Released(*b.diskID) })
}
