// Package trust decides which images may run: by where they came from, who signed them, and what a scanner finds in them.
package trust

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Policy refuses whatever it does not allow. It never changes.
type Policy struct {
	rules                   []rule // the longest match first
	allowImports, allowHost bool
	allowConverted          bool
	// Scanner is nil if images are not scanned.
	Scanner *Scanner
}

const anyRepository = "*"

type rule struct {
	match         string
	requireDigest bool
	digests       map[string]bool // nil allows any
	keys          []key           // one of which must have signed, if there are any
}

// The kinds of origin.
const (
	FromRegistry = "registry"
	FromImport   = "import"
	FromHost     = "host"
)

// Origin is what was established about an image when it arrived. It is stored, so that a later policy can judge it.
type Origin struct {
	Kind       string `json:"kind"`
	Repository string `json:"repository,omitempty"`
	// Digest is of the manifest or index that the name led to.
	Digest   string `json:"digest,omitempty"`
	ByDigest bool   `json:"by_digest,omitempty"`
	// Signers are the fingerprints of the keys whose signatures were verified.
	Signers []string `json:"signers,omitempty"`
	// Converted says that some layers came from the lazy repository, which no digest or signature of the image covers.
	Converted bool `json:"converted,omitempty"`
}

// canonical gives a repository, or a prefix of one, a single spelling.
func canonical(repository string) string {
	host, path, _ := strings.Cut(strings.ToLower(repository), "/")
	host, port, _ := strings.Cut(strings.TrimSuffix(host, ":443"), ":")
	if host = strings.TrimSuffix(host, "."); host == "index.docker.io" || host == "registry-1.docker.io" {
		host = "docker.io"
	}
	return strings.TrimSuffix(strings.TrimSuffix(host+":"+port, ":")+"/"+path, "/")
}

func (p *Policy) ruleFor(repository string) *rule {
	repository = canonical(repository)
	for i, r := range p.rules {
		if r.match == anyRepository || strings.HasPrefix(repository+"/", r.match+"/") {
			return &p.rules[i]
		}
	}
	return nil
}

// CheckName is as much of Check as can be told before a registry is asked.
func (p *Policy) CheckName(o Origin) error {
	switch r := p.ruleFor(o.Repository); {
	case r == nil:
		return api.Errorf(api.CodeImageNotAllowed, "the node's image policy does not allow the repository %s", canonical(o.Repository))
	case r.requireDigest && !o.ByDigest:
		return api.Errorf(api.CodeDigestRequired, "the node's image policy requires images of %s to be named by digest, as in NAME@sha256:...", canonical(o.Repository))
	case r.digests != nil && o.Digest != "" && !r.digests[o.Digest]:
		return api.Errorf(api.CodeImageNotAllowed, "%s is not among the digests that the node's image policy lists for %s", o.Digest, canonical(o.Repository))
	}
	return nil
}

// Check fails unless an image of that origin may run.
func (p *Policy) Check(o Origin) error {
	switch o.Kind {
	case FromRegistry:
		return p.checkPulled(o)
	case FromImport:
		if !p.allowImports {
			return api.Errorf(api.CodeImageNotAllowed, "the node's image policy allows no imports (allow_imports)")
		}
	case FromHost:
		if !p.allowHost {
			return api.Errorf(api.CodeImageNotAllowed, "the node's image policy does not allow the host image (allow_host)")
		}
	default:
		return api.Errorf(api.CodeImageNotAllowed, "the node has an image policy, and no record of where the image came from")
	}
	return nil
}

func (p *Policy) checkPulled(o Origin) error {
	if err := p.CheckName(o); err != nil {
		return err
	}
	switch r := p.ruleFor(o.Repository); {
	case r.digests != nil && o.Digest == "":
		return api.Errorf(api.CodeImageNotAllowed, "the node's image policy lists digests for %s, and has no record of this one's: pull it again", canonical(o.Repository))
	case len(r.keys) > 0 && !slices.ContainsFunc(r.keys, func(k key) bool { return slices.Contains(o.Signers, k.fingerprint) }):
		return api.Errorf(api.CodeImageUnsigned, "when it was pulled from %s, no signature was verified by a key that the node's image policy now trusts: pull it again", canonical(o.Repository))
	case o.Converted && !p.allowConverted && (r.requireDigest || r.digests != nil || len(r.keys) > 0):
		return api.Errorf(api.CodeImageNotAllowed, "it has layers from the lazy repository, which the node's image policy does not allow for %s (allow_converted): pull it again", canonical(o.Repository))
	}
	return nil
}

func sortRules(rules []rule) {
	slices.SortFunc(rules, func(a, b rule) int {
		return cmp.Compare(len(strings.TrimPrefix(b.match, anyRepository)), len(strings.TrimPrefix(a.match, anyRepository)))
	})
}
