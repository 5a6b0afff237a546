// Package pattern compiles regular expressions at their first use. Every command, and every environment in a sandbox,
// would otherwise pay for all of the program's as it starts.
package pattern

import (
	"os"
	"regexp"
	"strings"
	"sync"
)

// Lazy is regexp.MustCompile, put off. In a test it is not, so that a mistake shows even where nothing uses it.
func Lazy(expr string) func() *regexp.Regexp {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
	if len(os.Args) > 0 && strings.HasSuffix(os.Args[0], ".test") {
		compiled()
	}
	return compiled
}
