package delta_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func noError(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// exactly lists all that overlayfs or a workload could tell of a tree.
func exactly(t *testing.T, root string) (lines []string) {
	names := map[uint64]string{}
	noError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		noError(t, err, unix.Lstat(path, &st))
		name := strings.TrimPrefix(path, root)
		if names[st.Ino] == "" {
			names[st.Ino] = name
		}
		target, _ := os.Readlink(path)
		line := fmt.Sprintf("%q=%q %o %d:%d %d %v %s", name, names[st.Ino], st.Mode, st.Uid, st.Gid, st.Rdev, st.Mtim, target)
		if st.Mode&unix.S_IFMT == unix.S_IFREG {
			data, err := os.ReadFile(path)
			noError(t, err)
			line += fmt.Sprintf(" %x sparse:%t", sha256.Sum256(data), st.Blocks*512 < st.Size)
		}
		buffer := make([]byte, 4096)
		n, err := unix.Llistxattr(path, buffer)
		for _, xattr := range slices.Sorted(strings.SplitSeq(string(buffer[:n]), "\x00")) {
			if n, err := unix.Lgetxattr(path, xattr, buffer); err == nil {
				line += fmt.Sprintf(" %s=%q", xattr, buffer[:n])
			}
		}
		lines = append(lines, line)
		return err
	}))
	return lines
}

func TestAPackedTreeComesBackExactly(t *testing.T) {
	testenv.Root(t)
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	capability := "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14)
	noError(t,
		os.MkdirAll(at("moved/opaque"), 0o750), os.WriteFile(at("moved/\xff\n.wh.odd"), []byte("odd"), 0o600), os.WriteFile(at("empty"), nil, 0),
		os.WriteFile(at("setuid"), []byte("program"), 0o600), os.Chown(at("setuid"), 7, 8), unix.Chmod(at("setuid"), 0o6755),
		unix.Setxattr(at("setuid"), "security.capability", []byte(capability), 0), os.Link(at("setuid"), at("moved/link")),
		os.Symlink("/etc/passwd", at("symlink")), os.Lchown(at("symlink"), 3, 4),
		unix.Mknod(at("whiteout"), unix.S_IFCHR, 0), unix.Mknod(at("socket"), unix.S_IFSOCK|0o700, 0), unix.Mkfifo(at("fifo"), 0o640),
		unix.Setxattr(at("moved"), "trusted.overlay.redirect", []byte("/was"), 0), unix.Setxattr(at("moved/opaque"), "trusted.overlay.opaque", []byte("y"), 0),
		unix.Setxattr(at("moved"), "trusted.overlay.origin", nil, 0), unix.Setxattr(dir, "user.note", []byte{0, 1}, 0), unix.Chmod(dir, 0o1777),
	)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20 {
		file, err := os.Create(at(fmt.Sprint("sparse", i)))
		noError(t, err, file.Truncate(1<<20+random.Int64N(1<<20)))
		for range random.IntN(5) {
			_, err := file.WriteAt(bytes.Repeat([]byte{byte(1 + i)}, random.IntN(1<<random.IntN(19))), random.Int64N(2<<20))
			noError(t, err)
		}
		noError(t, file.Close())
	}
	want := exactly(t, dir)
	for _, readHoles := range []bool{false, true} {
		var pack bytes.Buffer
		back := t.TempDir()
		noError(t, delta.Pack(t.Context(), &pack, delta.PackSource{Dir: dir, ReadHoles: readHoles}))
		if delta.Unpack(t.Context(), t.TempDir(), bytes.NewReader(pack.Bytes()[:pack.Len()-1])) == nil {
			t.Error("a pack that was cut short was taken")
		}
		noError(t, delta.Unpack(t.Context(), back, &pack))
		if got := exactly(t, back); !slices.Equal(got, want) {
			t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}
