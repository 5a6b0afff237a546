//go:build linux

package build_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

// BenchmarkBuild times ten small steps, so that it shows what a step costs beyond its command.
func BenchmarkBuild(b *testing.B) {
	s, docker := newSite(b), startEngine(b)
	docker.call(b, http.MethodPost, "/images/load", baseArchive(b))
	builders := map[string]func(*testing.B, []byte){
		"sandlot": func(b *testing.B, files []byte) {
			must(s.BuildImage(b.Context(), api.BuildRequest{Name: "timed"}, bytes.NewReader(files), nil))
		},
		"docker": func(b *testing.B, files []byte) {
			docker.call(b, http.MethodPost, "/build?version=2&t=timed&networkmode=none", files)
		},
	}
	dockerfile := it.File("Dockerfile", "FROM base\n"+strings.Repeat("COPY a /d/\nRUN cat /d/a >> /all\n", 5))
	version := 0
	for name, build := range builders {
		b.Run("fresh/"+name, func(b *testing.B) {
			for b.Loop() {
				version++
				build(b, it.Tar(b, dockerfile, it.File("a", fmt.Sprint(version))))
			}
		})
		b.Run("cached/"+name, func(b *testing.B) {
			for b.Loop() {
				build(b, it.Tar(b, dockerfile, it.File("a", fmt.Sprint(version))))
			}
		})
	}
}
