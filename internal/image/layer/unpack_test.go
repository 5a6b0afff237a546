//go:build linux

package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func unlimited(int64) error { return nil }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unpack(t *testing.T, data []byte) (string, Facts) {
	t.Helper()
	testenv.Root(t)
	dir := t.TempDir()
	facts, err := Unpack(t.Context(), dir, bytes.NewReader(data), unlimited)
	check(t, err)
	return dir, facts
}

func stat(t *testing.T, path string) (stat unix.Stat_t) {
	t.Helper()
	check(t, unix.Lstat(path, &stat))
	return stat
}

// xattr returns "" for a missing attribute.
func xattr(path, name string) string {
	buf := make([]byte, 256)
	n, _ := unix.Lgetxattr(path, name, buf)
	return string(buf[:max(n, 0)])
}

func wantTree(t *testing.T, root string, want ...string) {
	t.Helper()
	if got := it.Listing(t, root); !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func TestUnpackIsFaithful(t *testing.T) {
	const netRawCapability = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	when, long := time.Unix(1234567890, 123456789), strings.Repeat("n", 255)
	defer unix.Umask(unix.Umask(0o077))
	dir, _ := unpack(t, it.Tar(t,
		it.Dir("./"),
		it.Dir("./d/").WithMode(0o2770).WithOwner(1, 2).WithTime(when).WithXattr("user.on", "directory"),
		it.File("d/su", "x").WithMode(0o6755).WithOwner(3, 4).WithTime(when).WithXattr("security.capability", netRawCapability).WithXattr("user.on", "a\x00file"),
		it.HardLink("/hard", "./d/su"),
		it.Symlink("d/soft", "/"+long).WithOwner(5, 6).WithTime(when).WithXattr("user.on", "link"),
		it.Special("d/fifo", tar.TypeFifo).WithTime(when),
		it.File(long+"/"+long, "").WithMode(0),
		it.File("highest", "").WithOwner(api.MaxID, api.MaxID+1),
	))
	root := it.Overlay(t, dir)
	wantTree(t, root, "d/ 2770 1:2", "d/fifo?", "d/soft->/"+long+" 5:6", "d/su=x 6755 3:4", "hard=x 6755 3:4",
		fmt.Sprintf("highest= %d:65534", api.MaxID), long+"/", long+"/"+long+"= 0")
	for _, name := range []string{"d", "d/su", "d/soft", "d/fifo"} {
		if mtime := stat(t, root+name).Mtim; !when.Equal(time.Unix(mtime.Unix())) {
			t.Errorf("%s has the time %v", name, mtime)
		}
	}
	if file, link := stat(t, root+"d/su"), stat(t, root+"hard"); file.Ino != link.Ino || file.Nlink != 2 {
		t.Errorf("the hard link is a file of its own")
	}
	got := []string{xattr(root+"d", "user.on"), xattr(root+"d/su", "user.on"), xattr(root+"d/su", "security.capability")}
	if !slices.Equal(got, []string{"directory", "a\x00file", netRawCapability}) {
		t.Errorf("the attributes are %q", got)
	}
}

func TestUnpackKeepsACLs(t *testing.T) {
	const kernelForm = "\x02\x00\x00\x00" +
		"\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x06\x00\x07\x00\x00\x00" + "\x04\x00\x05\x00\xff\xff\xff\xff" +
		"\x08\x00\x04\x00\xfe\xff\x00\x00" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	dir, _ := unpack(t, it.Tar(t,
		it.File("binary", "").WithXattr(accessACLXattr, kernelForm),
		it.File("gnu", "").WithRecord("SCHILY.acl.access", "user::rwx\nuser:7:rw-\nuser:unknown:r--\ngroup::r-x\ngroup:9999999:r--\nmask::rwx\nother::---\n"),
		it.Dir("star").WithRecord("SCHILY.acl.default", "user::rwx,group::r-x,other::---,user:ann:rw-:7,group:staff:r--:65534,mask::rwx"),
		it.File("star/child", ""),
	))
	for _, got := range []string{xattr(dir+"/binary", accessACLXattr), xattr(dir+"/gnu", accessACLXattr), xattr(dir+"/star", defaultACLXattr)} {
		if got != kernelForm {
			t.Errorf("got the ACL %q", got)
		}
	}
	if inherited := xattr(dir+"/star/child", accessACLXattr); inherited != "" {
		t.Errorf("the child inherited %q", inherited)
	}
}

func TestUnpackKeepsHoles(t *testing.T) {
	program, source := testenv.Program(t, "tar"), t.TempDir()
	want := make([]byte, 8<<20)
	copy(want[3<<20:], "data")
	file, err := os.Create(source + "/sparse")
	check(t, err)
	_, err = file.WriteAt([]byte("data"), 3<<20)
	check(t, errors.Join(err, file.Truncate(int64(len(want))), file.Close()))
	for _, format := range []string{"gnu", "posix"} {
		data, err := exec.Command(program, "--sparse", "--format="+format, "-C", source, "-cf", "-", "sparse").Output()
		check(t, err)
		dir, facts := unpack(t, data)
		got, err := os.ReadFile(dir + "/sparse")
		if blocks := stat(t, dir+"/sparse").Blocks; !bytes.Equal(got, want) || blocks > 256 || facts.Bytes > 128<<10 {
			t.Errorf("%s: %d bytes in %d blocks, counted as %d: %v", format, len(got), blocks, facts.Bytes, err)
		}
	}
}

func TestUnpackDropsWhatCouldSteerTheHost(t *testing.T) {
	dropped := []string{opaqueXattr(), "trusted.overlay.redirect", "trusted.other", "user.overlay.opaque", "security.selinux", "com.apple.quarantine"}
	marked := it.Dir("d")
	for _, name := range dropped {
		marked = marked.WithXattr(name, "y")
	}
	dir, facts := unpack(t, it.Tar(t, marked,
		it.Special("whiteout", tar.TypeChar), it.Special("disk", tar.TypeBlock), it.HardLink("same-disk", "disk"),
		it.Dir(".wh..wh.plnk"), it.File(".wh..wh.plnk/1", ""),
	))
	wantTree(t, dir, "d/")
	for _, name := range dropped {
		if xattr(dir+"/d", name) == "y" {
			t.Errorf("%s was kept", name)
		}
	}
	if len(facts.LowerLinks) > 0 {
		t.Errorf("it waits for %v", facts.LowerLinks)
	}
}

func TestUnpackRefuses(t *testing.T) {
	testenv.Root(t)
	var endless bytes.Buffer
	check(t, tar.NewWriter(&endless).WriteHeader(&tar.Header{Name: "f", Size: MaxBytes + 1}))
	deep := strings.Repeat("d/", MaxDepth-1)
	for _, c := range []struct {
		data  []byte
		code  api.Code
		cause string
	}{
		{it.Tar(t, it.File("a/../../f", "")), api.CodeInvalidImage, "leads out"},
		{it.Tar(t, it.HardLink("f", "../f")), api.CodeInvalidImage, "leads out"},
		{it.Tar(t, it.Symlink(".", "/")), api.CodeInvalidImage, "root is not a directory"},
		{it.Tar(t, it.File("d/.wh...", "")), api.CodeInvalidImage, "names no entry"},
		{it.Tar(t, it.File("f", ""), it.File("f/g", "")), api.CodeInvalidImage, "not a directory"},
		{it.Tar(t, it.Symlink("l", "l"), it.File("l/f", "")), api.CodeInvalidImage, "loop"},
		{it.Tar(t, it.Dir("d"), it.HardLink("l", "d")), api.CodeInvalidImage, "is a directory"},
		{it.Tar(t, it.File("d/f", ""), it.HardLink("d", "d/f")), api.CodeInvalidImage, "holds its target"},
		{it.Tar(t, it.Special("f", 'Z')), api.CodeInvalidImage, "unknown entry type"},
		{it.Tar(t, it.File(strings.Repeat("n", 256), "")), api.CodeInvalidImage, "too long"},
		{it.Tar(t, it.File("f", "").WithXattr("security.capability", "bad")), api.CodeInvalidImage, "security.capability"},
		{it.Tar(t, it.File("f", "").WithXattr(accessACLXattr, "bad")), api.CodeInvalidImage, "ACL"},
		{it.Tar(t, it.File("f", "contents"))[:515], api.CodeInvalidImage, "unexpected EOF"},
		{it.Tar(t, it.File(deep+"d/f", "")), api.CodeTooLarge, "levels deep"},
		{it.Tar(t, it.Symlink("l", deep), it.File("l/d/f", "")), api.CodeTooLarge, "levels deep"},
		{it.Tar(t, it.File(strings.Repeat("long-name/", 410)+"f", "")), api.CodeTooLarge, "longer than"},
		{endless.Bytes(), api.CodeTooLarge, "256 GiB"},
	} {
		_, err := Unpack(t.Context(), t.TempDir(), bytes.NewReader(c.data), unlimited)
		if api.CodeOf(err) != c.code || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("got %q (%.300v), want %q naming %q", api.CodeOf(err), err, c.code, c.cause)
		}
	}
}

func TestUnpackCountsEntries(t *testing.T) {
	testenv.Root(t)
	w, err := newWriter(t.Context(), t.TempDir(), unlimited)
	check(t, err)
	defer w.close()
	w.entries = MaxEntries - 2
	file := it.File("implied/f", "")
	check(t, w.unpackEntry(&file.Header, nil))
	if err := w.unpackEntry(&file.Header, nil); api.CodeOf(err) != api.CodeTooLarge {
		t.Errorf("one entry too many gave %v", err)
	}
}
