package node

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/task"
)

// taskImageDomain is no registry's, so an image that has been evicted is never pulled from one.
const taskImageDomain = "task.invalid/"

// setUp gets a task's images, and reuses what r.Setup has if they are unchanged.
func (n *Node) setUp(ctx context.Context, r *task.Record, files task.Files) (setup task.Setup, err error) {
	nameFor := func(use string) string {
		name := taskImageDomain + r.ID + ":" + use
		if own := service.BuildScopeOf(ctx).OwnImage; own != nil {
			name = own(name)
		}
		setup.Made = append(setup.Made, name)
		return name
	}
	base, err := n.imageFor(ctx, r, files, &r.Spec.Environment, func() string { return nameFor("built") })
	if err != nil {
		return setup, err
	}
	defer base.Release()
	setup.Base = task.Image{Name: base.Name, ID: base.ID}
	if env := r.Spec.Separate; env != nil {
		lease, err := n.imageFor(ctx, r, files, env, func() string { return nameFor("verifier") })
		if err != nil {
			return setup, fmt.Errorf("the verifier's environment: %w", err)
		}
		lease.Release()
		setup.Verifier = task.Image{Name: lease.Name, ID: lease.ID}
	}
	switch old := r.Setup; {
	case r.Spec.KeepGitHistory:
		setup.Image = setup.Base
	case old.Base == setup.Base && n.hasImage(old.Image):
		if setup.Image, setup.Later = old.Image, old.Later; old.Image != old.Base {
			nameFor("clean")
		}
	default:
		setup.Image, setup.Later, err = n.dropLaterHistory(ctx, r, base, func() string { return nameFor("clean") })
	}
	for _, later := range setup.Later {
		setup.Warnings = append(setup.Warnings, fmt.Sprintf("%v: rollouts get only the %d on its other local branches", later, later.Kept))
	}
	if cpus := r.Spec.Environment.CPUs; cpus > float64(native.HostCPUs()) {
		setup.Warnings = append(setup.Warnings, fmt.Sprintf("the task asks for %v CPUs, and gets the node's %d", cpus, native.HostCPUs()))
	}
	return setup, err
}

func (n *Node) hasImage(want task.Image) bool {
	lease, err := n.images.AcquirePresent(want.Name)
	if err != nil {
		return false
	}
	lease.Release()
	return lease.ID == want.ID
}

// imageFor pulls or builds an environment's image.
func (n *Node) imageFor(ctx context.Context, r *task.Record, files task.Files, env *task.Environment, builtName func() string) (*image.Lease, error) {
	if env.Image != "" {
		host := &buildHost{n: n, scope: service.BuildScopeOf(ctx)}
		lease, err := host.Acquire(ctx, env.Image, func(api.PullProgress) {})
		if err != nil {
			return nil, err
		} else if err := lease.Share(); err != nil { // or each node could run another version of the task
			lease.Release()
			return nil, err
		}
		return lease, nil
	}
	contextTar, err := files.Open(env.Context)
	if err != nil {
		return nil, err
	}
	defer contextTar.Close()
	built, err := n.BuildImage(ctx, api.BuildRequest{
		Name: builtName(), Allow: r.Public, TimeoutSeconds: env.BuildTimeoutSeconds,
		MemoryMB: max(env.MemoryMB, api.DefaultBuildMemoryMB), DiskMB: max(env.DiskMB, api.DefaultDiskMB),
	}, contextTar, nil)
	if err != nil {
		return nil, err
	}
	return n.images.Acquire(asPuller(ctx), built.Name)
}

// leaseTask leases one of a task's images. If that has been evicted or replaced, it first sets the task up again.
func (n *Node) leaseTask(ctx context.Context, id string, pick func(task.Setup) task.Image) (r *task.Record, lease *image.Lease, err error) {
	try := func(ctx context.Context) (done bool) {
		if r, err = n.findTask(ctx, id); err != nil {
			return true
		}
		if lease, err = n.images.Acquire(asPuller(ctx), pick(r.Setup).Name); err != nil {
			return api.CodeOf(err) != api.CodeImageNotFound && !strings.Contains(pick(r.Setup).Name, taskImageDomain)
		} else if lease.ID != pick(r.Setup).ID {
			lease.Release()
			err = api.Errorf(api.CodeUnavailable, "the image %s was replaced meanwhile", lease.Name)
		}
		return err == nil
	}
	if try(ctx) {
		return r, lease, err
	}
	errSetup := n.withSetupLock(ctx, id, func(ctx context.Context) (errSetup error) {
		if try(ctx) {
			return nil
		} else if r.Project != service.BuildScopeOf(ctx).Project {
			return fmt.Errorf("only the task's own project can set it up again: %w", err)
		}
		fresh := *r
		if fresh.Setup, errSetup = n.setUp(ctx, r, n.tasks.Files(r)); errSetup == nil {
			errSetup = n.storeTask(entryOfTask(&fresh), func() error { return n.tasks.Update(&fresh) })
		}
		if errSetup == nil {
			try(ctx)
		}
		return errSetup
	})
	return r, lease, cmp.Or(errSetup, err)
}

// repositoriesOf returns an image's git directories.
func (n *Node) repositoriesOf(ctx context.Context, lease *image.Lease) (found []string, err error) {
	for _, dir := range lease.OwnDirs() {
		inLayer, known := n.tasks.repositories.Get(dir)
		if !known {
			if inLayer, err = task.RepositoriesIn(ctx, dir); err != nil {
				return nil, err
			}
			n.tasks.repositories.Add(dir, inLayer)
		}
		found = append(found, inLayer...)
	}
	if slices.Sort(found); len(found) == 0 {
		return nil, nil
	}
	tree, err := delta.OpenTree(lease.Dirs())
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	return slices.DeleteFunc(slices.Compact(found), func(dir string) bool {
		head, errHead := tree.At(dir + "/HEAD")
		err = cmp.Or(err, errHead)
		return head == nil || head.Typeflag != tar.TypeReg
	}), err
}

// dropLaterHistory returns the base image, unless it has to make one without later commits.
func (n *Node) dropLaterHistory(ctx context.Context, r *task.Record, base *image.Lease, name func() string) (_ task.Image, later []task.LaterCommits, err error) {
	unchanged := task.Image{Name: base.Name, ID: base.ID}
	repositories, err := n.repositoriesOf(ctx, base)
	if err != nil || len(repositories) == 0 {
		return unchanged, nil, err
	}
	env := r.Spec.Environment
	req := api.CreateRequest{
		Image: base.Name, User: "0", Cwd: "/", Runtime: n.runtimeWithSnapshots(), CPUs: float64(min(api.DefaultBuildCPUs, native.HostCPUs())),
		MemoryMB: max(env.MemoryMB, api.DefaultBuildMemoryMB), DiskMB: max(env.DiskMB, api.DefaultDiskMB), TTLSeconds: env.BuildTimeoutSeconds + runTTLMargin,
	}
	s, err := n.create(ctx, "", req, source{}, record{Probe: true, Transient: true})
	if err != nil {
		return unchanged, nil, err
	}
	defer n.discard(s)
	var changed bool
	for _, dir := range repositories {
		found, err := n.dropLaterCommits(ctx, s, req, dir)
		if err != nil {
			return unchanged, nil, fmt.Errorf("search %.200q for later commits, which keep_git_history turns off: %w", dir, err)
		}
		if found.Count > 0 {
			later, changed = append(later, found), changed || found.Kept < found.Count
		}
	}
	if !changed {
		return unchanged, later, nil
	}
	snap, err := n.captureByID(ctx, s.id, false, func(*sandbox) {})
	if err != nil {
		return unchanged, nil, err
	}
	defer snap.Release()
	made, err := n.images.Derive(ctx, name(), base, base.Config, func(w io.Writer) error { return snap.WriteLayer(ctx, w) })
	if err != nil {
		return unchanged, nil, err
	}
	return task.Image{Name: made.Name, ID: made.ID}, later, nil
}

// dropLaterCommits uses the host image's git for an image that has none.
func (n *Node) dropLaterCommits(ctx context.Context, s *sandbox, like api.CreateRequest, dir string) (task.LaterCommits, error) {
	found, err := task.DropLaterCommits(dir, n.shellIn(ctx, s, dir))
	if api.CodeOf(err) != api.CodeCommandNotFound {
		return found, err
	}
	like.Image = api.HostImage
	helper, err := n.create(ctx, "", like, source{}, record{Probe: true, Transient: true})
	if err != nil {
		return found, err
	}
	defer n.discard(helper)
	move := func(from, to *sandbox) error {
		files, err := n.ReadArchive(ctx, from.id, dir)
		if err != nil {
			return err
		}
		defer files.Close()
		return n.WriteArchive(ctx, to.id, dir, files)
	}
	if err := move(s, helper); err != nil {
		return found, err
	}
	if found, err = task.DropLaterCommits(dir, n.shellIn(ctx, helper, dir)); err != nil || found.Kept == found.Count {
		return found, err
	}
	if _, err := n.shellIn(ctx, s, dir)("rm -rf ./*", ""); err != nil {
		return found, err
	}
	return found, move(helper, s)
}

func (n *Node) shellIn(ctx context.Context, s *sandbox, dir string) task.Shell {
	return func(script, stdin string) (string, error) {
		const notFound = 127
		result, err := n.Exec(ctx, s.id, api.ExecRequest{Argv: []string{"sh", "-c", script}, Cwd: dir, Stdin: stdin, MaxOutputBytes: api.MaxOutputBytes})
		switch {
		case err != nil:
			return "", err
		case result.Blame == api.BlamePlatform:
			return "", result.Disturbance()
		case result.ExitCode == notFound:
			return "", api.Errorf(api.CodeCommandNotFound, "%.200q", result.Stderr)
		case !result.OK() || result.Truncated:
			return "", api.Errorf(api.CodeInvalidTask, "git failed (%s, %d): %.500q", result.Outcome, result.ExitCode, result.Stderr)
		}
		return result.Stdout, nil
	}
}

// discard destroys one of the node's own sandboxes, and takes nil.
func (n *Node) discard(s *sandbox) {
	if s != nil {
		_ = n.logFailure(s, n.destroy(s, reasonRequested)) // it is tried again
	}
}

// runtimeWithSnapshots returns Docker's name only if there is no other, for that to be refused.
func (n *Node) runtimeWithSnapshots() string {
	return n.cfg.Runtimes[max(0, slices.IndexFunc(n.cfg.Runtimes, func(name string) bool { return name != api.RuntimeDocker }))]
}
