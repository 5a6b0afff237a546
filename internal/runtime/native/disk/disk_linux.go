// Package disk makes a sandbox's writable filesystem: an ext4 of a fixed size, on a loop device, in a file
// with no name. Only its mounts keep it alive, so it vanishes with the last one, even after a crash.
package disk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sizes that New accepts.
const (
	MinSize = 1 << 20
	MaxSize = 8 << 40
)

// Disk is an empty filesystem but for the root-owned directories upper, work, lower, root and lost+found.
type Disk struct {
	// Mount is the close-on-exec descriptor of a detached mount that is not ID-mapped; -1 after Close.
	Mount int
	// Loop is the N of /dev/loopN.
	Loop int
	// ID is what Released takes.
	ID Identity
	// Size is what New was asked for.
	Size int64

	whenNew freeSpace
	uses    int
}

// New makes a disk of at most sizeBytes, stored sparsely on the filesystem of dir.
func New(dir string, sizeBytes int64) (*Disk, error) { return newUnnamed(dir, sizeBytes, nil) }

func newUnnamed(dir string, sizeBytes int64, key *Key) (*Disk, error) {
	if sizeBytes < MinSize || sizeBytes > MaxSize {
		return nil, fmt.Errorf("disk size %d is not between %d and %d bytes", sizeBytes, MinSize, int64(MaxSize))
	}
	backing, err := unix.Open(dir, unix.O_TMPFILE|unix.O_EXCL|unix.O_RDWR|unix.O_NOATIME|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, fmt.Errorf("create a disk file in %s: %w", dir, err)
	}
	defer unix.Close(backing)
	return newIn(backing, sizeBytes, key)
}

// newIn makes a disk in an empty file. The key may be nil.
func newIn(backing int, sizeBytes int64, key *Key) (*Disk, error) {
	layout := newLayout(sizeBytes)
	layout.encrypts = key != nil
	if err := unix.Ftruncate(backing, layout.bytes()); err != nil {
		return nil, fmt.Errorf("grow a disk file to %d bytes: %w", layout.bytes(), err)
	}

	device, err := attach(backing)
	if err != nil {
		return nil, err
	}
	defer device.close()
	id, err := device.identity(backing)
	if err != nil {
		return nil, err
	}
	// Only now, as attaching syncs the file.
	image := layout.format()
	if n, err := unix.Pwrite(backing, image, 0); n < len(image) {
		return nil, fmt.Errorf("format a disk file: %w", cmp.Or[error](err, unix.ENOSPC))
	}
	// udev may have read the device while it was blank.
	_ = unix.Fadvise(device.fd, 0, 0, unix.FADV_DONTNEED)
	mount, err := device.mount(disposable)
	if err != nil {
		return nil, err
	}
	// One read now spares the overlay's mount several.
	_ = unix.Fadvise(device.fd, 0, int64(len(image)), unix.FADV_WILLNEED)
	d := &Disk{Mount: mount, Loop: device.number, ID: id, Size: sizeBytes}
	if key != nil {
		d.uses, err = maxUses, key.unlock(mount, "upper", "work")
	}
	if err == nil {
		d.whenNew, err = freeSpaceOf(mount)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *loopDevice) mount(flags []string) (int, error) {
	if err := d.seal(); err != nil {
		return -1, err
	}
	// Whoever lost the race for this device may still have it open for writing.
	return retryRaces(func() (int, error) { return detachedMount("ext4", d.path(), flags) }, unix.EBUSY)
}

// Close closes Mount. The disk lives on while it is mounted anywhere. Close may be repeated, but not concurrently.
func (d *Disk) Close() error {
	if d.Mount < 0 {
		return nil
	}
	mount := d.Mount
	d.Mount = -1
	if err := unix.Close(mount); err != nil {
		return fmt.Errorf("close the mount of loop%d: %w", d.Loop, err)
	}
	return nil
}

// disposable are the mount options of a filesystem that never has to survive a crash.
//
// They leave out discard: without a journal it is synchronous, and makes deleting a tree several times slower.
// So the host gets space back only when the whole disk goes.
var disposable = []string{
	"nobarrier",                 // a flush would fsync the backing file
	"noauto_da_alloc",           // replacing a file need not write it out
	"noinit_itable",             // a sparse file already reads as zeros
	"no_prefetch_block_bitmaps", // starts a thread and fills memory for every group
	"noblock_validity",          // a tree node per group, against corrupt images; nobody else writes ours
	"nombcache",                 // a hash table per mount, to share attribute blocks
}

func detachedMount(fsType, source string, flags []string) (int, error) {
	config, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("open filesystem type %s: %w", fsType, err)
	}
	defer unix.Close(config)
	if err := unix.FsconfigSetString(config, "source", source); err != nil {
		return -1, fmt.Errorf("set %s source %s: %w", fsType, source, err)
	}
	for _, flag := range flags {
		if err := unix.FsconfigSetFlag(config, flag); err != nil {
			return -1, fmt.Errorf("set %s option %s: %w", fsType, flag, err)
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, fmt.Errorf("load %s from %s: %w", fsType, source, err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("mount %s from %s: %w", fsType, source, err)
	}
	return mount, nil
}

const (
	ioctlGetLabel   = 0x81009431 // FS_IOC_GETFSLABEL
	ioctlShutdown   = 0x8004587d // EXT4_IOC_SHUTDOWN
	shutdownNoFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH

	// Writing back less than this takes a few milliseconds, which is not worth a kernel alert.
	discardAbove = 4 << 20
)

// Discard makes the coming unmount quick: if the disk holds much, it drops unwritten data and fails all later
// I/O. mountFD may be an O_PATH descriptor. Discard is only a shortcut, so it reports no error, and it leaves
// alone any filesystem that New did not make.
func Discard(mountFD int) {
	var usage unix.Statfs_t
	if unix.Fstatfs(mountFD, &usage) != nil || usage.Type != unix.EXT4_SUPER_MAGIC {
		return
	}
	if (usage.Blocks-usage.Bfree)*blockSize+(usage.Files-usage.Ffree)*inodeSize < discardAbove {
		return
	}
	root, err := unix.Openat(mountFD, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(root)
	if hasOurLabel(root) {
		_ = unix.IoctlSetPointerInt(root, ioctlShutdown, shutdownNoFlush)
	}
}

func hasOurLabel(fd int) bool {
	var label [256]byte
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlGetLabel, uintptr(unsafe.Pointer(&label)))
	return errno == 0 && bytes.HasPrefix(label[:], []byte(volumeLabel+"\x00"))
}

func isAny(err error, errnos ...unix.Errno) bool {
	for _, errno := range errnos {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}
