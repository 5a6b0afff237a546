package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

const repairRepository, baseTag = "repair", "base"

func repairImage(tag string) string { return repairRepository + ":" + tag }

// upperLayers is a Dockerfile for what a task's image has over the base. As a conda environment does, the
// first layer has an interpreter and a standard library of its own. The second is the repository.
const upperLayers = `ARG BASE
FROM $BASE AS made
ARG NAME
COPY needs /opt/$NAME/lib/python3/dist-packages
COPY repository /testbed
RUN set -e; cd /opt/$NAME; mkdir bin; cp -L /usr/bin/python3 bin; \
    python3 -m compileall -qq --invalidation-mode checked-hash lib /testbed || true; cp -a /usr/lib/python3* lib; \
    cd /testbed; git init -q; git config user.name bench; git config user.email bench@example.com; git add -A; git commit -qm Import

FROM scratch
ARG NAME
COPY --from=made /opt/$NAME /opt/$NAME
COPY --from=made /testbed /testbed
ENV PATH=/opt/$NAME/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
`

// stockRepairImages returns the sizes, unpacked, of the base and of what each image adds.
// The base is pushed apart from the rest, since each push would pack it again.
func (r *rig) stockRepairImages(ctx context.Context, registry shelf, tasks []repairTask) (base int64, own []int64, _ error) {
	if _, err := r.node.PushImage(ctx, api.PushRequest{Image: r.image, Reference: repairImage(baseTag)}, nil); err != nil {
		return 0, nil, err
	}
	for _, t := range tasks {
		built, err := r.node.BuildDir(ctx, api.BuildRequest{
			Name: "upper", DockerfileText: upperLayers, Args: map[string]string{"BASE": r.image, "NAME": t.name},
		}, filepath.Join(t.dir, "image"), nil)
		if err == nil {
			_, err = r.node.PushImage(ctx, api.PushRequest{Image: built.Name, Reference: repairImage(t.name)}, nil)
		}
		if err == nil {
			err = registry.putBeneath(ctx, repairRepository, t.name, baseTag)
		}
		if err != nil {
			return 0, nil, fmt.Errorf("make the image of %s: %w", t.name, err)
		}
		own = append(own, built.SizeBytes)
	}
	list, err := r.node.ListImages(ctx)
	if err != nil {
		return 0, nil, err
	}
	for _, image := range list.Images {
		if image.Name == r.image {
			base = image.SizeBytes
		}
	}
	return base, own, nil
}

// storedImage is what a registry has under a tag.
type storedImage struct {
	manifest struct {
		Config object
		Layers []object
	}
	config struct {
		Architecture string `json:"architecture"`
		OS           string `json:"os"`
		Config       object `json:"config"`
		RootFS       struct {
			Type    string   `json:"type"`
			DiffIDs []string `json:"diff_ids"`
		} `json:"rootfs"`
	}
}

// putBeneath gives the image at tag the layers of another beneath its own.
func (s shelf) putBeneath(ctx context.Context, repository, tag, lowerTag string) error {
	upper, errUpper := s.read(ctx, repository, tag)
	lower, errLower := s.read(ctx, repository, lowerTag)
	if err := errors.Join(errUpper, errLower); err != nil {
		return err
	}
	upper.config.RootFS.DiffIDs = slices.Concat(lower.config.RootFS.DiffIDs, upper.config.RootFS.DiffIDs)
	config, _ := json.Marshal(upper.config) // it came from JSON
	return s.putManifest(ctx, repository, tag, config, slices.Concat(lower.manifest.Layers, upper.manifest.Layers))
}

func (s shelf) read(ctx context.Context, repository, tag string) (image storedImage, _ error) {
	get := func(path string, into any) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.Host+"/v2/"+repository+path, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Accept", manifestType)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return fmt.Errorf("get %s: %s", request.URL.Path, reply.Status)
		}
		return json.NewDecoder(reply.Body).Decode(into)
	}
	if err := get("/manifests/"+tag, &image.manifest); err != nil {
		return image, err
	}
	err := get(fmt.Sprint("/blobs/", image.manifest.Config["digest"]), &image.config)
	return image, err
}
