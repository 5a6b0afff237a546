package e2b_test

import (
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
)

func TestALifeUnderGVisor(t *testing.T) {
	r := newRig(t, nodetest.WithGVisor(t))
	s := r.create("{}")
	r.equal("its runtime", must(r.node.Get(t.Context(), s.id)).Runtime, api.RuntimeGVisor)
	s.do(200, "POST /files?path=note", "hi")
	s.with("X-Metadata-Kind", "note").fails(400, "POST /files?path=other", "", "extended attributes")
	r.do(204, "POST "+s.path+"/pause", "")
	r.do(201, "POST "+s.path+"/connect", "")
	r.equal("sudo", s.sh("! sudo true 2>&1"), "sudo: setuid programs do not work in this sandbox\n")
	_, next := s.start("cat note; exec sleep 900", "")
	r.equal("a command's output", next(), `0 {"event":{"data":{"stdout":"aGk="}}}`)
	r.fails(400, "POST "+s.path+"/fork", "", "gvisor")
	r.do(204, "DELETE "+s.path, "")
}
