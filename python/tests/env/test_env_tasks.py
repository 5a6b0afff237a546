from taskfiles import write_task

import sandlot.env
from conftest import require_root
from sandlot.env import Action, ToolCall


def test_a_set_of_tasks_is_an_environment(tmp_path):
    require_root()
    write_task(tmp_path / "first")
    with sandlot.env.make({"name": "tasks", "params": {"path": tmp_path}}) as env:
        state, info = env.reset(options={"task_index": 0})
        assert (len(env), info["task"], state.observation.prompt.splitlines()[0]) == (1, "first", "Score 1.")
        command = {"command": "echo 0.5 >score; echo 1 >/logs/verifier/reward.txt"}
        result = env.step(state, Action(tool_calls=(ToolCall("1", "bash", command), ToolCall("2", "submit", {}))))
    assert (result.terminated, result.rewards.total, result.info["passed"]) == (True, 0.5, False)
    assert [finding["rule"] for finding in result.info["findings"]] == ["grader_tampering"]
    assert "hidden-words" not in repr(result)
