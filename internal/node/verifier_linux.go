package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/task"
	"github.com/sandlot-rl/sandlot/internal/task/verdict"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// verifierCommand opens the verdict's directory first, by which its guard knows the script.
const verifierCommand = "exec 2>&1; : <" + task.VerdictDir + "; exec " + task.TestScript

// verify runs the tests in a new sandbox, and reads their verdict.
func (g *grading) verify(ctx context.Context) (err error) {
	start := g.startShared
	if g.task.Spec.Separate != nil {
		start = g.startSeparate
	}
	servers, err := g.reachServers(ctx)
	if err != nil {
		return err
	}
	defer func() { err = servers.close(err) }()
	s, err := start(ctx, servers)
	defer g.n.discard(s)
	defer servers.unmirror()
	if err == nil {
		err = g.furnish(ctx, s)
	}
	if err == nil {
		err = servers.mirror(ctx, s, g.sockets)
	}
	if err == nil {
		err = g.runTests(ctx, s, servers.how)
	}
	return g.blameChanges(err)
}

// blameChanges gives the workload a failure that its changes may have caused, such as a user who is gone.
func (g *grading) blameChanges(err error) error {
	switch api.CodeOf(err) {
	case api.CodeUserNotFound, api.CodeCommandNotFound, api.CodeNotExecutable, api.CodePathNotFound, api.CodeInvalidPath, api.CodePermissionDenied,
		api.CodeInvalidArchive, api.CodeTooLarge:
		cause := service.AsError(fmt.Errorf("start the verifier: %w", err))
		if len(g.Changes) > 0 {
			cause.Blame = api.BlameWorkload
		}
		return cause
	default:
		return err
	}
}

func (g *grading) createVerifier(ctx context.Context, req api.CreateRequest, from source) (*sandbox, error) {
	env, secret, err := g.variables()
	if err != nil {
		return nil, err
	}
	req.Env, req.Secrets = merged(req.Env, env), merged(req.Secrets, secret)
	req.TTLSeconds = min(g.task.Spec.Verifier.TimeoutSeconds+api.DefaultTTLSeconds, api.MaxTTLSeconds)
	if from.beside == nil {
		req.Network = networkOf(&api.Network{Allow: g.task.Spec.Verifier.Allow})
	}
	return g.n.create(ctx, "", req, from, record{Probe: true, Transient: true})
}

// startShared makes the fork. It has no tripwires, which are for the agent's commands.
func (g *grading) startShared(ctx context.Context, servers *servers) (*sandbox, error) {
	s, err := g.createVerifier(ctx, api.CreateRequest{
		Snapshot: g.trusted.ID(), FilesOnly: true, User: cmp.Or(g.survey.User, "0"), DenyPrograms: []string{}, Watch: []string{},
		Env: map[string]string{"HOME": g.survey.Home}, Secrets: g.agent.secrets.Load().all(),
	}, source{snapshot: g.trusted, beside: servers.box})
	for _, name := range slices.Sorted(maps.Keys(g.decision.Rewritten)) {
		if err == nil {
			err = g.n.WriteFile(ctx, s.id, name, strings.NewReader(g.decision.Rewritten[name]), api.FileOptions{})
		}
	}
	return s, err
}

// startSeparate makes a sandbox of the verifier's own image, which gets only the agent's artifacts.
func (g *grading) startSeparate(ctx context.Context, _ *servers) (*sandbox, error) {
	spec := &g.task.Spec
	_, lease, err := g.n.leaseTask(ctx, g.task.ID, func(s task.Setup) task.Image { return s.Verifier })
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	req, err := sandboxFor(spec.Separate, g.req.Variables)
	if err := firstError(err, g.n.prepareStart(ctx, lease, nil)); err != nil {
		return nil, err
	}
	req.Image, req.User, req.Runtime = lease.Name, spec.Verifier.User, g.agent.runtime()
	s, err := g.createVerifier(ctx, req, source{})
	if err == nil {
		err = firstError(g.n.makeLogDirs(ctx, s), g.n.startServices(ctx, s, spec.Separate, lease.Config))
	}
	if err != nil {
		return s, err
	}
	return s, g.trusted.Inspect(ctx, func(_, files []string) error {
		var packing error
		archive := translated(func(w io.Writer) error {
			packing = task.PackArtifacts(ctx, w, files, spec.Handover(), g.decision.Rewritten, s.record.Load().Sandbox.DiskMB<<20)
			return packing
		})
		err := g.n.WriteArchive(ctx, s.id, "/", archive)
		if archive.Close(); api.CodeOf(err) == api.CodeInvalidArchive && packing != nil {
			return packing
		}
		return err
	})
}

// furnish adds the tests, and clears any verdict that the image came with.
func (g *grading) furnish(ctx context.Context, s *sandbox) error {
	err := g.n.makeLogDirs(ctx, s)
	if err == nil {
		err = g.n.writePart(ctx, s, g.task, task.PartTests, task.TestsDir)
	}
	for _, name := range [...]string{task.RewardText, task.RewardJSON} {
		if err != nil {
			break
		}
		if _, missing := g.readThroughGuest(ctx, s, name); !errors.Is(missing, fs.ErrNotExist) {
			_, err = g.n.Exec(ctx, s.id, api.ExecRequest{Argv: []string{"rm", "-rf", task.VerdictDir + "/" + name}, User: "0"})
		}
	}
	return err
}

func (g *grading) readThroughGuest(ctx context.Context, s *sandbox, name string) ([]byte, error) {
	file, err := g.n.ReadFile(ctx, s.id, task.VerdictDir+"/"+name)
	switch code := api.CodeOf(err); {
	case code == api.CodePathNotFound:
		return nil, fs.ErrNotExist
	case code == api.CodeInvalidPath || code == api.CodePermissionDenied:
		return nil, api.Errorf(api.CodeInvalidVerdict, "%s is not a regular file", name)
	case err != nil:
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, api.MaxTaskTextBytes+1))
}

// guardVerdict returns nil under gVisor, whose processes the host does not see, and on a rootless node that waives it.
func (g *grading) guardVerdict(s *sandbox) (*verdict.Guard, error) {
	if s.runtime() != api.RuntimeNative {
		return nil, nil
	}
	if userns.Rootless() {
		return nil, g.n.checkCanGuard()
	}
	box := s.current.Load().box.(*native.Box)
	guest, err := box.GuestPID()
	if err := firstError(err, box.Pin(task.LogsDir, task.VerdictDir)); err != nil {
		return nil, err
	}
	guard, err := g.n.tasks.guard(guest, box.OpenPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, api.Errorf(api.CodeInvalidTask, "neither the task nor its verifier's image has %s", task.TestScript)
	} else if errors.Is(err, verdict.ErrUnsupported) {
		return nil, api.Errorf(api.CodeHostUnsupported, "%w", err)
	}
	return guard, err
}

// cpuSecondsOf gives 0 for a sandbox that is gone, which its command reports.
func cpuSecondsOf(s *sandbox) float64 {
	usage, _ := s.current.Load().box.Usage()
	return usage.CPUSeconds
}

func (g *grading) runTests(ctx context.Context, s *sandbox, servers api.Servers) error {
	read := func(name string) ([]byte, error) { return g.readThroughGuest(ctx, s, name) }
	guard, err := g.guardVerdict(s)
	if err != nil {
		return err
	} else if guard != nil {
		defer guard.Close()
		read = guard.Read
	}
	began, cpuBefore := time.Now(), cpuSecondsOf(s)
	ran, err := g.n.Exec(ctx, s.id, api.ExecRequest{Command: verifierCommand, TimeoutSeconds: g.allowance.seconds(), MaxOutputBytes: api.MaxVerifierOutputBytes})
	if g.Timings.VerifierMS = milliseconds(time.Since(began)); err != nil {
		return err
	}
	hider := s.secrets.Load().redactor()
	shown := hider.Event(api.Event{Type: api.EventExecEnded, Result: ran}).Result
	g.Verifier = &api.VerifierRun{
		Outcome: ran.Outcome, ExitCode: ran.ExitCode, Output: shown.Stdout + shown.Stderr, Truncated: ran.Truncated,
		Attempts: g.attempts, Servers: servers, Guarded: guard != nil,
	}
	if guard != nil && guard.Refused() != "" {
		g.noteTampering("left running", fmt.Sprintf("%q, which an earlier step of the verifier had left running, tried to open a reward file", guard.Refused()))
	}
	switch {
	case g.allowance.exceeded(ran, s.record.Load().Sandbox.CPUs, max(0, cpuSecondsOf(s)-cpuBefore)):
		return api.Errorf(api.CodeVerifierTimeout, "the verifier ran for its whole limit of %v", seconds(g.allowance.limit))
	case ran.Blame == api.BlamePlatform:
		return ran.Disturbance()
	case ran.Outcome != api.OutcomeExited:
		return api.Errorf(api.CodeVerifierKilled, "the verifier did not end by itself: %s, with status %d", ran.Outcome, ran.ExitCode)
	}
	found, err := g.task.ReadVerdict(read)
	if api.CodeOf(err) == api.CodeVerdictTampered {
		g.noteTampering("verdict", err.Error())
	}
	if err != nil {
		return hider.Event(api.Event{Type: api.EventLost, Error: service.AsError(err)}).Error
	}
	g.Reward, g.Rewards = &found.Reward, found.All
	return nil
}
