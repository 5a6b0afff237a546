package task

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
)

const fullSpec = `version = "1.0"
artifacts = ["/app/out", {source = "/var/log", destination = "logs", exclude = ["*.gz"]}]
[task]
name = "org/name"
[metadata]
tags = ["a"]
[agent]
timeout_sec = 90
user = 1000
network_mode = "allowlist"
allowed_hosts = ["*.example.com"]
[verifier]
env = {KEY = "${KEY}"}
[environment]
cpus = 0.5
memory = "1.5G"
storage_mb = 512
allow_internet = false
colour = "red"
[environment.healthcheck]
command = "true"
`

func TestASpecIsReadHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{fullSpec, "\ufeff" + strings.ReplaceAll(fullSpec, "\n", "\r\n")} {
		s, err := ParseSpec([]byte(text), []string{"*"})
		if err != nil {
			t.Fatal(err)
		}
		e := s.Environment
		got := fmt.Sprint(s.Name, s.Agent, s.Verifier, e.CPUs, e.MemoryMB, e.DiskMB, e.Allow, *e.Healthcheck, s.Artifacts, s.Warnings)
		want := `org/name{90 1000 map[] [*.example.com]} {600  map[KEY:${KEY}] []} 0.5 1536 512 [] {true 5 30 0 5 3} ` +
			`[{/app/out app/out []} {/var/log logs [*.gz]}] [task.toml: "environment.colour" is unknown]`
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestWhatATaskCannotHaveIsNamed(t *testing.T) {
	store, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	toml := func(text string) tasktest.Files { return tasktest.Files{"task.toml": tasktest.OnHost + text} }
	for _, c := range []struct {
		files tasktest.Files
		code  api.Code
		names string
	}{
		{toml("gpus = 1"), api.CodeTaskUnsupported, "GPUs"},
		{toml("os = 'windows'"), api.CodeTaskUnsupported, "Windows"},
		{toml("[[steps]]\nname = 'a'"), api.CodeTaskUnsupported, "multi-step"},
		{tasktest.Files{"environment/docker-compose.yaml": "services:"}, api.CodeTaskUnsupported, "Compose"},
		{tasktest.Files{"task.toml": "", "task.yaml": "instruction: x"}, api.CodeTaskUnsupported, "Terminal-Bench 1"},
		{toml("cpus = "), api.CodeInvalidTask, "line 5"},
		{toml("cpus = nan"), api.CodeInvalidTask, "environment.cpus"},
		{toml("memory = '2G'\nmemory_mb = 512"), api.CodeInvalidTask, "keep one"},
		{toml("allowed_hosts = ['example.com']"), api.CodeInvalidTask, "allowlist"},
		{toml("[sandlot]\nprotect = ['tests']"), api.CodeInvalidTask, "did you mean protected"},
		{toml("x = " + strings.Repeat("[", 1<<19)), api.CodeInvalidTask, "brackets"},
		{tasktest.Files{"instruction.md": " \n"}, api.CodeInvalidTask, "instruction.md"},
		{tasktest.Files{"../outside": "x"}, api.CodeInvalidArchive, "leads out"},
	} {
		if _, err := store.Read(tasktest.Simple(c.files).Tar(), "", api.TaskOptions{}); api.CodeOf(err) != c.code || !strings.Contains(err.Error(), c.names) {
			t.Errorf("got %v, want %s naming %s", err, c.code, c.names)
		}
	}
	if left, _ := os.ReadDir(store.dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func verdictIn(name, text string) (*Verdict, error) {
	return new(Record).ReadVerdict(func(asked string) ([]byte, error) {
		if asked != name {
			return nil, fs.ErrNotExist
		}
		return []byte(text), nil
	})
}

func TestARewardIsOneFiniteNumber(t *testing.T) {
	for name, good := range map[string]map[string]float64{
		RewardText: {"1": 1, "\t0.5\r\n": 0.5, "\ufeff.25": 0.25, "-1e-1": -0.1, "\xff\xfe1\x00": 1},
		RewardJSON: {`{"reward": 0.5, "style": 1}`: 0.5, `{"accuracy": 0.75}`: 0.75, "\ufeff{\"reward\":0}\r\n": 0},
	} {
		for text, want := range good {
			if got, err := verdictIn(name, text); err != nil || got.Reward != want {
				t.Errorf("%q: got %v, %v", text, got, err)
			}
		}
	}
	for name, bad := range map[string][]string{
		RewardText: {"", "nan", "inf", "1e999", "0x1", "1_0", "0,5", "1\n0", "true", "50%"},
		RewardJSON: {"1", "{}", `{"a": 1, "b": 0}`, `{"reward": NaN}`, `{"reward": null}`, `{"reward": 0, "reward": 1}`, `{"reward": 1} {}`, `{"reward": 1`},
	} {
		for _, text := range bad {
			if got, err := verdictIn(name, text); api.CodeOf(err) != api.CodeInvalidVerdict {
				t.Errorf("%q: got %v, %v", text, got, err)
			}
		}
	}
}

func FuzzReward(f *testing.F) {
	f.Add("0.5")
	f.Add(`{"reward": 1e3, "a": -0}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{RewardText, RewardJSON} {
			got, err := verdictIn(name, text)
			if err != nil && api.CodeOf(err) != api.CodeInvalidVerdict || err == nil && (math.IsNaN(got.Reward) || math.IsInf(got.Reward, 0)) {
				t.Fatalf("got %v, %v", got, err)
			}
		}
	})
}

func FuzzParseSpec(f *testing.F) {
	f.Add([]byte(fullSpec))
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := ParseSpec(data, nil)
		if _, unstorable := json.Marshal(spec); unstorable != nil || err != nil && api.CodeOf(err) == "" {
			t.Fatal(errors.Join(err, unstorable))
		}
	})
}

func FuzzUpload(f *testing.F) {
	var seed bytes.Buffer
	_, _ = tasktest.Simple(nil).Tar().WriteTo(&seed)
	f.Add(seed.Bytes())
	store, err := Open(f.TempDir())
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		draft, err := store.Read(bytes.NewReader(data), "", api.TaskOptions{})
		if err == nil {
			draft.Close()
		} else if api.CodeOf(err) == "" {
			t.Fatal(err)
		}
	})
}
