package gateway_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func TestALostNodesSandboxesAreRestoredOnce(t *testing.T) {
	registry, _ := imagetest.StartDockerRegistry(t)
	key := keyFileOf(t, "k")
	f := startFleet(t, 3, func(_ int, cfg *node.Config) { cfg.TierRepository, cfg.KeyFile = registry.Host+"/tier", key }, time.Millisecond)
	// backedUp makes a sandbox on the first node, and returns once that has a backup. Its schedule goes on if it is to.
	backedUp := func(f fleet, req api.CreateRequest, memory, goesOn bool) string {
		id := f.boxOn(0, req)
		f.ok(f.a.ScheduleSnapshots(f.ctx, id, api.SnapshotSchedule{IntervalSeconds: api.MinSnapshotIntervalSeconds, Memory: memory}))
		f.eventually("it has a backup", func() bool {
			_, err := os.Stat(filepath.Join(f.Nodes[0].Config.DataDir, "backups", "sandbox-"+id+".json"))
			return err == nil
		})
		if !goesOn {
			f.ok(f.a.ScheduleSnapshots(f.ctx, id, api.SnapshotSchedule{}))
		}
		return id
	}
	awaitLost := func(f fleet, id string) {
		f.eventually("it is lost", func() bool { return codeIn(f.b.Get(f.ctx, id)) == api.CodeSandboxLost })
	}

	f.step("TheNodeReturnsToNewGateways", func(f fleet) {
		id, survivor, doomed := backedUp(f, api.CreateRequest{}, true, false), f.boxOn(0, api.CreateRequest{}), f.boxOn(0, api.CreateRequest{})
		f.sh(f.a, id, "mark=stale")
		untouched, err := f.a.Restore(f.ctx, id, api.RestoreRequest{})
		f.ok(err)
		f.same(untouched.Generation, 0)
		toStranger := func(id string) string {
			_, err := f.a.Restore(service.WithRestorer(f.ctx, "another"), id, api.RestoreRequest{})
			return strings.ReplaceAll(fmt.Sprint(api.CodeOf(err), err), id, "ID")
		}
		f.same(toStranger(id), toStranger(f.Nodes[0].ID+"neverexisted2222"))

		f.Nodes[0].Stop()
		awaitLost(f, id)
		_, err = f.a.Client.Exec(f.ctx, id, api.ExecRequest{Command: "true"})
		f.same(service.AsError(err).Blame, api.BlamePlatform)
		f.same(codeIn(f.a.Restore(f.ctx, survivor, api.RestoreRequest{})), api.CodeSnapshotNotFound)
		f.same(codeIn(f.a.Restore(service.WithRestorer(f.ctx, "another"), id, api.RestoreRequest{})), api.CodeSnapshotNotFound)
		f.ok(f.a.Destroy(f.ctx, doomed))
		raced := make(chan error)
		go func() {
			_, err := f.a.Restore(f.ctx, id, api.RestoreRequest{})
			raced <- err
		}()
		f.ok(f.b.Client.Restore(f.ctx, id, api.RestoreRequest{}))
		f.ok(<-raced)
		f.same(f.sh(f.b, id, boxState), "memory file")
		f.same(f.story(id, api.EventCreated, api.EventRestored), "[created restored]")

		// No gateway that saw the restore is left, and nor is the node that did it.
		host := f.hosts(id)[len(f.hosts(id))-1]
		for _, g := range f.Gateways {
			g.Close()
		}
		f.Gateways = nil
		f.Nodes[host].Unplug()
		f.Nodes[0].Restart()
		f.same(f.sh(f.Nodes[0], id, boxState), "stale file")
		fresh := f.AddGateway()
		f.same(codeIn(fresh.Exec(f.ctx, id, api.ExecRequest{Command: "true"})) != "", true)
		f.Nodes[host].Plug()
		f.same(f.sh(fresh, id, boxState), "memory file")
		f.same(f.hosts(id), []int{host})
		f.same(f.hosts(doomed), []int{})
		f.same(f.sh(fresh, survivor, boxState), "memory file")
		f.ok(fresh.Destroy(f.ctx, id))
		f.ok(fresh.Destroy(f.ctx, survivor))
		f.eventually("the stale copies are gone", func() bool { return f.holdsNothing(0) })
		f.same(codeIn(fresh.Restore(f.ctx, id, api.RestoreRequest{})), api.CodeSandboxNotFound)
	})
	f.a, f.b = f.Gateways[0], f.Gateways[0]

	f.step("ACutOffNodeLearnsFromTheRegistry", func(f fleet) {
		secrets := map[string]string{"TOKEN": "a long secret"}
		id := backedUp(f, api.CreateRequest{Secrets: secrets}, false, true)
		f.Nodes[0].Unplug()
		defer f.Nodes[0].Plug()
		awaitLost(f, id)
		f.eventually("it is restored", func() bool { // its backup may be replaced under the restore
			code := codeIn(f.a.Restore(f.ctx, id, api.RestoreRequest{}))
			return code == api.CodeInvalidRequest && codeIn(f.a.Restore(f.ctx, id, api.RestoreRequest{Secrets: secrets})) == ""
		})
		f.same(f.sh(f.a, id, boxState+" ${#TOKEN}"), "file 13")
		f.eventually("the old copy has ended", func() bool { return f.holdsNothing(0) })
	})
	f.step("AfterAReboot", func(f fleet) {
		id := backedUp(f, api.CreateRequest{}, false, false)
		f.Nodes[0].Stop()
		f.ok(os.RemoveAll(filepath.Join(f.Nodes[0].Config.DataDir, "state"))) // which no boot takes from another
		f.Nodes[0].Restart()
		awaitLost(f, id)
		f.ok(f.a.Restore(f.ctx, id, api.RestoreRequest{}))
		f.same(f.sh(f.a, id, boxState), "file")
	})
	f.eventually("no backup is left", func() bool {
		for _, n := range f.Nodes {
			if receipts, _ := os.ReadDir(filepath.Join(n.Config.DataDir, "backups")); len(receipts) > 0 {
				return false
			}
		}
		return true
	})
	f.same(slices.ContainsFunc(registry.Tags(t, "tier"), func(tag string) bool { return strings.HasPrefix(tag, "sandbox-") }), false)
}
