package cli_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

// fileOf returns an image's /f, which needs no program in it.
func (u *user) fileOf(image string) string {
	u.t.Helper()
	path := u.t.TempDir() + "/f"
	u.ok("cp", u.ok("create", "--image", image)+":/f", path)
	text, err := os.ReadFile(path)
	check(u.t, err)
	return string(text)
}

func TestAProjectsPullDoesNotReplaceAnImport(t *testing.T) {
	registry := it.StartRegistry(t)
	for _, name := range []string{"imported", "tagged", "pulled"} {
		registry.Push(t, name, it.Image{Layers: [][]byte{it.Tar(t, it.File("f", "the registry's"))}})
	}
	server, admin, _ := newUser(t).with("SANDLOT_DEFAULT_REGISTRY="+registry.Host).serveWith("--no-pull=false", "--monitor=false")
	defer server.stop()
	project, _ := admin.project("a")
	equal(t, "the import", admin.run(bytes.NewReader(it.Tar(t, it.File("f", "the operator's"))), "image", "import", "-", "imported").status, 0)
	admin.ok("snapshot", "tag", admin.ok("snapshot", "create", admin.ok("create", "--image", "imported")), "tagged")

	for _, name := range []string{"imported", "imported:latest", registry.Host + "/imported", "tagged"} {
		project.refused(api.CodeForbidden, "image", "pull", name)
		equal(t, name, project.fileOf(name), "the operator's")
	}
	project.ok("image", "pull", "pulled")
	project.ok("image", "pull", "pulled")
	admin.ok("image", "pull", "imported")
	equal(t, "after the operator's own pull", project.fileOf("imported"), "the registry's")
}

func TestAProjectsEvictedImageGivesWayToNoNamesake(t *testing.T) {
	u := newUser(t)
	server, admin, _ := u.serveWith("--image-budget-mb", "3", "--monitor=false")
	project, key := admin.project("a")
	load := func(as *user, name, text string) {
		equal(t, "the import of "+name, as.run(bytes.NewReader(it.Tar(t, it.File("f", text))), "image", "import", "-", name).status, 0)
	}
	load(project, "task", strings.Repeat("1", 2<<20))
	load(project, "removed", "the project's")
	admin.ok("image", "rm", "a.project.invalid/removed")
	load(admin, "large", strings.Repeat("2", 2<<20))
	equal(t, "it is still listed", strings.Contains(project.ok("image", "ls"), "task"), false)
	server.stop()

	server, admin, _ = u.serveWith("--monitor=false")
	defer server.stop()
	project = admin.with("SANDLOT_API_KEY=" + key)
	for _, name := range []string{"task", "removed"} {
		load(admin, name, "shared")
		project.refused(api.CodeImageNotFound, "create", "--image", name+":latest")
		project.ok("image", "rm", name+":latest")
		project.refused(api.CodeImageNotFound, "image", "rm", name)
		equal(t, "once it has given up "+name, project.fileOf(name), "shared")
	}
}
