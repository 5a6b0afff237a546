package peer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandlot-rl/sandlot/api"
)

const rewardText, rewardJSON = "reward.txt", "reward.json"

// Trial is one rollout of a task as Harbor runs it: the tests follow the agent in its own container.
type Trial struct {
	// Image is by default the root that StartDocker imported, and Workdir the image's.
	Image, Workdir string
	// Tests is a local directory with test.sh, and Agent one with solve.sh, or "" for no agent.
	Tests, Agent string
	// User is the agent's. The verifier has the image's.
	User string
}

// Trial returns the reward, which is nil without a finite verdict. It takes six docker commands:
// as in Harbor the logs are mounted from the host, so none is spent on them.
func (d *Docker) Trial(ctx context.Context, t Trial) (reward *float64, err error) {
	logs, err := os.MkdirTemp(d.dir, "trial")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(logs)) }()
	container := filepath.Base(logs)
	flags := []string{"--name", container, "--workdir", t.Workdir}
	for _, name := range [...]string{"agent", "verifier"} {
		dir := filepath.Join(logs, name)
		if err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o777)); err != nil {
			return nil, err
		}
		flags = append(flags, "--volume", dir+":/logs/"+name)
	}
	verdicts, err := os.OpenRoot(filepath.Join(logs, "verifier"))
	if err != nil {
		return nil, err
	}
	defer verdicts.Close()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), daemonLimit)
		defer cancel()
		_, removal := d.cli(ctx, "rm", "--force", container)
		err = errors.Join(err, removal)
	}()
	if _, err := d.runImage(ctx, "--detach", cmp.Or(t.Image, DockerImage), []string{"sh", "-c", "sleep infinity"}, flags...); err != nil {
		return nil, err
	}
	if t.Agent != "" {
		if err := d.copyAndRun(ctx, container, t.User, t.Agent, "solution", "/solution/solve.sh >/logs/agent/oracle.txt 2>&1"); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(verdicts.RemoveAll(rewardText), verdicts.RemoveAll(rewardJSON)); err != nil {
		return nil, err
	}
	if err := d.copyAndRun(ctx, container, "", t.Tests, "tests", "/tests/test.sh >/logs/verifier/test-stdout.txt 2>&1"); err != nil {
		return nil, err
	}
	return readReward(verdicts), nil
}

// copyAndRun copies a local directory to /name and runs the script, whose exit code means nothing.
func (d *Docker) copyAndRun(ctx context.Context, container, user, dir, name, script string) error {
	archive, err := packExecutable(dir, name)
	if err != nil {
		return err
	}
	copying := command(ctx, "docker", append(d.Command()[1:], "cp", "-", container+":/")...)
	copying.Stdin = archive
	if said, err := copying.CombinedOutput(); err != nil {
		return fmt.Errorf("docker cp: %w: %s", err, bytes.TrimSpace(said))
	}
	_, err = d.cli(ctx, "exec", "--user", user, container, "bash", "-c", script)
	if ended := new(exec.ExitError); errors.As(err, &ended) {
		return ctx.Err()
	}
	return err
}

// packExecutable returns a tar of dir under that name. Its modes spare the container a chmod.
func packExecutable(dir, name string) (io.Reader, error) {
	var archive bytes.Buffer
	w, files := tar.NewWriter(&archive), os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		header := &tar.Header{Name: path.Join(name, file), Typeflag: tar.TypeDir, Mode: 0o755}
		var data []byte
		if !entry.IsDir() {
			data, err = fs.ReadFile(files, file)
			header.Typeflag, header.Size = tar.TypeReg, int64(len(data))
		}
		if err := cmp.Or(err, w.WriteHeader(header)); err != nil {
			return err
		}
		_, err = w.Write(data)
		return err
	})
	return &archive, errors.Join(err, w.Close())
}

func readReward(verdicts *os.Root) *float64 {
	if data, found := readVerdict(verdicts, rewardJSON); found {
		var rewards map[string]*float64
		if json.Unmarshal(data, &rewards) != nil {
			return nil
		}
		for name, reward := range rewards {
			if name == "reward" || len(rewards) == 1 {
				return reward
			}
		}
		return nil
	}
	data, _ := readVerdict(verdicts, rewardText)
	reward, err := strconv.ParseFloat(strings.TrimSpace(string(data)), 64)
	if err != nil || math.IsNaN(reward) || math.IsInf(reward, 0) {
		return nil
	}
	return &reward
}

// readVerdict reads only a regular file, as the container may have left a pipe or a device.
func readVerdict(verdicts *os.Root, name string) (data []byte, found bool) {
	if info, err := verdicts.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	file, err := verdicts.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	data, err = io.ReadAll(io.LimitReader(file, api.MaxTaskTextBytes))
	return data, err == nil
}
