import asyncio
import functools
import json
import runpy
import subprocess
import sys
import threading

import pytest
from taskfiles import lose, write_task

import sandlot
from conftest import PACKAGE_ROOT

EXAMPLE = PACKAGE_ROOT.parent / "examples/grpo"


@pytest.fixture
def job(client):
    with client.job() as opened:
        yield opened


@pytest.fixture
def task(client, tmp_path):
    with client.upload_task(write_task(tmp_path)) as uploaded:
        yield uploaded


def test_only_what_the_platform_loses_is_replaced(task, job):
    started, calls = [], []

    def start(count):
        started.append(count)
        return task.rollouts(count, job=job.name)

    def agent(box, index):
        calls.append(index)
        box.write("/app/score", ["1", "0.5", "no verdict", "1", "1", "0.25"][index])
        if (index == 1 and calls.count(1) == 1) or index == 3:
            lose(box)
        if index == 4 and calls.count(4) == 1:
            box.destroy()
            box.exec("true")
        if index == 5:
            box.exec("false").check()
        return index

    members = sandlot.run_group(start, 6, agent, tries=2)
    assert [member.reward for member in members] == [1, 0.5, None, None, 1, 0.25]
    assert [member.value for member in members] == [0, 1, 2, None, 4, None]
    assert [(member.failed, member.lost) for member in members[1:4]] == [(False, False), (True, False), (False, True)]
    assert (members[2].result.cause.code, members[5].agent_error.code) == ("invalid_verdict", "exited")
    faults = [[fault.code for fault in member.faults] for member in members]
    assert faults == [[], ["sandbox_lost"], [], ["sandbox_lost"] * 2, ["sandbox_not_found"], []]
    assert (started, sorted(calls), job.sandboxes()) == ([6, 1, 1, 1], [0, 1, 1, 2, 3, 3, 4, 4, 5], [])


def test_an_agents_bug_ends_the_whole_group(task, job):
    both, calls = threading.Barrier(2), []

    def agent(box, index):
        calls.append(index)
        both.wait(60)
        return box.exec("sleep 900") if index == 0 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        sandlot.run_group(functools.partial(task.rollouts, job=job.name), 2, agent)
    assert (len(calls), job.sandboxes()) == (2, [])


def test_a_broken_task_raises(client, tmp_path):
    with client.upload_task(write_task(tmp_path, test="#!/bin/sh\ntrue\n")) as task:
        with pytest.raises(sandlot.ClientError, match="no_verdict"):
            sandlot.run_group(task.rollouts, 1, lambda *_: None)
        for count, tries, word in [(0, 1, "count"), (1, 0, "tries")]:
            with pytest.raises(sandlot.ClientError, match=word):
                sandlot.run_group(task.rollouts, count, lambda *_: None, tries=tries)


def test_an_async_group_branches_from_a_prefix_and_can_be_cancelled(node, task, job):
    async def branch(box, index):
        await box.exec(f"echo {index} >>/app/score")

    async def main():
        twin = await sandlot.AsyncClient(node.url, node.key).get_task(task.id)
        async with (await twin.rollouts(job=job.name))[0] as prefix:
            await prefix.write("/app/score", "0.5")
            members = await sandlot.run_group_async(prefix.fork, 2, branch)
            acting = asyncio.Event()

            async def dawdle(box, _):
                acting.set()
                await box.exec("sleep 900")

            group = asyncio.ensure_future(sandlot.run_group_async(prefix.fork, 2, dawdle))
            await acting.wait()
            group.cancel()
            with pytest.raises(asyncio.CancelledError):
                await group
        return [member.reward for member in members]

    assert (asyncio.run(main()), job.sandboxes()) == ([0.5, 0.51], [])


def test_the_grpo_example(node_env, client, tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "collect.py", "--size=4", "--out", tmp_path / "out"], check=True)
    groups = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [group["shared_turns"] for group in groups] == [0, 1]
    for group in groups:
        samples = group["samples"]
        assert [(sample["reward"], sample["score"]) for sample in samples] == [(1, 1), (0, 0), (0, -0.5), (1, 0.5)]
        assert [round(sample["advantage"], 2) for sample in samples] == [1.34, -0.45, -1.34, 0.45]
    client.delete_task(groups[0]["task_id"])


def test_the_grpo_example_scores_no_fault_of_the_platform(task, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    collect, calls = runpy.run_path(EXAMPLE / "collect.py")["collect"], []

    def agent(box, index):
        calls.append(index)
        box.write("/app/score", ["1", "no verdict", "1"][index])
        if index == 2 or (index == 0 and calls.count(0) == 1):
            lose(box)
        return []

    samples = collect(task.rollouts, 3, agent)
    assert [(sample.reward, sample.score, sample.replaced) for sample in samples] == [(1, 1, 1), (None, 0, 0)]
    assert [round(sample.advantage) for sample in samples] == [1, -1]
