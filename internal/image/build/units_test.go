//go:build linux

package build

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
)

func TestBaseMap(t *testing.T) {
	bases, err := ParseBaseMap([]string{"docker.io/*=m.example/*", "python:*=py:*", "python:3.9=old", "ghcr.io/team/*=one"})
	if err != nil {
		t.Fatal(err)
	}
	digest := "@sha256:" + strings.Repeat("0", 64)
	for name, want := range map[string]string{
		"debian": "m.example/library/debian:latest", "team/task" + digest: "m.example/team/task" + digest, "host": "host",
		"own": "own", "python:3.9": "old",
		"index.docker.io/library/python:3.9": "old", "python:3.12": "py:3.12", "ghcr.io/team/a:1": "one", "ghcr.io/other/a": "ghcr.io/other/a",
	} {
		if got := bases.Apply(name, func(name string) bool { return name == "own" || name == "python:3.9" }); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	for _, entry := range []string{"a", "=bb", "aa=", "a*b=cc", "aa=b*", "a*=b**", "Not A Name=bb"} {
		if _, err := ParseBaseMap([]string{entry}); api.CodeOf(err) != api.CodeInvalidRequest {
			t.Errorf("%q: %v", entry, err)
		}
	}
}

func TestALogKeepsCharactersWholeAndSaysWhatItLost(t *testing.T) {
	log, text := newStepLog(), "a"+strings.Repeat("é", maxEventBytes)
	_, _ = log.Write([]byte(text))
	var shown []string
	err := log.follow(t.Context(), func(part string) {
		if shown = append(shown, part); strings.Join(shown, "") == text {
			_, _ = log.Write(make([]byte, keptOutputBytes+5))
			log.close()
		} else if strings.Contains(part, "\uFFFD") {
			t.Fatal("a character was split")
		}
	})
	if want := text + "\n[5 bytes of output left out]\n" + string(make([]byte, keptOutputBytes)); err != nil || strings.Join(shown, "") != want {
		t.Errorf("%d parts, %v", len(shown), err)
	}
}

// Whatever the text, a plan is made or is refused as the client's fault.
func FuzzPlan(f *testing.F) {
	store, err := image.Open(image.Options{Dir: f.TempDir(), NoPull: true})
	if err != nil {
		f.Fatal(err)
	}
	defer store.Close()
	builder := New(store, nil)
	files, err := builder.ReadContext(f.Context(), nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Add("ARG A=b\nFROM $A AS c\nENV D=${A//b/c}\nRUN --mount=type=cache,target=/x <<E\n#!x\nE\nFROM c\nCOPY --from=0 --chmod=u+x a* /\nEXPOSE 1-2/udp")
	f.Add("FROM a\nSHELL [\"\"]\nRUN cat <<A <<-B\nA\nB\nADD --chown=a http://a.invalid/b <<C c/\nC\nWORKDIR ..\nHEALTHCHECK NONE\nCMD []")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse([]byte(text))
		var g *graph
		if err == nil {
			g, err = file.graph("", nil)
		}
		if err == nil {
			err = (&build{Builder: builder, Job: Job{Context: files}}).plan(t.Context(), g)
		}
		if code := api.CodeOf(err); err != nil && api.Errorf(code, "").Blame != api.BlameClient {
			t.Errorf("%s: %v", code, err)
		}
	})
}
