package e2b

import (
	"archive/tar"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	baseName = "base"
	// baseImage is under a domain that no registry can have, so that no pull stands in for it.
	baseImage = "e2b.invalid/base"
	// sudoInContext is where accountSteps needs the guest program in a build's context.
	sudoInContext = ".e2b-sudo"
)

//go:embed account.sh
var accountScript string

// accountSteps are the lines of a Dockerfile that add the account user, and leave it the default.
func accountSteps() string {
	_, script, _ := strings.Cut(accountScript, "\n")
	return "USER 0\nRUN --network=none --mount=type=bind,source=" + sudoInContext + ",target=/.e2b-sudo <<'END'\n" + script + "END\nUSER user\n"
}

func (s *server) addSudo(buildContext *tar.Writer) error {
	program, err := os.ReadFile(s.GuestPath)
	if err == nil {
		err = buildContext.WriteHeader(&tar.Header{Name: sudoInContext, Mode: 0o755, Size: int64(len(program))})
	}
	if err == nil {
		_, err = buildContext.Write(program)
	}
	return err
}

// baseTemplate is built on first use in each run, as its image may have changed. The builder's cache makes that quick.
type baseTemplate struct {
	built    atomic.Bool
	building singleflight.Group
}

// ensureBase builds baseImage, for all projects, unless that has been done.
func (c *call) ensureBase() error {
	if c.base.built.Load() {
		return nil
	}
	select {
	case <-c.ctx.Done():
		return c.ctx.Err()
	case result := <-c.base.building.DoChan("", func() (any, error) { return nil, c.buildBase() }):
		return result.Err
	}
}

func (s *server) buildBase() error {
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	err := errors.Join(s.addSudo(archive), archive.Close())
	if err == nil {
		req := api.BuildRequest{Name: baseImage, DockerfileText: "FROM " + s.BaseImage + "\n" + accountSteps()}
		_, err = s.all.BuildImage(context.Background(), req, &files, nil)
	}
	if err != nil {
		return fmt.Errorf("make the template %s of the image %q: %w", baseName, s.BaseImage, err)
	}
	s.base.built.Store(true)
	return nil
}

func (c *call) createFromBase(req api.CreateRequest) (box *api.Sandbox, err error) {
	req.Image = baseImage
	for range 2 {
		if err := c.ensureBase(); err != nil {
			return nil, err
		}
		box, err = c.svc.Create(c.repeatable(), req)
		if code := api.CodeOf(err); code != api.CodeImageNotFound && code != api.CodeRegistryUnavailable {
			break
		}
		c.base.built.Store(false) // it was removed or evicted
	}
	return box, err
}
