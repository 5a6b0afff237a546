package servicetest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

var directoryChecks = []check{
	{"StatDescribesWithoutFollowing", statFiles},
	{"FileAttributes", fileAttributes},
	{"ListingsAreInOrder", listDirs},
	{"MakeMoveAndRemove", rearrangeFiles},
	{"ATildeIsTheUsersHome", homePaths},
	{"PathChangesHappenOnceAndAreRecorded", repeatPathChanges},
}

func at(path string) api.PathRequest { return api.PathRequest{Path: path} }

func (t *trial) stat(id, path string) *api.FileInfo {
	t.Helper()
	info, err := t.svc.Stat(t.ctx, id, at(path))
	t.ok(err)
	return info
}

func statFiles(t *trial) {
	id := t.create(api.CreateRequest{Cwd: "/w"}).ID
	t.write(id, "/etc/passwd", "root:x:0:0::/root:\ndev:x:7:8::/home/dev:\n", api.FileOptions{})
	t.write(id, "/etc/group", "root:x:0:\n", api.FileOptions{})
	t.write(id, "d/f", "four", api.FileOptions{User: "dev", Mode: new(uint32(0o4750))})
	t.shell(id, "touch -d @1000000000.5 d/f; ln -s d dir; ln -s dir/f link; ln -s none dangles; ln -s loop loop; ln -s /proc/self/exe guest; mkfifo fifo")
	t.equal("a file", *t.stat(id, "./dir//f"), api.FileInfo{
		Path: "/w/dir/f", Type: api.FileRegular, Size: 4, Mode: 0o4750, UID: 7, GID: 8, Owner: "dev", Group: "8", ModifiedAt: time.Unix(1e9, 5e8).UTC(),
	})
	for path, want := range map[string]string{
		"/": "/ directory   0", "fifo": "/w/fifo other   0", "link": "/w/link symlink /w/d/f file 4750", "dir/": "/w/dir symlink /w/d directory 755",
		"dangles": "/w/dangles symlink none  0", "loop": "/w/loop symlink loop  0", "guest": "/w/guest symlink /proc/self/exe  0",
	} {
		if info := t.stat(id, path); path != "guest" || info.TargetType == "" { // gVisor resolves it, to nothing of the host's
			t.equal(path, fmt.Sprintf("%s %s %s %s %o", info.Path, info.Type, info.Target, info.TargetType, info.TargetMode), want)
		}
	}
	t.fails("missing", errorOf(t.svc.Stat(t.ctx, id, at("none"))), api.CodePathNotFound)
	t.fails("in /proc", errorOf(t.svc.Stat(t.ctx, id, at("/proc/self/environ"))), api.CodeInvalidPath)
	t.fails("no path", errorOf(t.svc.Stat(t.ctx, id, at(""))), api.CodeInvalidRequest)
	t.fails("no such user", errorOf(t.svc.Stat(t.ctx, id, api.PathRequest{Path: "/", User: "nosuchuser"})), api.CodeUserNotFound)
}

func fileAttributes(t *trial) {
	id := t.sandbox()
	attributes := map[string]string{"a.b": "x=y&é", "empty": ""}
	t.write(id, "/tmp/f", "old", api.FileOptions{Attributes: attributes, Mode: new(uint32(0o400)), User: "7"})
	for code, bad := range map[api.Code]map[string]string{
		api.CodeInvalidRequest: {"a=b": ""},
		api.CodeTooLarge:       {"a": strings.Repeat("x", api.MaxAttributesBytes)},
	} {
		t.fails("bad attributes", t.svc.WriteFile(t.ctx, id, "/tmp/f", strings.NewReader("new"), api.FileOptions{Attributes: bad}), code)
	}
	t.equal("attributes", t.stat(id, "/tmp/f").Attributes, attributes)
	t.write(id, "/tmp/f", "new", api.FileOptions{})
	t.equal("after another upload", len(t.stat(id, "/tmp/f").Attributes), 0)
}

func (t *trial) listDir(id, path string, depth int) string {
	t.Helper()
	listing, err := t.svc.ListDir(t.ctx, id, api.DirRequest{Path: path, Depth: depth})
	t.ok(err)
	var paths []string
	for _, entry := range listing.Entries {
		paths = append(paths, entry.Path)
	}
	return strings.Join(paths, " ")
}

func listDirs(t *trial) {
	id := t.sandbox()
	t.shell(id, "mkdir -p /w/b/c/d /w/empty; cd /w; touch a b.txt b/z; ln -s b link")
	t.equal("one level", t.listDir(id, "/w/", 0), "/w/a /w/b /w/b.txt /w/empty /w/link")
	t.equal("two", t.listDir(id, "/w", 2), "/w/a /w/b /w/b/c /w/b/z /w/b.txt /w/empty /w/link")
	t.equal("through a link", t.listDir(id, "/w/link", 9), "/w/link/c /w/link/c/d /w/link/z")
	t.equal("empty", t.listDir(id, "/w/empty", 1), "")
	if root := t.listDir(id, "/", 2); !strings.Contains(root, " /proc ") || strings.Contains(root, " /proc/") {
		t.Errorf("the root has %.2000s", root)
	}
	for code, req := range map[api.Code]api.DirRequest{
		api.CodePathNotFound: {Path: "/none"}, api.CodeInvalidPath: {Path: "/w/a"}, api.CodeInvalidRequest: {Path: "/w", Depth: -1},
	} {
		t.fails("list", errorOf(t.svc.ListDir(t.ctx, id, req)), code)
	}
}

func rearrangeFiles(t *trial) {
	id := t.create(api.CreateRequest{Cwd: "/w"}).ID
	made, err := t.svc.MakeDir(t.ctx, id, api.PathRequest{Path: "a/b/", User: "7:8"})
	t.ok(err)
	t.equal("made", []any{made.Path, made.Type, made.UID}, "[/w/a/b directory 7]")
	t.shell(id, "mkdir keep; echo kept > keep/f; touch a/b/f; mkfifo a/fifo; ln -s /w/keep a/b/link; ln -s keep link; ln -s none dangles")
	t.fails("make it again", errorOf(t.svc.MakeDir(t.ctx, id, at("a/b"))), api.CodePathExists)
	for _, path := range []string{"keep/f", "keep/f/under", "dangles", "/proc/new"} {
		t.fails("make "+path, errorOf(t.svc.MakeDir(t.ctx, id, at(path))), api.CodeInvalidPath)
	}

	moved, err := t.svc.Move(t.ctx, id, api.MoveRequest{From: "a", To: "new/name", User: "9:9"})
	t.ok(err)
	t.equal("moved", moved.Path, "/w/new/name")
	t.equal("owners", t.shell(id, "stat -c %u:%g new new/name new/name/b"), "9:9\n7:8\n7:8\n")
	t.fails("move nothing", errorOf(t.svc.Move(t.ctx, id, api.MoveRequest{From: "a", To: "stray/a"})), api.CodePathNotFound)
	for _, to := range []string{"new/name/in", "keep", "/dev/shm/new"} {
		t.fails("move to "+to, errorOf(t.svc.Move(t.ctx, id, api.MoveRequest{From: "new", To: to})), api.CodeInvalidPath)
	}

	for _, path := range []string{"new", "new", "link/", "dangles", "no/such", "keep/f/under"} {
		t.ok(t.svc.Remove(t.ctx, id, at(path)))
	}
	for _, path := range []string{"/", "keep/..", "."} {
		t.fails("remove "+path, t.svc.Remove(t.ctx, id, at(path)), api.CodeInvalidPath)
	}
	t.equal("what is left", t.listDir(id, ".", 9), "/w/keep /w/keep/f")
}

func homePaths(t *trial) {
	id := t.create(api.CreateRequest{Cwd: "/w"}).ID
	t.write(id, "/etc/passwd", "root:x:0:0::/chief:\ndev:x:7:8::/home/dev/:\n", api.FileOptions{})
	t.write(id, "~/f", "dev's", api.FileOptions{User: "dev"})
	t.ok(errorOf(t.svc.Move(t.ctx, id, api.MoveRequest{From: "~/f", To: "~/g", User: "dev"})))
	t.write(id, "~/f", "root's", api.FileOptions{})
	t.write(id, "~f", "nobody's", api.FileOptions{})
	t.equal("where they are", t.shell(id, "cat /home/dev/g /chief/f /w/~f"), "dev'sroot'snobody's")
	t.equal("read", t.read(id, "~/f"), "root's")
	archive, err := t.svc.ReadArchive(t.ctx, id, "~")
	t.ok(err)
	defer archive.Close()
	packed, err := io.ReadAll(archive)
	t.ok(err)
	t.ok(t.svc.WriteArchive(t.ctx, id, "~/copy", bytes.NewReader(packed)))
	t.equal("the home", t.listDir(id, "~", 2), "/chief/copy /chief/copy/f /chief/f")
}

func repeatPathChanges(t *trial) {
	id := t.sandbox()
	t.thrice("make", func(ctx context.Context) (any, error) { return t.svc.MakeDir(ctx, id, at("/a")) })
	t.thrice("move", func(ctx context.Context) (any, error) {
		return t.svc.Move(ctx, id, api.MoveRequest{From: "/a", To: "/b"})
	})
	t.thrice("remove", func(ctx context.Context) (any, error) { return nil, t.svc.Remove(ctx, id, at("/b")) })
	t.fails("another path", t.svc.Remove(t.keyed("remove"), id, at("/c")), api.CodeIdempotencyMismatch)
	t.fails("a failure", errorOf(t.svc.MakeDir(t.ctx, id, at("/tmp"))), api.CodePathExists)
	page, err := t.svc.Events(t.ctx, id, api.EventsRequest{})
	t.ok(err)
	var changes []string
	for _, event := range page.Events {
		if event.Change != nil {
			changes = append(changes, fmt.Sprint(event.Type, " ", event.Change.Path, event.Change.To, " ", event.Error != nil))
		}
	}
	t.equal("events", changes, "[directory_made /a false path_moved /a/b false path_removed /b false directory_made /tmp true]")
}
