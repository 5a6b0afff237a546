package testenv

import (
	"slices"
	"strings"
	"testing"
)

// Gaps lists, under each reason, the checks or groups of a shared suite that an implementation cannot pass.
type Gaps map[string][]string

// Skip skips the test if the end of its name is listed.
func (g Gaps) Skip(t *testing.T) {
	t.Helper()
	for reason, names := range g {
		if slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(t.Name(), "/"+name) }) {
			t.Skip(reason)
		}
	}
}
