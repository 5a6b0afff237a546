package e2b

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// builder makes an image of a build's steps, a sandbox of the image, and the template of the sandbox.
type builder struct {
	*call
	*build
	req *buildRequest
	// announced counts the steps that the log has named.
	announced int
}

// workImages starts the name that a build's image has until a sandbox holds it.
const workImages = "e2b.invalid/build:"

func (b *builder) image() string { return workImages + b.id }

func (b *builder) run() error {
	began := time.Now()
	node, err := b.svc.Info(b.ctx)
	if err != nil {
		return err
	}
	if b.size.CPUs > node.CPUs {
		b.log.say("warn", stepBase, "The template gets the node's %d CPUs, not %d", node.CPUs, b.size.CPUs)
		b.size.CPUs = node.CPUs
	}
	b.log.say("info", stepBase, "FROM %s", b.req.FromImage+b.req.FromTemplate)
	r, err := b.buildImage()
	if err != nil {
		b.dropWorkImages()
		return err
	}
	// Docker's sandboxes have no snapshots.
	runtime := node.Runtimes[max(0, slices.IndexFunc(node.Runtimes, func(name string) bool { return name != api.RuntimeDocker }))]
	if err := b.finalize(r, runtime); err != nil {
		return &stepError{stepFinalize, err}
	}
	b.log.say("info", stepFinalize, "Build finished in %v", time.Since(began).Round(time.Millisecond))
	return nil
}

var e2bBaseImage = pattern.Lazy(`^(docker\.io/)?e2bdev/base(:latest)?$`)

func (b *builder) buildImage() (r recipe, err error) {
	from := func(image string, parent recipe, hasAccount bool) (err error) {
		r, err = b.buildFrom(image, parent, hasAccount)
		return err
	}
	switch template := b.req.FromTemplate; {
	case isBase(template) || e2bBaseImage().MatchString(b.req.FromImage):
		err = b.withBase(func() error { return from(baseImage, recipe{}, true) })
	case template == "":
		err = from(b.req.FromImage, recipe{}, false)
	default:
		err = b.withSnapshot(template, func(snap *api.Snapshot) error {
			if snap == nil {
				err := from(template, recipe{}, false)
				if api.CodeOf(err) == api.CodeImageNotFound {
					return fmt.Errorf("template %q not found: it is no snapshot, and %w", template, err)
				}
				return err
			} else if _, err := b.svc.TagSnapshot(b.ctx, snap.ID, api.TagRequest{Image: b.image()}); err != nil {
				return err
			}
			parent := recipeOf(snap)
			return from(b.image(), parent, parent.User != "")
		})
	}
	return r, err
}

func (b *builder) buildFrom(image string, parent recipe, hasAccount bool) (recipe, error) {
	p := &planner{recipe: parent, step: stepBase, vars: map[string]string{}, upload: func(hash string) *upload { return b.builds.uploaded(b.key, hash) }}
	if p.from(image, b.req.Force); !hasAccount {
		p.addAccount()
	}
	if p.size, p.User = b.size, cmp.Or(p.User, defaultUser); !p.HasWorkdir {
		p.emit("WORKDIR /") // E2B takes none from an image
	}
	if err := p.addSteps(b.req.Steps, b.image()); err != nil {
		return recipe{}, err
	}
	if b.req.StartCmd+b.req.ReadyCmd != "" {
		const readyByDefault = "sleep 20"
		p.Startup = startup{[]byte(b.req.StartCmd), []byte(cmp.Or(b.req.ReadyCmd, readyByDefault)), p.User}
	}
	for _, file := range p.files {
		if err := b.buildFile(file); err != nil {
			return recipe{}, err
		}
	}
	return p.recipe, nil
}

func (b *builder) allowed() []string {
	if b.Internet {
		return []string{everyPublicAddress}
	}
	return nil
}

// failedLine starts the builder's errors.
var failedLine = pattern.Lazy(`^line (\d+): `)

func (b *builder) buildFile(file *dockerfile) error {
	files, sink := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := b.writeContext(file, tar.NewWriter(sink))
		sink.CloseWithError(err)
		written <- err
	}()
	var instruction string
	_, err := b.svc.BuildImage(b.ctx, api.BuildRequest{
		Name: b.image(), DockerfileText: strings.Join(file.lines, "\n"), Args: lineBreaks, Allow: b.allowed(), NoCache: file.noCache,
		CPUs: float64(b.size.CPUs), MemoryMB: b.size.MemoryMB, DiskMB: b.size.DiskMB,
	}, files, func(event api.BuildEvent) {
		switch step := file.stepOf[event.Line-1]; {
		case event.Type == api.BuildStarted:
			instruction = event.Instruction
			b.announce(step)
		case event.Type == api.BuildOutput:
			b.log.write(event.Data)
		case event.Cached && step != stepBase && step != stepFinalize:
			b.log.say("info", step, "CACHED")
		}
	})
	files.Close()
	if errContext := <-written; errContext != nil && !errors.Is(errContext, io.ErrClosedPipe) {
		return errContext
	} else if err == nil {
		return nil
	}
	// The Dockerfile's lines mean nothing to the caller.
	problem := b.problem(err)
	at := failedLine().FindStringSubmatch(problem.Detail)
	if at == nil {
		return problem
	}
	line, _ := strconv.Atoi(at[1])
	step := file.stepOf[min(max(line, 1), len(file.stepOf))-1]
	problem.Detail = b.describe(step) + ": " + strings.TrimPrefix(problem.Detail[len(at[0]):], instruction+": ")
	return &stepError{step, problem}
}

func (b *builder) writeContext(file *dockerfile, buildContext *tar.Writer) error {
	if file.hasSudo {
		if err := b.addSudo(buildContext); err != nil {
			return err
		}
	}
	for _, c := range file.copies {
		if err := c.addTo(buildContext); err != nil {
			return &stepError{c.step, api.Errorf(api.CodeInvalidArchive, "%s: read its upload: %w", b.describe(c.step), err)}
		}
	}
	return buildContext.Close()
}

func (b *builder) describe(step string) string {
	if number, err := strconv.Atoi(step); err == nil {
		s := b.req.Steps[number-1]
		return fmt.Sprintf("[%d/%d] %s %.200s", number, len(b.req.Steps), s.Type, strings.TrimSpace(strings.Join(s.Args, " ")))
	} else if step == stepBase {
		return "FROM " + b.req.FromImage + b.req.FromTemplate
	}
	return step
}

// announce names the steps up to this one. The builder has no events for those that change no file.
func (b *builder) announce(step string) {
	number, _ := strconv.Atoi(step)
	if step == stepFinalize {
		number = len(b.req.Steps)
	}
	for ; b.announced < number; b.announced++ {
		next := strconv.Itoa(b.announced + 1)
		b.log.say("info", next, "%s", b.describe(next))
	}
}

// dropWorkImages removes the name of this build's image, and those that a crash has left.
func (b *builder) dropWorkImages() {
	ctx := context.WithoutCancel(b.ctx)
	list, err := b.svc.ListImages(ctx)
	if err != nil {
		list = new(api.ImageList)
	}
	for _, image := range list.Images {
		if image.Name != b.image() && (!strings.HasPrefix(image.Name, workImages) || time.Since(image.AddedAt) < buildLimit) {
			continue
		}
		failure := b.svc.RemoveImage(ctx, image.Name)
		if api.CodeOf(failure) == api.CodeImageInUse {
			// An image in use keeps its name unless another takes it. The label makes that one nobody else's.
			if _, failure = b.svc.BuildImage(ctx, api.BuildRequest{Name: image.Name, DockerfileText: "FROM scratch\nLABEL build=" + b.id}, nil, nil); failure == nil {
				failure = b.svc.RemoveImage(ctx, image.Name)
			}
		}
		err = errors.Join(err, failure)
	}
	if err != nil {
		b.Logger.Warn("could not remove the image of a template build", "error", err)
	}
}

func (b *builder) finalize(r recipe, runtime string) (err error) {
	req := api.CreateRequest{
		Image: b.image(), Runtime: runtime, CPUs: float64(r.CPUs), MemoryMB: r.MemoryMB, DiskMB: r.DiskMB, TTLSeconds: helperTTL.Seconds(),
		Labels: map[string]string{labelTemplate: b.key.template, labelBuild: b.id},
	}
	if b.Internet {
		req.Network = &api.Network{Allow: b.allowed()}
	}
	box, err := b.svc.Create(b.ctx, req)
	if b.dropWorkImages(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.svc.Destroy(context.WithoutCancel(b.ctx), box.ID)) }()
	save := api.SnapshotRequest{Labels: map[string]string{labelFormat: format, labelBuild: b.id}}
	if r.putInto(save.Labels); len(r.Startup.Ready) > 0 {
		b.log.say("info", stepFinalize, "Running the start command %.200q until %.200q succeeds", r.Startup.Start, r.Startup.Ready)
		if err := b.runStartup(box, r.Startup, false, b.log.write); err != nil {
			return err
		}
		save.Memory = b.needsMemory(box)
	}
	err = b.saveTags(box.ID, b.names, save)
	if code := api.CodeOf(err); !save.Memory || code != api.CodeCRIUUnavailable && code != api.CodeDumpBlocked && code != api.CodeRuntimeUnsupported {
		return err
	}
	b.log.say("warn", stepFinalize, "Each sandbox will run the start command itself, as its processes cannot be saved: %s", b.problem(err).Detail)
	// What the command has written, such as a lock or a sign of readiness, would mislead its next run.
	if _, err := b.svc.Reset(b.ctx, box.ID, api.ResetRequest{}); err != nil {
		return err
	}
	save.Memory, save.Labels[labelNeedsStart] = false, "true"
	return b.saveTags(box.ID, b.names, save)
}
