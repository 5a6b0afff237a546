package e2b

import (
	"regexp"
	"sync"
)

// lazyPattern is for one with a long counted repeat, whose compiling would slow every start of the program.
func lazyPattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}
