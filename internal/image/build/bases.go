//go:build linux

package build

import (
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandlot-rl/sandlot/api"
)

// BaseMap renames the images that Dockerfiles name. The zero value renames none.
type BaseMap []baseRule

type baseRule struct {
	from, to string
	isPrefix bool
}

// ParseBaseMap takes entries of the form NAME=NAME or PREFIX*=NAME, where that name may have a * for the rest.
func ParseBaseMap(entries []string) (BaseMap, error) {
	var rules BaseMap
	for _, entry := range entries {
		from, to, _ := strings.Cut(entry, "=")
		rule := baseRule{to: strings.TrimSpace(to)}
		rule.from, rule.isPrefix = strings.CutSuffix(strings.TrimSpace(from), "*")
		stars, example := strings.Count(rule.to, "*"), rule.to
		if rule.isPrefix && stars == 1 {
			example = strings.Replace(example, "*", "rest", 1)
		} else if !rule.isPrefix {
			rule.from = fullName(rule.from)
		}
		if fullName(example) == "" || strings.Contains(rule.from, "*") || rule.from == "" && !rule.isPrefix {
			return nil, api.Errorf(api.CodeInvalidRequest, "a base image's mapping is NAME=NAME or PREFIX*=PREFIX*, not %.200q", entry)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// fullName spells a name with its registry and tag, as Docker reads it, or returns "" for a malformed one.
func fullName(text string) string {
	ref, err := name.ParseReference(text)
	if err != nil {
		return ""
	}
	return strings.Replace(ref.Name(), name.DefaultRegistry+"/", "docker.io/", 1)
}

// Apply returns the name to acquire. A prefix may match the name in full, or without Docker Hub's part.
// It never renames a local image, which no mirror has.
func (m BaseMap) Apply(text string, isLocal func(name string) bool) string {
	full := fullName(text)
	if full == "" || text == api.HostImage {
		return text
	}
	short := full
	if rest, onHub := strings.CutPrefix(full, "docker.io/"); onHub {
		short = strings.TrimPrefix(rest, "library/")
	}
	// The rule that leaves least of the name wins.
	mapped, least := text, len(full)+1
	for _, rule := range m {
		if !rule.isPrefix && rule.from == full {
			return rule.to
		}
		for _, spelling := range []string{full, short} {
			if rest, matches := strings.CutPrefix(spelling, rule.from); matches && rule.isPrefix && len(rest) < least {
				mapped, least = strings.Replace(rule.to, "*", rest, 1), len(rest)
			}
		}
	}
	if mapped != text && isLocal(text) {
		return text
	}
	return mapped
}
