//go:build linux

package image

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/hostimage"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestHostImageRunsTheHostsPrograms(t *testing.T) {
	f := newFixture(t, Options{NoPull: true, BudgetBytes: 1})
	f.wantLayers(0) // nothing is made before the first use
	lease := f.mustAcquire("host:latest")
	if len(lease.Layers) != 2 || lease.Layers[0].Dir != "/usr" {
		t.Fatalf("layers: %v", lease.Layers)
	}
	root := mount(t, lease)
	cmd := exec.Command("/bin/sh", "-ec", `id -un; echo ~user; ls -A /home/user; echo hi >/tmp/f; cat /tmp/f; echo a b | awk '{print $2}'`)
	cmd.Env, cmd.Dir = lease.Config.Env, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "user\n/home/user\nhi\nb\n" {
		t.Errorf("got %q, %v", out, err)
	}
	for _, hidden := range []string{"share", "local", "etc/ssh", "etc/machine-id", "etc/ssl/private", f.opts.Dir} {
		if _, err := os.Lstat(root + hidden); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v, want it missing", hidden, err)
		}
	}
	held := f.Hold(lease.ID, []string{lease.Layers[0].ID, lease.Layers[1].ID})
	if !slices.Equal(held.Layers, lease.Layers) || held.Name != "host" {
		t.Errorf("held %+v", held)
	}
}

func fakeHost(t *testing.T, entries ...it.Entry) string {
	t.Helper()
	root := t.TempDir()
	_, err := layer.Unpack(t.Context(), root, strings.NewReader(string(it.Tar(t, entries...))), func(int64) error { return nil })
	check(t, err)
	return root
}

func TestHostImageShowsNoSecrets(t *testing.T) {
	f := newFixture(t, Options{})
	f.hostRoot = fakeHost(t,
		it.File("usr/bin/tool", "tool"), it.Symlink("bin", "usr/bin"), it.Symlink("usr/sbin", "bin"),
		it.File("usr/local/bin/own", "own"), it.File("usr/usr/nested", "nested"),
		// This one has no merged /usr for its libraries.
		it.File("lib/libc.so", "libc"), it.File("lib/modules/secret", "secret"), it.File("usr/lib/libz.so", "libz"),
		it.File("usr/etc/npmrc", "secret"), it.File("usr/var/db", "secret"), it.File("usr/loose", "secret"),
		it.File("usr/local/etc/token", "secret"), it.Symlink("usr/local/var", "../share/state"), it.File("usr/share/state/db", "secret"),
		it.Dir("usr/private").WithMode(0o700), it.File("usr/private/f", "secret"),
		it.File("etc/services", "services"), it.File("etc/shadow", "secret"), it.File("etc/pip.conf", "secret"),
		it.File("etc/ssl/certs/ca.pem", "ca"), it.File("etc/ssl/private/key", "secret"),
		it.File("etc/ssl/certs/closed.pem", "secret").WithMode(0o640),
		it.File("etc/ssl/certs/stray.pem", "-----BEGIN PRIVATE KEY-----\nsecret"),
		it.File("root/.netrc", "secret"), it.File("var/lib/db", "secret"),
	)
	tree := it.Listing(t, mount(t, f.mustAcquire("host")))
	var top []string
	for _, line := range tree {
		if strings.Contains(line, "secret") {
			t.Errorf("it shows %q", line)
		}
		if name, _, _ := strings.Cut(strings.ReplaceAll(line, "->", "/"), "/"); !slices.Contains(top, name) {
			top = append(top, name)
		}
	}
	wantEqual(t, "the top", top, strings.Fields("bin etc home lib media mnt opt root run srv tmp usr var"))
	for _, want := range []string{
		"bin->usr/bin", "usr/bin/tool=tool", "usr/sbin->bin", "usr/local/bin/own=own", "usr/usr/nested=nested", "usr/local/etc/",
		"lib/libc.so=libc", "usr/lib/libz.so=libz", "etc/services=services", "etc/ssl/certs/ca.pem=ca",
		"tmp/ 1777", "var/tmp/ 1777", "root/ 700", "home/user/ 1000:1000",
	} {
		if !slices.Contains(tree, want) {
			t.Errorf("it lacks %q", want)
		}
	}
	for _, unmoved := range []string{"lib/libz.so=libz", "usr/nested=nested"} {
		if slices.Contains(tree, unmoved) {
			t.Errorf("%q shows in its old place", unmoved)
		}
	}
}

func TestHostImageIsRemadeOnlyWhenTheHostChanges(t *testing.T) {
	f := newFixture(t, Options{})
	root := fakeHost(t, it.File("usr/bin/tool", ""), it.File("etc/services", "old"))
	start := func() (*Lease, os.FileInfo) {
		f.restart()
		f.hostRoot = root
		f.mustImport("other", it.Tar(t)) // which collects unused layers
		lease := f.mustAcquire("host")
		info, err := os.Stat(lease.Layers[1].Dir + "/etc/services")
		check(t, err)
		return lease, info
	}
	first, firstFile := start()
	if second, secondFile := start(); !slices.Equal(first.Layers, second.Layers) || !os.SameFile(firstFile, secondFile) {
		t.Errorf("an unchanged host gave %v, then %v", first.Layers, second.Layers)
	}
	check(t, os.WriteFile(root+"/etc/services", []byte("newer"), 0o644))
	if third, thirdFile := start(); third.ID == first.ID || thirdFile.Size() != 5 {
		t.Errorf("a changed host gave the old image")
	}
	f.wantLayers(2)
}

func TestHostImageOnACopyOutlivesItsUsr(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	root, copies := fakeHost(t, it.File("usr/bin/tool", "old").WithMode(0o4755), it.Dir("usr/bin/mounted")), t.TempDir()
	check(t, syscall.Mount("tmpfs", root+"/usr/bin/mounted", "tmpfs", 0, ""))
	defer syscall.Unmount(root+"/usr/bin/mounted", 0) //nolint:errcheck // else the directory's removal fails
	check(t, os.WriteFile(root+"/usr/bin/mounted/secret", nil, 0o644))
	check(t, os.Mkdir(copies+"/of-another-boot", 0o755))
	f := newFixture(t, Options{})
	start := func() *Lease {
		var err error
		f.opts.UsrCopy, err = hostimage.CopyUsr(t.Context(), root+"/usr", copies)
		check(t, err)
		f.restart()
		f.hostRoot = root
		return f.mustAcquire("host")
	}
	first := start()
	wantEqual(t, "the layers after a restart", start().Dirs(), first.Dirs())
	check(t, os.WriteFile(root+"/usr/bin/tool", []byte("newer"), 0))
	second := start()
	wantEqual(t, "the first", it.Listing(t, mount(t, first)+"usr/bin"), []string{"mounted/", "tool=old 4755"})
	wantEqual(t, "the second", it.Listing(t, mount(t, second)+"usr/bin"), []string{"mounted/", "tool=newer 4755"})
	wantEqual(t, "what a restart holds", f.Hold(second.ID, []string{second.Layers[0].ID, second.Layers[1].ID}).Dirs(), second.Dirs())
	if kept, err := os.ReadDir(copies); err != nil || len(kept) != 2 {
		t.Errorf("the copies are %v, %v", kept, err)
	}
}

func TestHostImageRefusesAStoreInsideUsr(t *testing.T) {
	root := fakeHost(t, it.Dir("usr/bin"))
	f := newFixture(t, Options{Dir: filepath.Join(root, "usr/local/sandlot")})
	f.hostRoot = root
	wantError(t, f.acquireError("host"), api.CodeHostUnsupported, "must lie elsewhere")
}

func TestHostNameIsReserved(t *testing.T) {
	f := newFixture(t, Options{})
	for _, name := range []string{"host", "host:latest", f.remote.Host + "/host"} {
		wantError(t, f.importError(name, it.Tar(t)), api.CodeInvalidRequest, "reserved")
		wantError(t, f.pullError(name), api.CodeInvalidRequest, "reserved")
		wantError(t, f.Remove(name), api.CodeInvalidRequest, "reserved")
	}
	if images := f.List(); len(images) != 1 || images[0].Name != "host" || images[0].Source != "builtin" {
		t.Errorf("an empty store lists %+v", images)
	}
}
