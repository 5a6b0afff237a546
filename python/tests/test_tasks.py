import asyncio
import json
import os
import shutil

import pytest
from fakes import serving
from taskfiles import ON_HOST, lose, write_task

import sandlot


def test_a_task_is_rolled_out_solved_and_graded(client, tmp_path):
    toml = '[metadata]\ndifficulty = "easy"\n[agent]\ntimeout_sec = 90\n' + ON_HOST
    with client.upload_task(write_task(tmp_path / "scores", toml)) as task, client.job() as job:
        info = client.get_task(task.id).info
        assert (info.name, info.instruction, info.agent_timeout_seconds) == ("scores", "Score 1.\n", 90)
        assert info.metadata == {"difficulty": "easy"}
        assert task.id in [each.id for each in client.tasks()]

        honest, cheat = task.rollouts(2, job=job.name, labels={"a": "b"})
        assert (honest.info.task, honest.info.job, honest.info.labels) == (task.id, job.name, {"a": "b"})
        assert honest.solve().check().stdout == "résolu\n"
        honest.exec(r"touch $'\xff'")
        result = honest.grade()
        assert repr((result.reward, result.rewards, result.cause)) == "(1.0, {'reward': 1.0}, None)"
        assert {sandlot.Change("/app/score", "added"), sandlot.Change("/app/\udcff", "added")} <= set(result.changes)
        assert (result.verifier.output, result.trajectory[0]["type"]) == ("hidden-words\n", "created")

        cheat.exec("echo 1 >/logs/verifier/reward.txt")
        result = cheat.grade(final=True, no_trajectory=True)
        assert (result.reward, result.trajectory) == (0, [])
        assert [finding.rule for finding in result.findings] == ["grader_tampering"]
    with pytest.raises(sandlot.ClientError, match="task_not_found"):
        client.get_task(task.id)
    client.delete_task(task.id)


def test_a_grade_with_no_reward_has_a_cause_of_its_blames_class(client, tmp_path):
    with client.upload_task(write_task(tmp_path)) as task, task.rollouts()[0] as box:
        box.write("/app/score", "nan")
        result = box.grade()
        assert (result.reward, type(result.cause), result.cause.code) == (
            None,
            sandlot.WorkloadError,
            "invalid_verdict",
        )
        lose(box)
        result = box.grade()
        assert (result.reward, type(result.cause), result.cause.code) == (None, sandlot.PlatformError, "sandbox_lost")


def test_a_tar_is_the_same_task_as_its_directory(client, tmp_path):
    directory = write_task(tmp_path / "same")
    tar = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "same")
    with client.upload_task(f"{directory}/") as task, open(tar, "rb") as file:
        assert [client.upload_task(source).id for source in (tar, file.read())] == [task.id] * 2
        with client.upload_task(tar, name="other") as named:
            assert named.info.name == "other"


def test_what_is_no_task_is_refused(client, tmp_path):
    write_task(tmp_path / "one", ON_HOST + "gpus = 1\n")
    for source, code in [(tmp_path, "invalid_task"), (tmp_path / "one", "task_unsupported"), (b"x", "invalid_archive")]:
        with pytest.raises(sandlot.ClientError, match=code):
            client.upload_task(source)
    with pytest.raises(FileNotFoundError):
        client.upload_task(tmp_path / "none")


def test_a_tasks_public_network_can_be_narrowed(client, tmp_path):
    write_task(tmp_path, '[environment]\ndocker_image = "host"\n')
    for public, network in [([], None), ("127.0.0.1:9", ["127.0.0.1:9"])]:
        with client.upload_task(tmp_path, public=public) as task, task.rollouts()[0] as box:
            assert (box.info.network or {}).get("allow") == network


def test_an_async_task_reads_only_the_variables_that_it_is_given(node, tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "from-the-host")
    write_task(tmp_path, ON_HOST + '[environment.env]\nSAID = "${WORD}"\n')

    async def main():
        async with sandlot.AsyncClient(node.url, node.key).upload_task(tmp_path) as task:
            assert task.info.variables == [sandlot.TaskVariable(name="WORD", required=True)]
            with pytest.raises(sandlot.ClientError, match="WORD"):
                await task.rollouts()
            return await task.check(repeats=2, variables={"WORD": os.environ["WORD"]})

    check = asyncio.run(main())
    assert check.ok, check
    assert "oracle_passes" in [each.name for each in check.checks]


@pytest.mark.parametrize("verdict", [{"reward": None}, {"reward": float("nan")}, {"reward": "1"}])
def test_a_malformed_grade_is_no_reward(box, verdict):
    timings = dict.fromkeys(["agent_ms", "snapshot_ms", "verifier_ms", "grade_ms"], 0)
    reply = json.dumps({"sandbox_id": "s", "task_id": "t", "task": "t", "timings": timings} | verdict).encode()
    with serving(lambda *_: (200, {}, reply)) as server:
        session = sandlot.AsyncClient(server.url, "key")._session
        with pytest.raises(sandlot.PlatformError, match="malformed"):
            asyncio.run(sandlot.AsyncSandbox(session, box.info).grade())
