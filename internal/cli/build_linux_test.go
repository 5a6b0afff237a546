package cli_test

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestImageBuild(t *testing.T) {
	got := newUser(t).with("SANDLOT_BASE_IMAGES=debian:12=host", "WHO=you").script(`
mkdir -p c/skipped; touch c/kept c/skipped/f; printf 'skipped\n*ocker*\n' > c/.dockerignore
printf 'FROM debian:12\nARG WHO\nCOPY . /c\nRUN printf "1%%%%\\rhi $WHO\\033"' > elsewhere; ln -s ../elsewhere c/Dockerfile
$sandlot image build -t one --build-arg WHO c 2>&1 >/dev/null | grep -v 'done in'
$sandlot image build -t two --build-arg WHO -f - c <elsewhere 2>&1 >/dev/null | grep cached
tar -C c -ch . | $sandlot image build -q -t three - | grep -c three
$sandlot run --image three -- ls -A /c
$sandlot image build -t four --json -f c/kept c 2>&1 | grep -o invalid_dockerfile
$sandlot image build -t five -t six c 2>&1 | grep -o 'one name'
$sandlot image prune --json`)
	equal(t, "the output", got, `[1/3] FROM debian:12
[2/3] COPY . /c
[3/3] RUN printf "1%%\rhi $WHO\033"
[3/3] | hi you\x1b
[2/3] cached
[3/3] cached
1
kept
invalid_dockerfile
one name
{"steps":3}
`)
}

func TestAProjectsBuildsAreItsOwn(t *testing.T) {
	server, admin, url := newUser(t).serveWith("--monitor=false")
	defer server.stop()
	_, ownKey := admin.project("proj")
	other, otherKey := admin.project("other")
	build := func(key, name, dockerfile string) (string, error) {
		image, err := connect(t, url, key).BuildImage(t.Context(), api.BuildRequest{Name: name, DockerfileText: dockerfile}, nil, nil)
		if err != nil {
			return "", err
		}
		equal(t, "its name", image.Name, name)
		return image.ID, nil
	}
	id := func(key, name, dockerfile string) string {
		id, err := build(key, name, dockerfile)
		check(t, err)
		return id
	}
	const unique = "FROM host\nRUN cat /proc/sys/kernel/random/uuid > /f"
	first := id(ownKey, "mine", unique)
	equal(t, "the other gets the same", id(otherKey, "theirs", unique) == first, false)
	equal(t, "the other's prune", other.ok("image", "prune", "--json"), `{"steps":1}`)
	equal(t, "its next build", id(ownKey, "mine", unique), first)
	id(ownKey, "child", "FROM mine")
	for _, dockerfile := range []string{"FROM mine", "FROM proj.project.invalid/mine", "FROM host\nCOPY --from=proj.project.invalid/mine /f /"} {
		_, err := build(otherKey, "taken", dockerfile)
		equal(t, dockerfile, api.CodeOf(err), api.CodeImageNotFound)
	}

	_, err := build(ownKey, "host", "FROM mine")
	equal(t, "a name that no create could reach", api.CodeOf(err), api.CodeInvalidRequest)

	admin.ok("project", "set", "proj", "--memory-mb", "64")
	_, err = build(ownKey, "large", "FROM host\nRUN true")
	equal(t, "over its quota", api.CodeOf(err), api.CodeQuotaExceeded)
	_, err = build(admin.ok("key", "create", "--project", "other", "--scope", "images"), "unrun", "FROM host")
	equal(t, "without the scope run", api.CodeOf(err), api.CodeForbidden)
}

func TestAKillDuringABuildLeavesAStoreThatWorks(t *testing.T) {
	u := newUser(t)
	const start = "FROM host\nRUN cat /proc/sys/kernel/random/uuid | tee /f\n"
	server, started := u.serve()
	key := strings.TrimSpace(u.script("cat '" + started["key_file"] + "'"))
	var output string
	req := api.BuildRequest{Name: "cut", DockerfileText: start + "RUN touch /half; echo now; sleep 1000"}
	_, err := connect(t, started["url"], key).BuildImage(t.Context(), req, nil, func(event api.BuildEvent) {
		if output += event.Data; strings.HasSuffix(output, "now\n") {
			check(t, server.Process.Kill())
		}
	})
	equal(t, "the build", api.CodeOf(err), api.CodeUnavailable)
	_ = server.Wait() // it was killed

	equal(t, "sandboxes", u.ok("ls", "-q"), "")
	equal(t, "the image is listed", strings.Contains(u.ok("image", "ls"), "cut"), false)
	got := u.run(strings.NewReader(start+"RUN ls /half 2>/dev/null || echo now >> /f"), "image", "build", "-t", "whole", "-f", "-", t.TempDir())
	equal(t, "the next build's status", got.status, 0)
	equal(t, "its file, from the cached step and the new one", u.ok("run", "--image", "whole", "--", "cat", "/f")+"\n", output)
}
