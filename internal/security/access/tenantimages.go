package access

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// privateDomain is no registry's, and has a part for each project's images.
const privateDomain = ".project.invalid"

func isPrivate(image string) bool { return strings.Contains(strings.ToLower(image), privateDomain) }

var (
	// registryPart is the host and any port of a name that has a registry.
	registryPart = pattern.Lazy(`^([\w.-]+)(:\d+)/|^([\w-]+\.[\w.-]+)/`)
	// privatePart is what ownImage makes of it.
	privatePart = pattern.Lazy(`([a-z0-9.-]+)` + regexp.QuoteMeta(privateDomain) + `(?:(:\d+)/([^/]+)|/)`)
)

// ownImage returns the store's name for one of the project's. A registry's port moves to the front, the only place for one.
func (t *tenant) ownImage(name string) string {
	if strings.TrimSuffix(name, ":latest") == api.HostImage { // which the store reserves
		return name
	}
	part := registryPart().FindStringSubmatch(name)
	if part == nil {
		return t.id + privateDomain + "/" + name
	}
	return t.id + privateDomain + part[2] + "/" + strings.ToLower(part[1]+part[3]) + "/" + name[len(part[0]):]
}

// stripImage undoes ownImage, in a name or in text that has some.
func (t *tenant) stripImage(text *string) {
	if !strings.Contains(*text, privateDomain) {
		return
	}
	*text = privatePart().ReplaceAllStringFunc(*text, func(found string) string {
		if part := privatePart().FindStringSubmatch(found); part[1] == t.id {
			return part[3] + part[2]
		}
		return found
	})
}

func (t *tenant) ownsImage(image api.Image) bool {
	return strings.HasPrefix(image.Name, t.id+privateDomain)
}

// imageName is qualifyImages for one name.
func (t *tenant) imageName(ctx context.Context, name string) (string, error) {
	err := t.qualifyImages(ctx, []*string{&name})
	return name, err
}

// qualifyImages prefers the project's own images to shared ones.
func (t *tenant) qualifyImages(ctx context.Context, names []*string) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name *string) bool { return *name == "" || *name == api.HostImage })
	if len(names) == 0 {
		return nil
	}
	knows := t.imageKnowledge()
	for _, name := range names {
		if isPrivate(*name) {
			return api.Errorf(api.CodeImageNotFound, "there is no image %.100q", *name)
		}
		own := t.ownImage(strings.TrimSuffix(*name, ":latest"))
		if owned, err := knows(ctx, own); err != nil {
			return err
		} else if owned {
			*name = own
		} else if claimed, err := t.claims.has(own); err != nil {
			return err
		} else if claimed {
			return api.Errorf(api.CodeImageNotFound, "the project's image %.100q was evicted, or removed by the operator: import it again, or remove its name", *name)
		}
	}
	return nil
}

// imageKnowledge asks a node or a gateway by name: a list would leave out what is elsewhere, or cost a call to every node.
func (t *tenant) imageKnowledge() func(ctx context.Context, name string) (bool, error) {
	if direct, is := t.all.(interface {
		KnowsImage(ctx context.Context, name string) (bool, error)
	}); is {
		return direct.KnowsImage
	}
	return func(ctx context.Context, name string) (bool, error) {
		list, err := t.all.ListImages(ctx)
		return err == nil && slices.ContainsFunc(list.Images, func(image api.Image) bool { return image.Name == name }), err
	}
}

// claim takes the reply to a call that has made an image.
func (t *tenant) claim(image *api.Image, err error) (*api.Image, error) {
	if err == nil {
		err = t.claims.add(image.Name)
	}
	if err != nil {
		return nil, err
	}
	return show[api.Image](t)(image, nil)
}
