package docker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandlot-rl/sandlot/api"
)

// Image is one of the engine's, or one that it is given as a root filesystem.
type Image struct {
	ID string
	// WriteRoot, unless nil, writes the tar to import. The same ID must give the same.
	WriteRoot func(context.Context, io.Writer) error
	// Shown are directories of the host that the root has too, read-only, and Hidden the places in them that appear empty.
	Shown, Hidden []string
}

const importedRepository = "sandlot-imported"

func (i Image) reference() string {
	if i.WriteRoot == nil {
		return i.ID
	}
	return fmt.Sprintf("%s:%x", importedRepository, sha256.Sum256([]byte(i.ID)))
}

// Prepare gives the engine an image that it lacks. The import goes on if ctx ends.
func (r *Runtime) Prepare(ctx context.Context, image Image) error {
	if image.WriteRoot == nil {
		return nil
	}
	reference := image.reference()
	r.mu.Lock()
	r.lastUsed[reference] = time.Now()
	r.mu.Unlock()
	imported := r.imports.DoChan(reference, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Hour)
		defer cancel()
		if err := r.engine.call(ctx, http.MethodGet, "/images/"+reference+"/json", nil, nil, nil); !hasStatus(err, http.StatusNotFound) {
			return nil, err
		}
		reader, writer := io.Pipe()
		defer reader.Close()
		go func() { writer.CloseWithError(image.WriteRoot(ctx, writer)) }()
		return nil, r.engine.fetchImage(ctx, url.Values{"fromSrc": {"-"}, "repo": {reference}, "changes": {"LABEL " + nodeLabel + "=" + r.cfg.Name}}, reader)
	})
	select {
	case result := <-imported:
		if result.Err != nil {
			return fmt.Errorf("give the image to Docker: %w", result.Err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sweepImages removes what this node imported and has not used for a while. The engine refuses one that a container has.
func (r *Runtime) sweepImages(ctx context.Context) error {
	const idleLimit = time.Hour
	if time.Since(r.opened) < idleLimit {
		return nil
	}
	var images []struct{ RepoTags []string }
	errs := r.engine.call(ctx, http.MethodGet, "/images/json", labelFilter(nodeLabel+"="+r.cfg.Name), nil, &images)
	for _, image := range images {
		for _, reference := range image.RepoTags {
			r.mu.Lock()
			idle := time.Since(r.lastUsed[reference]) > idleLimit
			if idle {
				delete(r.lastUsed, reference)
			}
			r.mu.Unlock()
			if !idle || !strings.HasPrefix(reference, importedRepository+":") {
				continue
			}
			if err := r.engine.call(ctx, http.MethodDelete, "/images/"+reference, nil, nil, nil); !hasStatus(err, http.StatusConflict) {
				errs = errors.Join(errs, err)
			}
		}
	}
	return errs
}

// EngineImage is how the engine describes one of its own.
type EngineImage struct {
	ID     string
	Config struct {
		Env              []string
		User, WorkingDir string
	}
}

// FindImage looks a name up in the engine, which pulls it, with no credentials, if that is allowed.
func (r *Runtime) FindImage(ctx context.Context, imageName string, mayPull bool) (*EngineImage, error) {
	reference, err := name.ParseReference(imageName)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%.200q is no image name: %w", imageName, err)
	}
	if strings.HasSuffix(reference.Context().RepositoryStr(), "/"+importedRepository) { // it may be any project's
		return nil, api.Errorf(api.CodeImageNotFound, "the name %s is reserved", importedRepository)
	}
	image := new(EngineImage)
	inspect := func() error {
		return r.engine.call(ctx, http.MethodGet, "/images/"+reference.Name()+"/json", nil, nil, image)
	}
	if err = inspect(); hasStatus(err, http.StatusNotFound) && mayPull {
		if err = r.engine.fetchImage(ctx, url.Values{"fromImage": {reference.Name()}}, nil); err == nil {
			err = inspect()
		}
	}
	if _, refused := errors.AsType[*refusal](err); hasStatus(err, http.StatusNotFound) {
		return nil, api.Errorf(api.CodeImageNotFound, "image %s: %w", imageName, err)
	} else if refused {
		return nil, api.Errorf(api.CodeRegistryUnavailable, "image %s: %w", imageName, err)
	}
	return image, err
}
