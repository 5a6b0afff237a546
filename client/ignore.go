package client

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// ignoreList is a .dockerignore. The node applies it too; here it keeps ignored files from being sent.
type ignoreList []ignoreRule

type ignoreRule struct {
	// matches takes a path that the pattern, or any of its parents, matches.
	matches *regexp.Regexp
	shows   bool
	fixed   string // the pattern up to its first wildcard
}

var patternPiece = pattern.Lazy(`\*\*/?|\\.|\[(?:\\.|[^\]\\])+\]|.`)

func parseIgnoreList(text string) (list ignoreList, _ error) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		pattern := strings.TrimSpace(line)
		if pattern == "" || line[0] == '#' {
			continue
		}
		var rule ignoreRule
		pattern, rule.shows = strings.CutPrefix(pattern, "!")
		pattern = strings.TrimPrefix(path.Clean(strings.TrimSpace(pattern)), "/")
		rule.fixed = pattern[:strings.IndexAny(pattern+"*", `*?[\`)]
		var err error
		if rule.matches, err = regexp.Compile("(?s)^" + translatePattern(pattern) + "(/|$)"); err != nil {
			return nil, fmt.Errorf("the pattern %.100q is malformed", pattern)
		}
		list = append(list, rule)
	}
	return list, nil
}

func translatePattern(pattern string) string {
	var expression strings.Builder
	pieces := patternPiece().FindAllString(pattern, -1)
	for i, piece := range pieces {
		switch {
		case piece == "**" && (i == len(pieces)-1 || i == 0 && !strings.ContainsAny(pattern[2:], `*?[]\`)):
			piece = ".*"
		case strings.HasPrefix(piece, "**"):
			piece = "(.*/)?"
		case piece == "*":
			piece = "[^/]*"
		case piece == "?":
			piece = "[^/]"
		case piece[0] != '[':
			piece = regexp.QuoteMeta(strings.TrimPrefix(piece, `\`))
		}
		expression.WriteString(piece)
	}
	return expression.String()
}

// hides goes by the last rule that matches.
func (l ignoreList) hides(name string) bool {
	for _, rule := range slices.Backward(l) {
		if rule.matches.MatchString(name) {
			return !rule.shows
		}
	}
	return false
}

// mayShowWithin reports whether a rule could bring back something in a hidden directory.
func (l ignoreList) mayShowWithin(dir string) bool {
	return slices.ContainsFunc(l, func(rule ignoreRule) bool {
		return rule.shows && (strings.HasPrefix(rule.fixed, dir+"/") || strings.HasPrefix(dir+"/", rule.fixed))
	})
}
