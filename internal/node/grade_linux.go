package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
	"github.com/sandlot-rl/sandlot/internal/task"
	"github.com/sandlot-rl/sandlot/internal/task/protect"
)

const gradeAttempts = 3

// gradingMark lets the repeat of a grading that a crash cut short take the same snapshot.
type gradingMark struct {
	Call     []byte `json:"call"`
	Snapshot string `json:"snapshot"`
}

// storedGrade is JSON, as gob would bring a reward of 0 back as none.
type storedGrade struct{ JSON []byte }

// Grade scores a rollout in a fork that none of its processes are in.
func (n *Node) Grade(ctx context.Context, id string, req api.GradeRequest) (result *api.GradeResult, err error) {
	ctx, op := n.begin(ctx, "grade", n.lookup(id))
	defer op.end(&err)
	c, err := callOf(ctx, "grade "+id, hidingVariables(req, req.Variables))
	if err != nil {
		return nil, err
	}
	stored, err := outliving(ctx, c, func(ctx context.Context) (*storedGrade, error) {
		return once(ctx, n, c, keeping{sandbox: id}, func() (*storedGrade, error) {
			result, err := n.grade(ctx, c, id, req)
			if err != nil {
				return nil, err
			}
			data, err := json.Marshal(result)
			return &storedGrade{data}, err
		})
	})
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(stored.JSON, &result); err != nil || req.NoTrajectory {
		return result, err
	}
	if page, err := n.Events(ctx, id, api.EventsRequest{}); err == nil { // the reward stands without
		result.Trajectory, result.TrajectoryNext = page.Events, page.Next
	}
	return result, nil
}

// grading is one call of Grade.
type grading struct {
	*api.GradeResult
	n     *Node
	call  call
	req   api.GradeRequest
	agent *sandbox
	task  *task.Record

	// These are held, and outlast an attempt.
	saved, trusted *snapshot.Snapshot
	survey         *protect.Survey
	decision       *protect.Decision
	sockets        []string // among the changes
	hasProcesses   bool
	attempts       int
	allowance      allowance
}

func (n *Node) grade(ctx context.Context, c call, id string, req api.GradeRequest) (*api.GradeResult, error) {
	began := time.Now()
	g := &grading{n: n, call: c, req: req, GradeResult: &api.GradeResult{SandboxID: id, Changes: []api.Change{}, Restored: []string{}}}
	var err error
	if g.agent, g.task, err = n.rolloutOf(ctx, id); api.CodeOf(err) == api.CodeSandboxLost { // a finding has ended it
		g.Cause = service.AsError(err)
		return g.GradeResult, g.addFindings(ctx)
	} else if err != nil {
		return nil, err
	}
	if _, _, err := g.variables(); err != nil {
		return nil, err
	}
	g.TaskID, g.Task, g.allowance.limit = g.task.ID, g.task.Name, g.task.Spec.Verifier.TimeoutSeconds
	g.Timings.AgentMS = milliseconds(began.Sub(g.agent.record.Load().Sandbox.CreatedAt))
	err = n.within(ctx, g.run)
	if errors.Is(err, errClosed) || err != nil && ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if g.forget(); err != nil {
		g.Reward, g.Rewards, g.Cause = nil, nil, service.AsError(err)
	}
	g.Timings.GradeMS = milliseconds(time.Since(began))
	if g.agent.ending.Load() == nil {
		n.note(g.agent, api.Event{Type: api.EventGraded, Reward: g.Reward, Error: withoutDetail(g.Cause)})
	}
	n.metrics.Graded(err)
	return g.GradeResult, g.addFindings(ctx)
}

// withoutDetail keeps what a verifier wrote out of a trajectory, which an agent may be shown.
func withoutDetail(cause *api.Error) *api.Error {
	if cause == nil {
		return nil
	}
	return &api.Error{Status: cause.Status, Code: cause.Code, Blame: cause.Blame, Retryable: cause.Retryable, Detail: "the grading gave no reward"}
}

func (g *grading) addFindings(ctx context.Context) error {
	list, err := g.n.Findings(ctx, api.FindingsRequest{SandboxID: g.SandboxID})
	if err == nil {
		g.Findings = append([]api.Finding{}, list.Findings...)
	}
	return err
}

func isPlatforms(err error) bool {
	return err != nil && service.AsError(err).Blame == api.BlamePlatform
}

func (g *grading) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.agent.alive, cancel)()
	g.agent.operations.Add(1) // it is not idle
	defer g.agent.done()
	defer func() {
		g.saved.Release()
		g.trusted.Release()
	}()
	for pause := 100 * time.Millisecond; ; pause *= 10 {
		g.attempts++
		err = g.attempt(ctx)
		if gone := g.n.whyGone(g.agent); gone != nil && (err != nil || g.n.closing.Err() == nil) {
			return gone
		}
		if !isPlatforms(err) || api.CodeOf(err) == api.CodeHostUnsupported || g.attempts == gradeAttempts || g.saved == nil && g.agent.state() == api.StateLost {
			return err
		}
		g.n.logFor(g.agent, slog.LevelWarn, "grading again", "error", err)
		if err := duration.Sleep(ctx, pause); err != nil {
			return firstError(g.n.whyGone(g.agent), err)
		}
	}
}

func (g *grading) attempt(ctx context.Context) error {
	if g.saved == nil {
		began := time.Now()
		if err := g.save(ctx); err != nil {
			return err
		}
		g.Timings.SnapshotMS = milliseconds(time.Since(began))
	}
	if g.trusted == nil {
		if err := g.review(ctx); err != nil {
			return err
		}
	}
	return g.verify(ctx)
}

// save takes the snapshot, with the processes if the verifier is to reach copies of them.
func (g *grading) save(ctx context.Context) error {
	n, s := g.n, g.agent
	return n.alter(ctx, s, func(ctx context.Context) (err error) {
		if s.state() == api.StateHibernated {
			if err := n.resume(ctx, s, resumedByUse); err != nil {
				return err
			}
		}
		if err := s.checkNotLost(); err != nil {
			return err
		}
		current := s.current.Load()
		usage, err := current.box.Usage()
		if err != nil {
			return n.explain(current, firstError(current.guest.Err(), err))
		}
		g.Usage, g.hasProcesses = &usage, usage.Processes > 0 && g.task.Spec.Separate == nil
		if g.call != "" && s.graded != nil && string(s.record.Load().Grading.Call) == string(g.call) {
			g.saved = s.graded.Hold()
			return nil
		}
		if g.hasProcesses && !g.req.Final && n.checkCanSave(s.runtime(), true) == nil {
			g.saved, _ = n.capture(ctx, s, snapshot.Record{Snapshot: api.Snapshot{Memory: true}}, toUseAtOnce) // else the live ones serve
		}
		if g.saved == nil {
			if g.saved, err = n.capture(ctx, s, snapshot.Record{}, toUseAtOnce); err != nil {
				return err
			}
		}
		if g.call != "" && n.update(s, func(r *record) { r.Grading = gradingMark{[]byte(g.call), g.saved.ID()} }) == nil {
			s.graded.Release()
			s.graded = g.saved.Hold()
		}
		return nil
	})
}

// forget drops what save has kept for a repeat.
func (g *grading) forget() {
	if s := g.agent; g.call != "" {
		_ = g.n.alter(context.Background(), s, func(context.Context) error { // else it goes with the sandbox
			if string(s.record.Load().Grading.Call) != string(g.call) {
				return nil
			}
			s.graded.Release()
			s.graded = nil
			return g.n.update(s, func(r *record) { r.Grading = gradingMark{} })
		})
	}
}

// review lists the agent's changes, and makes the snapshot that has only those which the verifier may see.
func (g *grading) review(ctx context.Context) error {
	st, err := g.n.store.unpackSettings(g.saved.Record().Settings)
	if err != nil {
		return err
	}
	spec, config := &g.task.Spec, st.config()
	env, _, _ := g.variables()
	setting := protect.Setting{Env: slices.Concat(config.Env, envList(env)), User: cmp.Or(spec.Verifier.User, st.Image.User), Workdir: config.WorkingDir}
	policy := protect.Policy{Protected: spec.Protected, Unprotected: spec.Unprotected, Instruction: g.task.Instruction, Dirs: g.task.Tests.Dirs}
	g.Changes, g.ChangesTruncated, g.sockets = []api.Change{}, false, nil
	if err := g.saved.Inspect(ctx, func(image, files []string) (err error) {
		key := digest(slices.Concat(image, setting.Env, []string{setting.User, setting.Workdir})...)
		if g.survey, err = g.n.tasks.survey(key, image, setting); err != nil {
			return err
		}
		g.decision, err = g.survey.Review(ctx, image, files, policy, g.noteChange)
		return err
	}); err != nil {
		return err
	}
	g.Restored = g.decision.Paths()
	if planted := g.decision.Planted; len(planted) > 0 {
		g.noteTampering("planted", fmt.Sprintf("it put files in the verifier's places, or links to them: %.200q", planted))
	}
	if len(g.decision.Undone) == 0 {
		g.trusted = g.saved.Hold()
		return nil
	}
	g.trusted, err = g.saved.Except(ctx, g.n.newSnapshotID(), g.decision.Undone)
	return err
}

// platformDirs are made for every rollout, and so are no agent's change.
var platformDirs = []string{task.LogsDir, task.LogsDir + "/agent", task.ArtifactsDir, task.VerdictDir}

func (g *grading) noteChange(c delta.Change) {
	const maxBytes = 256 // on average
	if c.IsSocket && len(g.sockets) < api.MaxResultPaths {
		g.sockets = append(g.sockets, c.Path)
	}
	switch {
	case c.IsDir && c.Kind == api.ChangeAdded && (slices.Contains(platformDirs, c.Path) || task.Within(g.survey.Workdir, c.Path)):
	case len(g.Changes) >= api.MaxResultPaths || len(g.Changes)*len(c.Path) > maxBytes*api.MaxResultPaths:
		g.ChangesTruncated = true
	default:
		g.Changes = append(g.Changes, snapshot.ChangeAt(c.Path, c.Kind))
	}
}

func (g *grading) noteTampering(kind, evidence string) {
	g.n.reportAs(g.agent, reportKey{api.RuleGraderTampering, kind}, api.Finding{Rule: api.RuleGraderTampering, Evidence: strings.ToValidUTF8(evidence, "")})
}

// variables returns those that the verifier has over its sandbox's.
func (g *grading) variables() (plain, secret map[string]string, err error) {
	env := g.task.Spec.Verifier.Env
	if separate := g.task.Spec.Separate; separate != nil {
		env = merged(separate.Env, env)
	}
	return env.Resolve(g.req.Variables)
}
