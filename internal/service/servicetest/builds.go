package servicetest

import (
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

func build(t *trial) {
	req := api.BuildRequest{Name: t.imageName(), Args: map[string]string{"TO": "a=b & c"}, DockerfileText: "FROM scratch\nARG TO\nCOPY mark /${TO}/"}
	var events []any
	image, err := t.svc.BuildImage(t.ctx, req, t.rootFilesystem("built"), func(e api.BuildEvent) { events = append(events, e.Type, e.Step, e.Steps, e.Line) })
	t.ok(err)
	t.equal("events", events, "[started 1 2 1 done 1 2 1 started 2 2 3 done 2 2 3]")
	t.equal("contents", t.read(t.create(api.CreateRequest{Image: req.Name}).ID, "/a=b & c/mark"), "built")

	t.fails("no context", errorOf(t.svc.BuildImage(t.ctx, req, nil, nil)), api.CodeInvalidDockerfile)
	t.fails("no tar", errorOf(t.svc.BuildImage(t.ctx, req, strings.NewReader(everyByte(1<<20)), nil)), api.CodeInvalidArchive)
	t.equal("the image after failures", t.listed(req.Name).ID, image.ID)
	_, err = t.svc.PruneBuildCache(t.ctx)
	t.ok(err)
	t.equal("the image after a prune", t.read(t.create(api.CreateRequest{Image: req.Name}).ID, "/a=b & c/mark"), "built")
}
