package native

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"golang.org/x/sys/unix"
)

// A dump's directory has these.
const (
	manifestFile = "dump.json"
	imagesDir    = "images" // CRIU's, with an empty parentDir if the dump is incremental
	parentDir    = "parent"
	programFile  = "guest"
	devDir       = "dev" // the files of /dev and /dev/shm, with the sandbox's own IDs

	dumpVersion = 1
)

// manifest says how a dump hangs on what CRIU leaves to us.
type manifest struct {
	Version int `json:"version"`
	// Mounts are the mount points that a restore takes from a new box. CRIU knows them by their index.
	Mounts []string `json:"mounts"`
	// Files are CRIU's keys for the guest's descriptors from wire.TreesFD on.
	Files []string `json:"files"`
	// Program is the same for its program, whose SHA-256 is Digest.
	Program string `json:"program"`
	Digest  string `json:"digest"`
	// Channel is the inode of the guest's end of the control channel.
	Channel uint64 `json:"channel"`
	Network bool   `json:"network,omitempty"`
	// BootID goes with the processes, to which a new one would say that their locks are stale.
	BootID []byte `json:"boot_id,omitempty"`
	// Trees has each command tree's processes, by their IDs in the sandbox.
	Trees map[string][]int `json:"trees"`
}

func readManifest(dir string) (*manifest, error) {
	m := new(manifest)
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err == nil {
		err = json.Unmarshal(data, m)
	}
	if err == nil && m.Version != dumpVersion {
		err = fmt.Errorf("the dump has format %d, from another Sandlot", m.Version)
	}
	return m, err
}

func (m *manifest) write(dir string) error {
	data, err := json.Marshal(m)
	return errors.Join(err, os.WriteFile(filepath.Join(dir, manifestFile), data, 0o600))
}

func mountKey(index int) string { return "m" + strconv.Itoa(index) }

// CheckCRIU says why Checkpoint and Restore cannot work, if so.
func (r *Runtime) CheckCRIU() error {
	if r.rootless {
		return NeedsRoot("memory snapshots or hibernation")
	}
	_, err := r.criu.Find()
	return err
}

// criuStage is where a private mount namespace has what CRIU needs. Restored processes go there
// under the sandbox's IDs, which have no way through the node's directories.
const criuStage = "/dev/shm"

// stage is one run of CRIU, on a thread that ends with it.
type stage struct {
	attachment
	options *rpc.CriuOpts
}

// onStage runs work on a new stage, where the dumps, newest first, are mounted one inside the other.
func (b *Box) onStage(dumps []SavedLayer, work func(*stage) error) error {
	done := make(chan error)
	inPrivateMounts(func(err error) {
		s := &stage{attachment: attachment{box: b}}
		if err == nil {
			err = s.build(dumps)
		}
		if err == nil {
			err = work(s)
		}
		s.close()
		done <- err
	})
	return <-done
}

func stagedDump(index int) string   { return criuStage + "/dump" + strconv.Itoa(index) }
func stagedImages(index int) string { return stagedDump(index) + "/" + imagesDir }

func (s *stage) build(dumps []SavedLayer) (err error) {
	unix.Umask(0o022) // this thread's alone
	mounts := make([]int, len(dumps))
	for i, dump := range dumps {
		if dump.Mount != nil {
			mounts[i], err = s.keep(dump.Mount())
		} else {
			mounts[i], err = s.keep(unix.OpenTree(unix.AT_FDCWD, dump.Dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC))
		}
		if err != nil {
			return fmt.Errorf("open a dump: %w", err)
		}
	}
	if err := unix.Mount("stage", criuStage, "tmpfs", inert, "mode=755"); err != nil {
		return fmt.Errorf("mount a stage at %s: %w", criuStage, err)
	}
	for i := len(dumps) - 1; i >= 0 && err == nil; i-- {
		err = mountAt(mounts[i], stagedDump(i))
		if err == nil && dumps[i].Mount != nil {
			err = unix.Mount(stagedDump(i)+"/"+dumps[i].Dir, stagedDump(i), "", unix.MS_BIND, "")
		}
		if err == nil && i < len(dumps)-1 {
			err = unix.Mount(stagedImages(i+1), stagedImages(i)+"/"+parentDir, "", unix.MS_BIND|unix.MS_REC, "")
		}
	}
	if err != nil {
		return fmt.Errorf("stage a dump: %w", err)
	}
	work, err := s.openDir(criuStage)
	s.options = &rpc.CriuOpts{
		WorkDirFd: work, TcpEstablished: new(true), FileLocks: new(true), LinkRemap: new(true),
		ManageCgroups: new(true), ManageCgroupsMode: rpc.CriuCgMode_IGNORE.Enum(),
		EmptyNs: new(uint32(unix.CLONE_NEWNET)), NetworkLock: rpc.CriuNetworkLockMethod_NFTABLES.Enum(),
	}
	return err
}

func (s *stage) openDir(path string) (*int32, error) {
	fd, err := s.keep(unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0))
	return new(int32(fd)), err
}

// mountAt attaches a detached mount at a new path.
func mountAt(mount int, path string) error {
	source, err := identify(mount)
	if err == nil && source.isDir {
		err = unix.Mkdir(path, 0o755)
	} else if err == nil {
		err = unix.Mknod(path, unix.S_IFREG|0o644, 0)
	}
	if err != nil {
		return err
	}
	return unix.MoveMount(mount, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// cover has a file read as data, on this stage alone.
func (s *stage) cover(path string, data []byte) error {
	substitute := criuStage + "/" + filepath.Base(path)
	if err := os.WriteFile(substitute, data, 0o644); err != nil {
		return err
	}
	return unix.Mount(substitute, path, "", unix.MS_BIND, "")
}

// writeOut has the kernel write the pages that CRIU is saving in dir, until done. It only hastens their sync.
func writeOut(dir string, done <-chan struct{}) {
	for pause := 2 * time.Millisecond; ; pause += pause / 8 {
		select {
		case <-done:
			return
		case <-time.After(pause):
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), "pages-") {
				continue
			}
			if fd, err := unix.Open(filepath.Join(dir, entry.Name()), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
				_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
				unix.Close(fd)
			}
		}
	}
}
