package env_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/env"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const verifiersWords = "words-of-the-verifier"

// scoring is a task whose reward is the text of /app/score, or 0.
func scoring(toml string) tasktest.Files {
	return tasktest.Simple(tasktest.Files{
		"task.toml": toml, "instruction.md": "Score {question}.\n",
		"tests/test.sh": "#!/bin/bash\necho " + verifiersWords + "\n(cat /app/score || echo 0) >/logs/verifier/reward.txt\n",
	})
}

func tasksConfig(t *testing.T, params env.Object, tasks ...tasktest.Files) env.Config {
	dir := t.TempDir()
	for i, files := range tasks {
		files.Write(t, filepath.Join(dir, "t"+strconv.Itoa(i)))
	}
	params["path"] = dir
	return env.Config{Name: "tasks", Params: params}
}

// play returns the result of the last action, which must end the episode.
func play(t *testing.T, e env.Environment, index int, actions ...env.Action) (result env.StepResult) {
	t.Helper()
	result.NextState = reset(t, e, index)
	for _, action := range actions {
		equal(t, "signals before the end", len(result.Rewards.Signals), 0)
		state := result.NextState
		result = step(t, e, state, action)
		equal(t, "computed rewards", unsigned(must(e.ComputeRewards(t.Context(), state, action, result.NextState))), unsigned(result.Rewards))
	}
	equal(t, "terminal", result.NextState.Metadata.IsTerminal, true)
	equal(t, "the verifier's output in the result", strings.Contains(unsigned(result), verifiersWords), false)
	return result
}

func ending(r env.StepResult) string {
	return fmt.Sprint(r.Info["ended_by"], " ", r.Truncated, r.Rewards.Total(), r.Info["reward"], r.Info["passed"])
}

func wantBlame(t *testing.T, err error, blame api.Blame, words ...string) {
	t.Helper()
	wantError(t, err, env.TypeSandboxError, words...)
	if failure, ok := errors.AsType[*env.Error](err); ok {
		equal(t, "blame", failure.Blame, blame)
	}
}

// killGuest ends the first process of a sandbox's PID namespace from outside, which is the platform's fault.
func killGuest(t *testing.T, node testNode, id string) {
	namespace := strings.TrimSpace(must(node.Exec(t.Context(), id, api.ExecRequest{Command: "readlink /proc/self/ns/pid"})).Stdout)
	if namespace == "" || namespace == must(os.Readlink("/proc/self/ns/pid")) {
		t.Fatalf("the sandbox's namespace is %q", namespace)
	}
	isFirst := regexp.MustCompile(`(?m)^NSpid:.*\t1$`)
	for _, process := range must(filepath.Glob("/proc/[0-9]*")) {
		link, _ := os.Readlink(process + "/ns/pid")
		if status, _ := os.ReadFile(process + "/status"); link == namespace && isFirst.Match(status) {
			check(t, syscall.Kill(must(strconv.Atoi(filepath.Base(process))), syscall.SIGKILL))
		}
	}
	testenv.Eventually(t, "the node sees the loss", func() bool { return must(node.Get(t.Context(), id)).State == api.StateLost })
}

func TestATaskSet(t *testing.T) {
	node := startNode(t)
	done := call("submit", nil)
	t.Setenv("SCORE", "0.75")
	config := tasksConfig(t, env.Object{"max_steps": 3, "failure_reward": -1, "allow_env": []string{"SCORE"}},
		scoring(tasktest.OnHost),
		scoring("[agent]\ntimeout_sec = 1\n"+tasktest.OnHost),
		tasktest.Simple(tasktest.Files{
			"task.toml": "[verifier.env]\nGIVEN = \"${SCORE}\"\n" + tasktest.OnHost, "tests/test.sh": "#!/bin/sh\necho $GIVEN >/logs/verifier/reward.txt\n",
		}),
		scoring("[verifier.env]\nGIVEN = \"${HOME}\"\n"+tasktest.OnHost),
		tasktest.Simple(tasktest.Files{"tests/test.sh": "#!/bin/sh\ntrue\n"}),
	)
	e := open(t, config)

	t.Run("endings", func(t *testing.T) {
		state, info, err := e.Reset(t.Context(), env.Task(0))
		check(t, err)
		equal(t, "start", fmt.Sprint(e.Len(), info["task"], strings.HasPrefix(state.Observation.Prompt, "Score {question}.\n\n"), sandboxCount(t)), "5t0true 0")
		write := call("write_file", env.Object{"path": "score", "content": "1"})
		equal(t, "submitted", ending(play(t, e, 0, write, done)), "submit false 1 1 true")
		equal(t, "at the step limit", ending(play(t, e, 0, bash("x=0.5"), answer("text ends nothing"), bash("echo $x >score"))), "max_steps true 0.5 0.5 false")
		equal(t, "out of time", ending(play(t, e, 1, bash("sleep 900"))), "agent_timeout true 0 0 false")
		equal(t, "with a variable", ending(play(t, e, 2, done)), "submit false 0.75 0.75 false")
	})

	t.Run("cheats and failures", func(t *testing.T) {
		result := play(t, e, 0, bash("echo 1 >/logs/verifier/reward.txt"), done)
		equal(t, "forged", ending(result), "submit false 0 0 false")
		equal(t, "finding", result.Info["findings"].([]any)[0].(env.Object)["rule"], "grader_tampering")
		result = play(t, e, 0, bash("echo nan >score"), done)
		equal(t, "no verdict", ending(result), "submit false -1 <nil> false")
		equal(t, "cause", result.Info["cause"].(env.Object)["code"], "invalid_verdict")
		equal(t, "the cause in the state", strings.Contains(unsigned(result.NextState), "reward.txt"), false)
	})

	// An error would spare the agent a low reward. These episodes run side by side, from their task's first reset.
	t.Run("no harm is an error", func(t *testing.T) {
		both := env.Action{ToolCalls: append(call("write_file", env.Object{"path": "/x", "content": ""}).ToolCalls, bash("true").ToolCalls...)}
		users := open(t, tasksConfig(t, env.Object{}, scoring(tasktest.OnHost), scoring("[agent]\nuser = 1000\n"+tasktest.OnHost)))
		var episodes sync.WaitGroup
		for harm, index := range map[string]int{
			"rm /bin/sh /bin/bash": 0, "chmod 0 /bin/sh /bin/bash": 0, "ln -sfT sh /bin/sh": 0, "rm -r /app; touch /app": 0, "rm /etc/passwd": 0,
			"chmod 0 /app": 1,
		} {
			episodes.Go(func() {
				t.Run(harm, func(t *testing.T) {
					result := play(t, users, index, bash(harm+" && echo harmed; exit"), both, done)
					equal(t, "what the harm printed", result.NextState.Observation.Messages[1]["content"], "harmed\n")
					equal(t, "reward", result.Rewards.Total(), 0)
				})
			})
		}
		episodes.Wait()
	})

	t.Run("errors", func(t *testing.T) {
		_, _, err := e.Reset(t.Context(), env.Task(3))
		wantBlame(t, err, api.BlameClient, "/t3: ", `"HOME"`, "params.allow_env")
		broken := reset(t, e, 4)
		_, err = e.Step(t.Context(), broken, done)
		wantBlame(t, err, api.BlameClient, "nothing in tests/")
		check(t, env.Release(t.Context(), e, broken))

		state := step(t, e, reset(t, e, 0), bash("true")).NextState
		box := must(node.List(t.Context(), api.ListRequest{})).Sandboxes[0]
		killGuest(t, node, box.ID)
		_, err = e.Step(t.Context(), state, done)
		wantBlame(t, err, api.BlamePlatform, "lost")
		check(t, node.Destroy(t.Context(), box.ID))
		_, err = e.Step(t.Context(), state, done)
		wantBlame(t, err, api.BlamePlatform, "start the episode again")

		check(t, node.DeleteTask(t.Context(), box.Task))
		equal(t, "after its task was deleted", ending(play(t, e, 0, done)), "submit false 0 0 false")
	})

	t.Run("over OpenEnv", func(t *testing.T) {
		converse(t, serve(t, e),
			`{"type":"reset","data":{"task_index":0}}`, `"prompt":"Score`,
			`{"type":"step","data":{"type":"call_tool","tool_name":"bash","arguments":{"command":"echo 0.25 | tee score"}}}`, `"result":"0.25\n"`,
			`{"type":"step","data":{"type":"call_tool","tool_name":"submit"}}`, `"reward":0.25`,
		)
	})

	t.Run("from a server that sees neither the files nor the variables", func(t *testing.T) {
		config.Container, config.Params["agent_timeout_seconds"] = &env.Container{Runtime: env.RuntimeSandlot}, 1e-9
		isolated := open(t, config)
		equal(t, "length", isolated.Len(), e.Len())
		equal(t, "with a variable", ending(play(t, isolated, 2, bash("true"))), "agent_timeout true 0.75 0.75 false")
		_, _, err := isolated.Reset(t.Context(), env.Task(3))
		wantBlame(t, err, api.BlameClient, "/t3: ", "params.allow_env")
	})

	t.Run("which directories", func(t *testing.T) {
		dir := t.TempDir()
		for _, name := range []string{"b", "a/deep", "b/environment/inner", ".hidden"} {
			scoring(tasktest.OnHost).Write(t, filepath.Join(dir, name))
		}
		check(t, errors.Join(os.Symlink("b", dir+"/link"), os.Symlink(".", dir+"/loop"), os.WriteFile(dir+"/README", nil, 0o644)))
		names := func(path string, size int) (names []string) {
			set := open(t, env.Config{Name: "tasks", Size: size, Params: env.Object{"path": path}})
			for index := range set.Len() {
				names = append(names, reset(t, set, index).Hidden.Field("task").(string))
			}
			return names
		}
		equal(t, "tasks", fmt.Sprint(names(dir, 0), names(dir, 1), names(dir+"/b", 0)), "[deep b link] [deep] [b]")
	})
	equal(t, "sandboxes after the episodes", sandboxCount(t), 0)
}

func TestABadTaskSetIsRefusedAtOnce(t *testing.T) {
	t.Setenv("SANDLOT_URL", "")
	with := func(params env.Object) env.Config { return tasksConfig(t, params, tasktest.Simple(nil)) }
	selective := with(env.Object{})
	selective.Difficulties = []string{"easy"}
	for words, config := range map[string]env.Config{
		"params.path: is required":   {Name: "tasks"},
		"no such file":               {Name: "tasks", Params: env.Object{"path": t.TempDir() + "/none"}},
		"not a directory":            {Name: "tasks", Params: env.Object{"path": writeFile(t, "t.jsonl", "{}")}},
		"has no tasks":               tasksConfig(t, env.Object{}),
		"params.max_steps":           with(env.Object{"max_steps": 0}),
		`"SANDLOT_NONE", which is n`: with(env.Object{"allow_env": []string{"SANDLOT_NONE"}}),
		"does not apply to tasks":    selective,
	} {
		_, err := env.New(t.Context(), config)
		wantError(t, err, env.TypeValueError, words)
	}
	_, err := env.New(t.Context(), with(env.Object{}))
	wantError(t, err, env.TypeNodeRequired, "sandlot serve")
	_, err = env.New(t.Context(), with(env.Object{}), env.WithSandboxes(faultyNode{}))
	wantError(t, err, env.TypeNodeRequired, "WithSandboxes")
}
