//go:build linux

package image

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

var errNoArchive = errors.New("not an image archive")

// savedImage is an entry of the manifest.json that docker save writes.
type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

// blueprint finds the archive's image, or among several the one tagged with the short name wanted.
func (a *archive) blueprint(ctx context.Context, names naming, wanted string) (*blueprint, error) {
	if err := a.listMembers(ctx); err != nil {
		return nil, err
	}
	isWanted := func(tag string) bool {
		ref, err := names.parse(tag)
		// Tools write a short name out with Docker Hub as its registry, whatever ours is.
		return err == nil && (ref.short == wanted || ref.short == "docker.io/"+wanted)
	}
	// Newer releases of docker save write both forms. Only its own is sure to list what is present.
	var saved []savedImage
	if a.decode(ctx, "manifest.json", &saved) && len(saved) > 0 && saved[0].Config != "" {
		return a.savedBlueprint(ctx, saved, isWanted)
	}
	var index manifest
	if a.decode(ctx, "index.json", &index) && len(index.Manifests) > 0 {
		return a.ociBlueprint(ctx, index.Manifests, isWanted)
	}
	for name := range a.members {
		if blobPattern().MatchString(name) || name == "oci-layout" {
			return nil, invalid("the archive has no usable manifest.json or index.json")
		}
	}
	return nil, errNoArchive
}

func (a *archive) decode(ctx context.Context, name string, into any) bool {
	document, err := a.member(name, "").readDocument(ctx)
	return err == nil && json.Unmarshal(document, into) == nil
}

func (a *archive) savedBlueprint(ctx context.Context, saved []savedImage, isWanted func(string) bool) (*blueprint, error) {
	chosen := slices.IndexFunc(saved, func(image savedImage) bool {
		return len(saved) == 1 || slices.ContainsFunc(image.RepoTags, isWanted)
	})
	if chosen < 0 {
		var tags []string
		for _, image := range saved {
			tags = append(tags, image.RepoTags...)
		}
		return nil, ambiguous(tags)
	}
	var layers []blob
	for _, name := range saved[chosen].Layers {
		// Its name need not be its digest, but the diff ID covers all that is unpacked.
		layers = append(layers, a.member(name, ""))
	}
	config, digest := saved[chosen].Config, ""
	if match := blobPattern().FindStringSubmatch(memberName(config)); match != nil {
		digest = "sha256:" + match[2]
	}
	return newBlueprint(ctx, a.member(config, digest), layers)
}

func (a *archive) ociBlueprint(ctx context.Context, manifests []descriptor, isWanted func(string) bool) (*blueprint, error) {
	var tags []string
	var named []descriptor
	for _, d := range manifests {
		for _, key := range []string{"io.containerd.image.name", "org.opencontainers.image.ref.name"} {
			if tag := d.Annotations[key]; tag != "" {
				if tags = append(tags, tag); isWanted(tag) {
					named = append(named, d)
				}
				break
			}
		}
	}
	slices.Sort(tags)
	sameImage := !slices.ContainsFunc(manifests, func(d descriptor) bool { return d.Digest != manifests[0].Digest })
	if tags = slices.Compact(tags); len(named) > 0 {
		manifests = named
	} else if len(tags) > 1 && !sameImage {
		return nil, ambiguous(tags)
	}
	chosen, err := choosePlatform(manifests)
	if err != nil {
		return nil, err
	}
	document, err := a.manifest(ctx, chosen)
	if err != nil {
		return nil, err
	}
	return readBlueprint(ctx, a, document)
}

func ambiguous(tags []string) error {
	return api.Errorf(api.CodeInvalidRequest, "the archive holds several images: import it under one of its tags (%.300s)", strings.Join(tags, ", "))
}
