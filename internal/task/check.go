package task

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const defaultRepeats = 3

// Leak is a file of the tests or the solution that an image has.
type Leak struct{ File, At string }

func (l Leak) String() string { return fmt.Sprintf("%.200q is %s", l.At, l.File) }

// Check tries a task, whose image has those leaks.
func Check(ctx context.Context, svc service.Service, r *Record, req api.TaskCheckRequest, leaks []Leak) (*api.TaskCheck, error) {
	c := checker{svc, r, req}
	nop, err := c.try(ctx, false)
	if err != nil {
		return nil, err
	}
	var oracle []*api.GradeResult
	passes := api.Check{Name: "oracle_passes", Detail: "the task has no solution/solve.sh"}
	if r.HasSolution {
		if oracle, err = c.try(ctx, true); err != nil {
			return nil, err
		}
		passes.OK, passes.Detail = c.passes(oracle[0]), "the solution gets "+outcome(oracle[0])
		if !passes.OK {
			passes.Detail += c.hints(oracle[0])
		}
	}
	// With no reward at all, nothing shows that the verifier ran as it should.
	fails := api.Check{Name: "nop_fails", OK: nop[0].Reward != nil && !c.passes(nop[0]), Detail: "doing nothing gets " + outcome(nop[0])}
	agrees := api.Check{Name: "grading_agrees", OK: true, Detail: fmt.Sprintf("%d gradings of each agree", len(nop))}
	for _, results := range [...][]*api.GradeResult{nop, oracle} {
		for _, result := range results {
			if first := results[0]; fmt.Sprint(result.Rewards, api.CodeOf(causeOf(result))) != fmt.Sprint(first.Rewards, api.CodeOf(causeOf(first))) {
				agrees.OK, agrees.Detail = false, "one rollout got "+outcome(first)+", and then "+outcome(result)
			}
		}
	}
	from := func(part Part) []Leak {
		return slices.DeleteFunc(slices.Clone(leaks), func(l Leak) bool { return !strings.HasPrefix(l.File, string(part)+"/") })
	}
	checks := []api.Check{
		passes, fails, agrees, none("no_tests_in_image", from(PartTests)), none("no_solution_in_image", from(PartSolution)), none("no_later_history", r.Setup.Later),
	}
	return &api.TaskCheck{TaskID: r.ID, Task: r.Name, Checks: checks, OK: !slices.ContainsFunc(checks, func(c api.Check) bool { return !c.OK })}, nil
}

type checker struct {
	svc    service.Service
	record *Record
	req    api.TaskCheckRequest
}

// try grades one rollout again and again.
func (c checker) try(ctx context.Context, solve bool) (results []*api.GradeResult, err error) {
	ask := api.RolloutRequest{Count: 1, Runtime: c.req.Runtime, Variables: c.req.Variables}
	if c.record.Project != "" {
		ask.Labels = map[string]string{api.ProjectLabel: c.record.Project}
	}
	batch, err := c.svc.Rollouts(ctx, c.record.ID, ask)
	if err != nil {
		return nil, err
	}
	id := batch.Sandboxes[0].ID
	defer func() { err = cmp.Or(err, c.svc.Destroy(context.WithoutCancel(ctx), id)) }()
	if solve {
		if ran, err := c.svc.Solve(ctx, id, api.SolveRequest{Variables: c.req.Variables}); err != nil {
			return nil, err
		} else if ran.Blame == api.BlamePlatform {
			return nil, api.Errorf(api.CodeUnavailable, "the solution was cut short by a fault of the node's (%s)", ran.Outcome)
		}
	}
	for range cmp.Or(c.req.Repeats, defaultRepeats) {
		result, err := c.svc.Grade(ctx, id, api.GradeRequest{Variables: c.req.Variables, NoTrajectory: true})
		if err != nil {
			return nil, err
		} else if result.Cause != nil && result.Cause.Blame == api.BlamePlatform {
			return nil, result.Cause
		}
		results = append(results, result)
	}
	return results, nil
}

func (c checker) passes(result *api.GradeResult) bool {
	return result.Reward != nil && *result.Reward >= c.record.Spec.FullReward()
}

// hints says what may have kept a solution from passing.
func (c checker) hints(result *api.GradeResult) (text string) {
	if len(result.Restored) > 0 {
		text += fmt.Sprintf("; grading put back %.200q: see sandlot.unprotected", result.Restored[:min(3, len(result.Restored))])
	}
	if c.record.Setup.Image != c.record.Setup.Base {
		text += "; later commits were taken out: see sandlot.keep_git_history"
	}
	if result.Verifier != nil && result.Verifier.Servers == api.ServersUnreachable {
		text += "; under gVisor the verifier reaches none of the agent's servers"
	}
	if result.Verifier != nil && strings.TrimSpace(result.Verifier.Output) != "" {
		output := strings.TrimSpace(result.Verifier.Output)
		text += fmt.Sprintf("; the verifier ended with %q", output[max(0, len(output)-500):])
	}
	return text
}

func causeOf(result *api.GradeResult) error {
	if result.Cause == nil {
		return nil
	}
	return result.Cause
}

func outcome(result *api.GradeResult) string {
	if result.Reward == nil {
		return fmt.Sprintf("no reward (%s: %s)", result.Cause.Code, result.Cause.Detail)
	} else if len(result.Rewards) > 1 {
		return strings.TrimPrefix(fmt.Sprint(result.Rewards), "map")
	}
	return fmt.Sprint(*result.Reward)
}

func none[T fmt.Stringer](name string, found []T) api.Check {
	const shown = 5
	check := api.Check{Name: name, OK: len(found) == 0}
	var texts []string
	for _, each := range found[:min(shown, len(found))] {
		texts = append(texts, each.String())
	}
	if len(found) > shown {
		texts = append(texts, fmt.Sprintf("and %d more", len(found)-shown))
	}
	check.Detail = cmp.Or(strings.Join(texts, "; "), "none found")
	return check
}
