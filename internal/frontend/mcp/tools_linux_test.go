package mcp_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/mcp"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestToolsAreDescribed(t *testing.T) {
	skipIfShort(t)
	list, err := serve(t, defaults).connect().ListTools(t.Context(), nil)
	check(t, err)
	equal(t, "tools", len(list.Tools), 9)
	for _, tool := range list.Tools {
		if tool.Title == "" || tool.OutputSchema == nil || *tool.Annotations.OpenWorldHint || strings.Contains(tool.Description, "%!") {
			t.Errorf("%+v", tool)
		}
		equal(t, tool.Name+" only reads", tool.Annotations.ReadOnlyHint, tool.Name == "sandbox_read" || tool.Name == "sandbox_list")
		equal(t, tool.Name+" offers an image", strings.Contains(fmt.Sprint(tool.InputSchema), "image"), false)
	}
}

func TestRun(t *testing.T) {
	skipIfShort(t)
	s := serve(t, func(o *mcp.Options) { o.OutputBytes, o.Sandbox.MemoryMB = 8, 32 })
	c := s.connect()
	id := c.Create(nil)
	c.Prints(id, "kept=yes; echo out; echo err >&2; false", "out\nerr\n[exit status 1]")
	c.Prints(id, `printf 'a\377b'; cat`, "a\uFFFDb")
	c.Prints(id, "seq 1000", "1\n2\n[3885 of 3893 bytes were cut here]\n000\n")
	fields := c.OK("run", args{"sandbox_id": id, "command": "seq 5 >&2; (exit 7)"}).Fields
	equal(t, "the fields", fmt.Sprint(fields["exit_code"], "|", fields["stdout"], "|", fields["stderr"]), "7||1\n2\n[2 of 10 bytes were cut here]\n4\n5\n")

	c.Fails("run", args{"sandbox_id": id, "command": "sleep 600", "timeout_seconds": 0.05}, "[timed out]", "timeout_seconds")
	c.Fails("run", args{"sandbox_id": id, "command": "true", "timeout_seconds": 3601}, "between 0 and 3600")
	c.Fails("run", args{"sandbox_id": id, "command": ""}, "command is empty")
	c.Fails("run", args{"sandbox_id": id}, "command")

	ctx, cancel := context.WithCancel(t.Context())
	var call sync.WaitGroup
	call.Go(func() {
		_, err := c.CallTool(ctx, &sdk.CallToolParams{Name: "sandbox_run", Arguments: args{"sandbox_id": id, "command": "sleep 600"}})
		equal(t, "the cancelled call failed", err != nil, true)
	})
	s.awaitSleep(id, true)
	cancel()
	call.Wait()
	s.awaitSleep(id, false)

	c.Prints(id, "echo $kept", "yes\n")
	c.Prints(id, "exit 3", "[exit status 3]\n[the shell has ended, and the next command gets a new one]")
	c.Fails("run", args{"sandbox_id": id, "command": "head -c 200M /dev/zero | tail"}, "limit is 32 MiB")

	check(t, s.node.Close())
	c.Fails("run", args{"sandbox_id": id, "command": "true"}, "The platform is to blame")
}

func TestTheOperatorSetsTheBounds(t *testing.T) {
	s := serve(t, func(o *mcp.Options) {
		o.MaxSandboxes, o.MaxSnapshots, o.Images, o.Timeout = 3, 1, []string{"python:*", "host"}, time.Millisecond
		o.Sandbox = api.CreateRequest{MemoryMB: 64, Network: &api.Network{Allow: []string{"allowed.invalid"}}}
	})
	c := s.connect()
	c.Fails("create", args{"memory_mb": 4096}, "memory_mb")
	c.Fails("create", args{"image": "python:5000/other"}, "image_not_allowed", "python:*")
	c.Fails("create", args{"image": "python:0"}, "image_not_found")
	id := c.Create(args{"image": "host"})
	c.Fails("run", args{"sandbox_id": id, "command": "sleep 600"}, "it had 0.001 seconds")

	saved := c.Snapshot(id)
	c.Fails("create", args{"image": "host", "snapshot_id": saved}, "not both")
	c.Fails("snapshot", args{"sandbox_id": id}, "all of its 1 snapshots", "sandbox_destroy")
	c.Fails("fork", args{"sandbox_id": id, "count": 3}, "no room for 3")
	c.Fails("fork", args{"sandbox_id": id, "count": -1}, "count")
	for _, made := range []string{c.Fork(args{"sandbox_id": id}), c.Create(args{"snapshot_id": saved})} {
		box := s.get(made)
		equal(t, "a copy's size and network", fmt.Sprint(box.MemoryMB, box.Network.Allow), "64 [allowed.invalid]")
		c.OK("destroy", args{"sandbox_id": made})
	}
	c.Fails("destroy", args{"sandbox_id": id, "snapshot_id": saved}, "give one")
	c.OK("destroy", args{"snapshot_id": saved})

	var creates sync.WaitGroup
	for range 6 {
		creates.Go(func() { c.Call("create", nil) })
	}
	creates.Wait()
	equal(t, "sandboxes after a rush", s.holds(), 3)
}

func TestASessionSeesOnlyItsOwn(t *testing.T) {
	skipIfShort(t)
	s := serve(t, defaults)
	owner, other := s.connect(), s.connect()
	id := owner.Create(nil)
	saved := owner.Snapshot(id)
	for _, id := range []string{id, "", "../info"} {
		for tool, rest := range map[string]args{
			"run": {"command": "true"}, "read": {"path": "/etc/hosts"}, "write": {"path": "/f", "content": ""},
			"edit": {"path": "/etc/hosts", "old_string": "a", "new_string": "b"}, "snapshot": {}, "fork": {},
		} {
			rest["sandbox_id"] = id
			other.Fails(tool, rest, "this session has no sandbox", "sandbox_list")
		}
	}
	other.Fails("destroy", args{"sandbox_id": id}, "this session has no sandbox")
	other.Fails("destroy", args{"snapshot_id": saved}, "this session has no snapshot")
	other.Fails("create", args{"snapshot_id": saved}, "this session has no snapshot")
	equal(t, "the other's list", other.OK("list", nil).Text, `{"sandboxes":[],"snapshots":[]}`)
	other.Create(nil)
	check(t, other.Close())
	equal(t, "what outlives the other", s.holds(), 2)

	_, err := s.node.DeleteJob(t.Context(), s.get(id).Job)
	check(t, err)
	owner.Fails("run", args{"sandbox_id": id, "command": "true"}, "this session has no sandbox")
	owner.Prints(owner.Create(nil), "echo afresh", "afresh\n")
}

func TestAForkWithMemoryKeepsTheShell(t *testing.T) {
	skipIfShort(t)
	testenv.CRIU(t)
	c := serve(t, defaults).connect()
	id := c.Create(nil)
	c.Prints(id, "kept=yes", "[exit status 0]")
	c.Prints(c.Fork(args{"sandbox_id": id, "memory": true}), "echo $kept", "yes\n")
}
