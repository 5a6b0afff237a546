package eval

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestArtifactsStayInTheirDirectory(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Name: name, Mode: 0o4755} }
	link := func(kind byte, name, target string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: target}
	}
	for name, want := range map[string]struct {
		entries []tar.Header
		files   string
		fails   bool
	}{
		"up":                 {[]tar.Header{file("../../escaped")}, "", true},
		"absolute":           {[]tar.Header{file("/escaped")}, "", true},
		"through a link":     {[]tar.Header{link(tar.TypeSymlink, "way", "../.."), file("way/f")}, "saved/out/way/f", false},
		"a hard link out":    {[]tar.Header{link(tar.TypeLink, "copy", "../../mine")}, "", true},
		"a hard link within": {[]tar.Header{file("a"), link(tar.TypeLink, "b", "./a"), {Typeflag: tar.TypeFifo, Name: "pipe"}}, "saved/out/a saved/out/b", false},
		"too large":          {[]tar.Header{{Name: "big", Size: maxArtifactBytes + 1}}, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			var archive bytes.Buffer
			w := tar.NewWriter(&archive)
			for _, entry := range append([]tar.Header{{Typeflag: tar.TypeDir, Name: "./"}}, want.entries...) {
				check(t, w.WriteHeader(&entry))
			}
			t.Chdir(t.TempDir())
			check(t, os.WriteFile("mine", nil, 0o600))
			check(t, os.Mkdir("saved", 0o700))
			root, err := os.OpenRoot("saved")
			check(t, err)
			defer root.Close()
			err = (&saver{root, maxArtifactBytes, maxArtifactEntries}).unpack(tar.NewReader(&archive), api.Artifact{Destination: "out"})
			var files []string
			check(t, filepath.Walk(".", func(path string, info fs.FileInfo, err error) error {
				if err == nil && !info.IsDir() && path != "mine" {
					if files = append(files, path); info.Mode()&^fs.ModePerm != 0 {
						t.Errorf("%s is %v", path, info.Mode())
					}
				}
				return err
			}))
			if strings.Join(files, " ") != want.files || (err != nil) != want.fails {
				t.Errorf("got %q, %v", files, err)
			}
		})
	}
}
