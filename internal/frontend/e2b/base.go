package e2b

import (
	"archive/tar"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	baseName, defaultUser = "base", "user"
	// baseImage is under a domain that no registry can have, so that no pull stands in for it.
	baseImage = "e2b.invalid/base"
	// sudoInContext is where accountSteps needs the guest program in a build's context.
	sudoInContext = ".e2b-sudo"
)

var (
	//go:embed adduser.sh
	addUserScript string
	//go:embed account.sh
	accountScript string
)

// accountSteps are the lines of a Dockerfile that add the account user, and leave it the default.
func accountSteps() string {
	return "USER 0\nRUN --network=none --mount=type=bind,source=" + sudoInContext + ",target=/.e2b-sudo " +
		jsonList("/bin/sh", "-c", addUserScript+accountScript, "sh", defaultUser) + "\nUSER " + defaultUser + "\n"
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

// withBase calls use, which needs baseImage.
func (c *call) withBase(use func() error) (err error) {
	for range 2 {
		if err := c.ensureBase(); err != nil {
			return err
		}
		err = use()
		if code := api.CodeOf(err); code != api.CodeImageNotFound && code != api.CodeRegistryUnavailable {
			break
		}
		c.base.built.Store(false) // it was removed or evicted
	}
	return err
}
