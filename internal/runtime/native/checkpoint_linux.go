package native

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/criu"
)

// Dump asks for a box's processes to be saved.
type Dump struct {
	// Dir is empty.
	Dir string
	// Parents is the box's last dump, and those that it needs.
	Parents []SavedLayer
	// MustFit refuses processes that could not be restored within the box's own memory limit.
	MustFit bool
	// WriteOut starts to write the memory to disk at once, for a caller who will sync it.
	WriteOut bool
	// WhileStopped runs once they are saved, and before they go on.
	WhileStopped func() error
}

// Checkpoint saves the box's processes, its guest included, and leaves it as it was, whatever the outcome.
// It reports whether the dump needs its parents.
func (b *Box) Checkpoint(ctx context.Context, dump Dump) (incremental bool, err error) {
	program, err := b.rt.criu.Find()
	if err != nil {
		return false, err
	}
	if !program.TracksPages {
		dump.Parents = nil
	}
	c := &checkpoint{box: b, program: program, dump: dump, frozen: b.Frozen()}
	sockets, _ := os.ReadFile(c.ofGuest("net/sockstat")) // if these cannot be read, nor can the rest
	sockets6, _ := os.ReadFile(c.ofGuest("net/sockstat6"))
	c.hasTCP = anyTCP().Match(sockets) || anyTCP().Match(sockets6)
	var beside sync.WaitGroup
	done := make(chan struct{})
	defer beside.Wait()
	defer close(done)
	c.programDigest = sync.OnceValues(c.saveProgram)
	beside.Go(func() { _, _ = c.programDigest() }) // saveTheRest gets the result
	if dump.WriteOut {
		beside.Go(func() { writeOut(filepath.Join(dump.Dir, imagesDir), done) })
	}
	// Some things that CRIU refuses last an instant: a command being started, a connection not yet accepted.
	const attempts = 3
	for range attempts {
		err = b.onStage(c.dump.Parents, func(s *stage) error { return c.run(ctx, s) })
		if _, refused := errors.AsType[*criu.Failure](err); !refused || c.stopped || errors.Is(err, unix.ENOSPC) {
			break
		}
		c.hasTCP = true
		c.dump.Parents = nil // the kernel may have begun to track afresh
	}
	if c.frozen && !b.Frozen() {
		err = errors.Join(err, b.Freeze(context.WithoutCancel(ctx)))
	}
	if failure, refused := errors.AsType[*criu.Failure](err); errors.Is(err, unix.ENOSPC) {
		err = api.Errorf(api.CodeNodeDiskFull, "the node's disk has no room for the sandbox's memory: %w", err)
	} else if refused {
		err = api.Errorf(api.CodeDumpBlocked, "CRIU cannot save the sandbox's processes: %w", failure)
	}
	return len(c.dump.Parents) > 0, err
}

var anyTCP = pattern.Lazy(`TCP6?: inuse [1-9]`)

type checkpoint struct {
	box           *Box
	program       *criu.Installation
	dump          Dump
	frozen        bool // as the box was, and is to be
	hasTCP        bool
	stopped       bool // WhileStopped has been called
	manifest      *manifest
	programDigest func() (string, error)
}

func (c *checkpoint) run(ctx context.Context, s *stage) (err error) {
	images := filepath.Join(c.dump.Dir, imagesDir)
	if err := errors.Join(os.RemoveAll(images), os.Mkdir(images, 0o755)); err != nil {
		return err
	}
	o := s.options
	o.Pid, o.LeaveRunning, o.TrackMem = new(int32(c.box.guest.pid)), new(true), &c.program.TracksPages
	o.GhostLimit, o.Timeout = new(uint32(math.MaxUint32)), new(uint32(freezeLimit.Seconds()))
	// Holding packets back costs the dump and each restore a wait in the kernel. Without it, a connection is refused.
	if !c.hasTCP {
		o.TcpEstablished, o.NetworkLock = new(false), rpc.CriuNetworkLockMethod_SKIP.Enum()
	}
	if len(c.dump.Parents) > 0 {
		o.ParentImg = new(stagedImages(0))
	}
	c.manifest = &manifest{Version: dumpVersion, Network: c.box.HasNetwork()}
	o.ImagesDirFd, err = s.openDir(images)
	if err := errors.Join(err, c.listMounts(s), c.listFiles(ctx, o)); err != nil {
		return err
	}
	namespaces, err := c.exposeNamespaces()
	defer closeAll(slices.Values(namespaces))
	// From outside, CRIU insists on listing UDP-Lite sockets, which new kernels no longer have.
	if err := errors.Join(err, unix.Setns(c.box.guest.fd, unix.CLONE_NEWNET)); err != nil {
		return err
	}
	_, err = c.program.Run(ctx, criu.Call{
		Owner:   c.box.ids.root(),
		Files:   namespaces,
		Request: &rpc.CriuReq{Type: rpc.CriuReqType_DUMP.Enum(), Opts: o},
		Hooks: map[string]func(int) error{
			criu.PreDump:  func(int) error { return c.box.Thaw() }, // a frozen process cannot be seized
			criu.PostDump: func(int) error { return c.saveTheRest(ctx) },
		},
	})
	if link := filepath.Join(images, parentDir); err == nil && o.ParentImg != nil {
		err = errors.Join(os.Remove(link), os.Mkdir(link, 0o755))
	}
	return err
}

// exposeNamespaces has the guest's namespace links lead to files that CRIU is to hold. CRIU opens them
// as the sandbox's root, from whom the guest stays shielded.
func (c *checkpoint) exposeNamespaces() (files []*os.File, err error) {
	dir := c.ofGuest("ns")
	entries, err := os.ReadDir(dir)
	w := &treeWriter{root: criuStage + "/ns", err: err}
	w.dir("/")
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return files, err
		}
		w.link(entry.Name(), "/proc/self/fd/"+strconv.Itoa(criu.FirstFile+len(files)))
		files = append(files, file)
	}
	if w.err != nil {
		return files, w.err
	}
	return files, unix.Mount(w.root, dir, "", unix.MS_BIND, "")
}

func closeAll(files iter.Seq[*os.File]) {
	for file := range files {
		file.Close()
	}
}

var octalEscape = pattern.Lazy(`\\[0-3][0-7]{2}`)

// listMounts declares external all but the filesystems that belong to the sandbox's namespaces.
func (c *checkpoint) listMounts(s *stage) error {
	path := c.ofGuest("mountinfo")
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var known strings.Builder
	for line := range strings.Lines(string(data)) {
		point := octalEscape().ReplaceAllStringFunc(strings.Split(line, " ")[4], func(escape string) string {
			code, _ := strconv.ParseUint(escape[1:], 8, 8)
			return string([]byte{byte(code)})
		})
		if slices.Contains(systemEntries, point[1:]) {
			if st, err := os.Lstat(c.ofGuest("root") + point); err == nil && st.Mode()&os.ModeSymlink != 0 {
				continue // CRIU cannot mount a link, so a restore does that itself
			}
		}
		known.WriteString(strings.ReplaceAll(line, ",idmapped ", " ")) // an option that CRIU stops at, and would have no use for
		switch point {
		case "/", "/proc", "/proc/sys", "/dev/pts", "/dev/mqueue":
			continue
		}
		s.options.ExtMnt = append(s.options.ExtMnt, &rpc.ExtMountMap{Key: &point, Val: new(mountKey(len(c.manifest.Mounts)))})
		c.manifest.Mounts = append(c.manifest.Mounts, point)
	}
	return s.cover(path, []byte(known.String()))
}

// listFiles declares external the guest's program, its cgroup files and its channel.
func (c *checkpoint) listFiles(ctx context.Context, o *rpc.CriuOpts) (err error) {
	declare := func(name string) string {
		var st unix.Statx_t
		err = errors.Join(err, unix.Statx(unix.AT_FDCWD, c.ofGuest(name), 0, unix.STATX_INO|unix.STATX_MNT_ID, &st))
		key := fmt.Sprintf("file[%x:%x]", st.Mnt_id, st.Ino)
		o.External = append(o.External, key)
		return key
	}
	c.manifest.Program = declare("exe")
	// An adopted box does not know which of the optional cgroups it has, but its guest's last argument does.
	argv, _ := os.ReadFile(c.ofGuest("cmdline"))
	joins, errJoins := strconv.Atoi(filepath.Base(strings.ReplaceAll(string(argv), "\x00", "/")))
	err = errors.Join(err, errJoins)
	for fd := wire.TreesFD; fd < wire.FirstJoinFD+joins; fd++ {
		c.manifest.Files = append(c.manifest.Files, declare("fd/"+strconv.Itoa(fd)))
	}
	if err != nil {
		return fmt.Errorf("look at the guest's files: %w", err)
	}
	var channel wire.Channel
	if err := c.box.session.Call(ctx, &wire.Channel{}, &channel); err != nil {
		return err
	}
	c.manifest.Channel = uint64(channel.Inode)
	o.External = append(o.External, fmt.Sprintf("unix[%d]", channel.Inode))
	return nil
}

func (c *checkpoint) ofGuest(name string) string {
	return fmt.Sprintf("/proc/%d/%s", c.box.guest.pid, name)
}

func (c *checkpoint) saveProgram() (digest string, err error) {
	program, err := os.Open(c.ofGuest("exe"))
	if err != nil {
		return "", err
	}
	defer program.Close()
	hash := sha256.New()
	err = copyTo(filepath.Join(c.dump.Dir, programFile), io.TeeReader(program, hash), 0o600)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// saveTheRest runs while CRIU holds every process still.
func (c *checkpoint) saveTheRest(ctx context.Context) (err error) {
	c.stopped = true
	if c.manifest.Trees, err = c.box.group.Trees(); err != nil {
		return err
	}
	var private int64
	for _, pids := range c.manifest.Trees {
		for i, pid := range pids {
			pids[i], private = innerPID(pid), private+anonymousBytes(pid)
		}
	}
	const guestBytes = 4 << 20
	if limit := c.box.resources.MemoryBytes; c.dump.MustFit && !c.box.rt.waived(WaiveMemoryLimit) && private+guestBytes > limit {
		return api.Errorf(api.CodeDumpBlocked, "restored, the processes may need %d MiB of the sandbox's %d, as they would no longer share pages", (private+guestBytes)>>20, limit>>20)
	}
	dev := filepath.Join(c.dump.Dir, devDir)
	if c.manifest.BootID, err = os.ReadFile(c.ofGuest("root") + bootIDPath); err != nil {
		return err
	}
	c.manifest.Digest, err = c.programDigest()
	if err := errors.Join(err, c.manifest.write(c.dump.Dir), os.Mkdir(dev, 0o700)); err != nil {
		return err
	}
	isMount := func(name string) bool {
		return name == "pts" || name == "mqueue" || name != "shm" && slices.Contains(c.manifest.Mounts, "/dev/"+name)
	}
	if err := delta.CopyTree(ctx, dev, c.ofGuest("root/dev"), -c.box.ids.root(), isMount); err != nil {
		return fmt.Errorf("save /dev: %w", err)
	}
	if err := c.dump.WhileStopped(); err != nil || !c.frozen {
		return err
	}
	c.box.frozen.Store(true)
	_, err = c.box.group.Freeze()
	return err
}
