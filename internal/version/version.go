// Package version says which Sandlot this is.
package version

import (
	"runtime/debug"
	"sync"
)

// Release is also the version of the Python package and of the Helm chart.
const Release = "0.1.0"

// String returns the release and, for a program that was built in a clone, the commit: 0.1.0+5e52c09a1b2c.
// With changes that were not committed, it ends in .dirty.
func String() string { return built() }

var built = sync.OnceValue(func() string {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return Release
	}
	return describe(build.Settings)
})

func describe(settings []debug.BuildSetting) string {
	const commitDigits = 12
	commit, dirty := "", ""
	for _, setting := range settings {
		switch {
		case setting.Key == "vcs.revision":
			commit = setting.Value[:min(len(setting.Value), commitDigits)]
		case setting.Key == "vcs.modified" && setting.Value == "true":
			dirty = ".dirty"
		}
	}
	if commit == "" {
		return Release
	}
	return Release + "+" + commit + dirty
}
