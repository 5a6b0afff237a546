package gateway_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (s site) open(svc service.Service, req api.JobRequest) *api.Job {
	s.Helper()
	if req.LeaseSeconds == 0 {
		req.LeaseSeconds = 600
	}
	job, err := svc.OpenJob(s.Context(), req)
	s.ok(err)
	return job
}

func (s site) awaitState(want any, ids ...string) {
	s.Helper()
	for _, id := range ids {
		testenv.Eventually(s, id+" is "+fmt.Sprint(want), func() bool { return s.state(id) == fmt.Sprint(want) })
	}
}

func TestJobsSpanNodesAndReplicas(t *testing.T) {
	s := startSite(t, gatewaytest.Options{Nodes: 2})
	ctx := t.Context()

	s.step("CountsAndChanges", func(s site) {
		s.open(s.first, api.JobRequest{Name: "whole", Priority: 7})
		ids := s.onEachNode("whole")
		job, err := s.second.RenewJob(ctx, "whole")
		s.ok(err)
		s.same("renewed", []any{job.Sandboxes, job.Priority}, "[2 7]")
		s.onEachNode("group")
		list, err := s.second.ListJobs(ctx)
		s.ok(err)
		s.same("listed", []any{len(list.Jobs), list.Jobs[0].Name, list.Jobs[0].Sandboxes, list.Jobs[1].LeaseSeconds}, "[2 group 2 600]")

		change, err := s.second.PauseJob(ctx, "whole", api.PauseRequest{})
		s.same("paused", []any{fmt.Sprint(change), err, s.state(ids[0]), s.state(ids[1])}, "[&{2 []} <nil> paused paused]")
		change, err = s.first.ResumeJob(ctx, "whole")
		s.same("resumed", []any{fmt.Sprint(change), err, s.state(ids[0]), s.state(ids[1])}, "[&{2 []} <nil> running running]")
		for _, name := range []string{"whole", "group"} {
			deleted, err := s.second.DeleteJob(ctx, name)
			s.same("deleted", []any{fmt.Sprint(deleted), err}, "[&{2} <nil>]")
			s.refused(api.CodeJobNotFound)(s.first.GetJob(ctx, name))
		}
		for _, n := range s.Nodes {
			s.refused(api.CodeJobEnded)(n.Create(ctx, api.CreateRequest{Job: "whole"}))
		}
		s.refused(api.CodeInvalidRequest)(s.first.OpenJob(ctx, api.JobRequest{Name: "a b"}))
	})

	s.step("ARepeatOpensNoSecondJob", func(s site) {
		keyed, req := api.WithIdempotencyKey(ctx, "once"), api.JobRequest{OnLapse: api.ActionPause}
		first, err := s.first.OpenJob(keyed, req)
		s.ok(err)
		repeat, err := s.second.OpenJob(keyed, req)
		s.ok(err)
		s.same("the repeat", repeat.Name+repeat.Owner, first.Name+first.Owner)
	})

	s.step("ATakeoverFencesEveryNode", func(s site) {
		req := api.JobRequest{Name: "parks", OnLapse: api.ActionPause}
		old := api.WithOwner(ctx, s.open(s.first, req).Owner)
		ids := s.onEachNode("parks")
		for _, id := range ids {
			leaving, leave := context.WithCancel(api.WithIdempotencyKey(old, id))
			go s.first.Exec(leaving, id, api.ExecRequest{Command: "sleep 900"}) //nolint:errcheck // it is abandoned
			s.Cleanup(leave)
		}
		testenv.Eventually(s, "both commands are pending", func() bool {
			pending, err := s.second.ListPending(ctx, "parks")
			return err == nil && len(pending.Commands) == 2
		})
		s.ok(s.first.OpenJob(old, api.JobRequest{Name: "parks", LeaseSeconds: 0.05}))
		s.awaitState(api.StatePaused, ids...)

		s.open(s.second, req)
		for _, id := range ids {
			s.same("after the takeover", s.state(id), api.StateRunning)
			s.refused(api.CodeJobFenced)(s.first.Destroy(old, id))
		}
		s.refused(api.CodeJobFenced)(s.first.RenewJob(old, "parks"))
		s.refused(api.CodeJobFenced)(s.first.DeleteJob(old, "parks"))
	})

	s.step("OfOpenersAtOnceOneOwns", func(s site) {
		owners := make([]string, 8)
		var openers sync.WaitGroup
		for i := range owners {
			openers.Go(func() {
				if job, err := s.Gateways[i%2].OpenJob(ctx, api.JobRequest{Name: "raced", OnLapse: api.ActionPause}); err == nil {
					owners[i] = job.Owner
				}
			})
		}
		openers.Wait()
		s.same("openers without an owner", slices.Contains(owners, ""), false)
		owners = slices.DeleteFunc(owners, func(owner string) bool {
			return !slices.ContainsFunc(s.Nodes, func(n *gatewaytest.Node) bool {
				_, err := n.RenewJob(api.WithOwner(ctx, owner), "raced")
				return err == nil
			})
		})
		s.same("owners that some node takes", len(owners), 1)
	})

	s.step("ANodeThatReturnsCatchesUp", func(s site) {
		away, ids := s.Nodes[1], map[string]string{}
		for _, name := range []string{"deleted", "reopened", "kept", "lapsed"} {
			s.open(s.first, api.JobRequest{Name: name})
			ids[name] = s.sandbox(away, name)
		}
		ids["plain"] = s.sandbox(away, "plain")
		testenv.Eventually(s, "the node has told of its sandboxes", func() bool {
			list, _ := s.first.ListNodes(ctx)
			info, _ := away.Info(ctx)
			return slices.ContainsFunc(list.Nodes, func(n api.Node) bool { return n.ID == away.ID && n.Sandboxes == info.Sandboxes })
		})
		away.Stop()
		s.refused(api.CodeUnavailable)(s.first.PauseJob(ctx, "kept", api.PauseRequest{}))
		s.refused(api.CodeUnavailable)(s.first.DeleteJob(ctx, "plain"))
		s.ok(s.first.DeleteJob(ctx, "deleted"))
		s.ok(s.first.DeleteJob(ctx, "reopened"))
		s.open(s.second, api.JobRequest{Name: "reopened"})
		s.ok(s.second.RenewJob(ctx, "kept"))
		s.open(s.second, api.JobRequest{Name: "lapsed", LeaseSeconds: 0.01})
		testenv.Eventually(s, "the lease has lapsed", func() bool { _, err := s.Nodes[0].GetJob(ctx, "lapsed"); return err != nil })

		away.Restart()
		s.awaitState(api.CodeSandboxNotFound, ids["deleted"], ids["reopened"], ids["lapsed"])
		s.same("the rest", []any{s.state(ids["kept"]), s.state(ids["plain"])}, "[running running]")
	})

	s.step("ALapseOnOneNodeIsOverruled", func(s site) {
		away := s.Nodes[1]
		away.Unplug()
		s.open(away, api.JobRequest{Name: "split", LeaseSeconds: 0.01})
		s.open(s.first, api.JobRequest{Name: "split"})
		id := s.sandbox(s.first, "split")
		testenv.Eventually(s, "the lease has lapsed there", func() bool { _, err := away.GetJob(ctx, "split"); return err != nil })
		away.Plug()
		s.ok(s.second.RenewJob(ctx, "split"))
		s.sandbox(away, "split")
		s.same("the sandbox elsewhere", s.state(id), api.StateRunning)
	})

	s.step("ANodeThatJoinsFetchesAhead", func(s site) {
		s.ok(s.first.ImportImage(ctx, "ahead", bytes.NewReader(imagetest.Tar(s, imagetest.File("mark", "x")))))
		s.open(s.first, api.JobRequest{Name: "fetches", Images: []string{"ahead"}, Priority: 3})
		late := s.AddNode()
		testenv.Eventually(s, "the new node has the job's image", func() bool {
			job, err := late.GetJob(ctx, "fetches")
			return err == nil && job.Priority == 3 && job.Prefetch != nil && job.Prefetch.Ready == 1
		})
		testenv.Eventually(s, "it refuses a job that has ended", func() bool {
			_, err := late.RenewJob(ctx, "deleted")
			return api.CodeOf(err) == api.CodeJobEnded
		})
	})
}
