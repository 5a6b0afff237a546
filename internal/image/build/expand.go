//go:build linux

package build

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// A few lines of variables that refer to each other could otherwise fill the node's memory.
const (
	maxExpandedBytes = 64 << 20 // of one Dockerfile
	maxSubstitutions = 4096     // in one word or heredoc
)

var (
	errExpansion = api.Errorf(api.CodeTooLarge, "the Dockerfile's variables could expand to more than %d MiB", maxExpandedBytes>>20)
	replaceAll   = pattern.Lazy(`\$\{([^}/$]*)//`)
)

// expander substitutes variables as Docker does.
type expander struct {
	escape rune
	spent  int
}

// lookups hands a lexer values until they are too many bytes.
type lookups struct {
	vars map[string]string
	left int
}

func (l *lookups) Get(name string) (string, bool) {
	value, set := l.vars[name]
	if l.left -= len(value); l.left < 0 {
		return "", set
	}
	return value, set
}

func (l *lookups) Keys() []string { return slices.Collect(maps.Keys(l.vars)) }

func (e *expander) expand(text string, vars map[string]string, keepQuotes bool) (result shell.ProcessWordResult, err error) {
	if count := strings.Count(text, "${"); count > maxSubstitutions {
		return result, api.Errorf(api.CodeTooLarge, "it has %d substitutions; the limit is %d", count, maxSubstitutions)
	}
	values := &lookups{vars: vars, left: maxExpandedBytes - e.spent}
	// ${a//x/TEXT} repeats its text for each character of a, and may be nested.
	for _, match := range replaceAll().FindAllStringSubmatch(text, -1) {
		values.left /= len(vars[match[1]]) + 1
	}
	if values.left -= len(text); values.left < 0 {
		return result, errExpansion
	}
	lexer := shell.NewLex(e.escape)
	lexer.SkipProcessQuotes = keepQuotes
	if result, err = lexer.ProcessWordWithMatches(text, values); values.left < 0 {
		return result, errExpansion
	}
	return result, cmp.Or(err, e.spend(len(result.Result)))
}

func (e *expander) spend(bytes int) error {
	if e.spent += bytes; e.spent > maxExpandedBytes {
		return errExpansion
	}
	return nil
}

func (e *expander) word(text string, vars map[string]string) (string, error) {
	result, err := e.expand(text, vars, false)
	return result.Result, err
}
