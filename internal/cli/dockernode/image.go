package dockernode

import (
	"archive/tar"
	"context"
	"debug/buildinfo"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/deploy"
)

var programNames = [...]string{"sandlot", "sandlot-guest"}

// findPrograms returns the directory of the programs for an engine's platform: this program's own, or one beside it.
func findPrograms(platform string) (string, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return "", err
	}
	return findProgramsNear(filepath.Dir(self), platform)
}

func findProgramsNear(home, platform string) (string, error) {
	// The last is where `go install` puts a build for another platform.
	for _, below := range [...]string{".", "linux", strings.ReplaceAll(platform, "/", "_")} {
		dir := filepath.Join(home, below)
		if staticPlatform(filepath.Join(dir, programNames[0])) == platform && staticPlatform(filepath.Join(dir, programNames[1])) == platform {
			return dir, nil
		}
	}
	system, arch, _ := strings.Cut(platform, "/")
	if system != "linux" {
		return "", api.Errorf(api.CodeHostUnsupported, "Docker runs containers for %s: switch it to Linux containers", system)
	}
	return "", api.Errorf(api.CodeHostUnsupported,
		"Docker runs %s, and no static sandlot and sandlot-guest for that are beside this program, which is for %s/%s. In a clone, run\n"+
			"CGO_ENABLED=0 GOOS=linux GOARCH=%s go build -o %q ./cmd/...", platform, runtime.GOOS, runtime.GOARCH, arch, filepath.Join(home, "linux")+"/")
}

// staticPlatform returns "" for what is no Go program, or needs the C library of the machine that built it.
func staticPlatform(path string) string {
	build, err := buildinfo.ReadFile(path)
	if err != nil {
		return ""
	}
	settings := map[string]string{}
	for _, s := range build.Settings {
		settings[s.Key] = s.Value
	}
	if settings["CGO_ENABLED"] != "0" {
		return ""
	}
	return settings["GOOS"] + "/" + settings["GOARCH"]
}

// buildImage leaves it to Docker's cache to skip what has not changed.
func buildImage(ctx context.Context, s *Settings) error {
	platform, err := docker(ctx, nil, "version", "--format", "{{.Server.Os}}/{{.Server.Arch}}")
	if err != nil {
		return err
	}
	dir, err := findPrograms(strings.TrimSpace(string(platform)))
	if err != nil {
		return err
	}
	args := []string{"build", "--quiet", "--force-rm", "--tag", name}
	if s.Base != "" {
		args = append(args, "--build-arg", "BASE="+s.Base)
	}
	if s.Packages != nil {
		args = append(args, "--build-arg", "PACKAGES="+strings.Join(s.Packages, " "))
	}
	files, sink := io.Pipe()
	defer files.Close()
	go func() { sink.CloseWithError(writeContext(sink, dir)) }()
	_, err = docker(ctx, files, append(args, "-")...)
	return err
}

func writeContext(w io.Writer, dir string) error {
	archive := tar.NewWriter(w)
	add := func(name string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: size}); err != nil {
			return err
		}
		_, err := io.Copy(archive, content)
		return err
	}
	if err := add("Dockerfile", int64(len(deploy.Dockerfile)), strings.NewReader(deploy.Dockerfile)); err != nil {
		return err
	}
	for _, program := range programNames {
		file, err := os.Open(filepath.Join(dir, program))
		if err != nil {
			return err
		}
		var info fs.FileInfo
		if info, err = file.Stat(); err == nil {
			err = add(program, info.Size(), file)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return archive.Close()
}
