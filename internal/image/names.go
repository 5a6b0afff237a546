//go:build linux

package image

import (
	"cmp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	hostName     = "host"
	maxNameBytes = 1024
)

// The grammar of the distribution specification. The parser checks only the alphabet, which lets
// ".." into an address.
var (
	repositoryPattern = pattern.Lazy(`^[a-z0-9]+((\.|__?|-+|/)[a-z0-9]+)*$`)
	tagPattern        = pattern.Lazy(`^\w`)
)

// reference is a parsed name.
type reference struct {
	name.Reference
	// short is the same for every spelling. It leaves out the default registry and tag, so images
	// keep their names when the default registry changes.
	short string
	// at, unless empty, is the digest to fetch in place of the tag.
	at string
}

func (r reference) byDigest() bool {
	_, is := r.Reference.(name.Digest)
	return is
}

type naming struct{ defaultRegistry string }

func newNaming(defaultRegistry string) (naming, error) {
	registry, err := name.NewRegistry(cmp.Or(defaultRegistry, name.DefaultRegistry))
	if err != nil {
		return naming{}, api.Errorf(api.CodeInvalidRequest, "the default registry must be a host with an optional port: %w", err)
	}
	return naming{registry.RegistryStr()}, nil
}

func (n naming) parse(text string) (reference, error) {
	malformed := func() (reference, error) {
		return reference{}, api.Errorf(api.CodeInvalidRequest, "an image name has the form [registry/]lower-case/path[:tag][@digest]")
	}
	if len(text) > maxNameBytes {
		return malformed()
	}
	ref, err := name.ParseReference(text, name.WithDefaultRegistry(n.defaultRegistry))
	if err != nil {
		return malformed()
	}
	registry, short := ref.Context().RegistryStr(), ref.Context().RepositoryStr()
	if !repositoryPattern().MatchString(short) || !tagPattern().MatchString(ref.Identifier()) {
		return malformed()
	}
	if rest, official := strings.CutPrefix(short, "library/"); official && registry == name.DefaultRegistry && !strings.Contains(rest, "/") {
		short = rest
	}
	first, _, nested := strings.Cut(short, "/")
	readsAsRegistry := nested && (first == "localhost" || strings.Contains(first, "."))
	if registry != n.defaultRegistry || readsAsRegistry {
		if registry == name.DefaultRegistry {
			registry = "docker.io"
		}
		short = registry + "/" + short
	}
	parsed := reference{Reference: ref, short: short}
	if parsed.byDigest() {
		parsed.short += "@" + ref.Identifier()
	} else if ref.Identifier() != name.DefaultTag {
		parsed.short += ":" + ref.Identifier()
	}
	return parsed, nil
}

// parseUnreserved is parse for requests that change what a name stands for.
func (n naming) parseUnreserved(text string) (reference, error) {
	ref, err := n.parse(text)
	if err == nil && ref.short == hostName {
		err = api.Errorf(api.CodeInvalidRequest, "the name is reserved for the built-in image")
	}
	return ref, err
}
