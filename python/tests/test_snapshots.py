import asyncio
import os
import pickle
import subprocess
import sys

import pytest

import sandlot
from conftest import eventually, missing


def test_branch_and_go_back(client, box):
    box.write("/work/a", "one")
    with box.snapshot(labels={"step": "1"}) as first:
        box.exec(r"echo two >> /work/a; touch $(printf '/work/\377')")
        changed = [sandlot.Change("/work/a", "modified"), sandlot.Change("/work/\udcff", "added")]
        assert [each for each in box.diff(first, path="/work").changes if each.path != "/work"] == changed
        assert box.diff(limit=1).truncated
        children = [*first.fork(2, env={"N": "5"}), client.create(snapshot=first, env={"N": "5"})]
        assert [child.exec("cat /work/*; echo $N").stdout for child in children] == ["one5\n"] * 3
        box.snapshot(name="first")
        assert first.update(name="first", replace=True).expires_at is None
        assert [each.id for each in client.snapshots(sandbox=box.id, labels={"step": "1"})] == [first.id]
        assert box.reset("first").generation == 1
        assert pickle.loads(pickle.dumps(client.get_snapshot("first"))).diff(first).changes == []
        assert first.tag("tagged").name == "tagged"
    assert box.read_text("/work/a") == "one"
    with pytest.raises(sandlot.ClientError, match="snapshot_not_found"):
        first.refresh()
    for child in children:
        child.destroy()
    client.remove_image("tagged")


def test_memory_and_hibernation(node):
    if not os.environ.get("SANDLOT_TEST_CRIU"):
        missing("needs CRIU: run make criu")

    async def main():
        async with sandlot.AsyncClient(node.url, node.key).job() as job:
            box = await job.create()
            await box.shell("main").exec("x=kept")
            (child,) = await box.fork(memory=True)
            assert await job.pause(hibernate=True) == sandlot.JobChange(2, {})
            assert (await child.refresh()).state == "hibernated"
            assert (await child.shell("main").exec("echo $x")).stdout == "kept\n"

    asyncio.run(main())


TRAINER = """
import sandlot
with sandlot.Client().job("preempted", lease_seconds=2, on_lapse="pause") as job:
    box = job.create()
    box.exec("echo ran >> /runs; until [ -e /go ]; do sleep 0.01; done; cat /runs", exec_id="step-1")
"""


def test_a_killed_trainer_is_succeeded(node_env, client):
    with subprocess.Popen([sys.executable, "-c", TRAINER]) as trainer:
        (box,) = eventually("it has a sandbox", lambda: client.sandboxes(job="preempted"))
        eventually("its step runs", lambda: box.exec("test -e /runs").ok)
        before = box.info.expires_at
        trainer.kill()
    eventually("the job is parked", lambda: box.refresh().state == "paused")
    assert box.info.parked
    assert client.get_job("preempted").parked_until

    with client.job("preempted") as job:
        assert (box.refresh().state, box.info.parked) == ("running", False)
        assert box.info.expires_at > before
        (step,) = job.pending()
        box.write("/go", "")
        assert (step.exec_id, job.collect(step).stdout) == ("step-1", "ran\n")
        assert job.pending() == []
        unnamed = box.snapshot()
    assert client.sandboxes(job="preempted") == []
    eventually("the snapshot ends with its job", lambda: unnamed.id not in [each.id for each in client.snapshots()])


def test_the_old_owner_is_fenced_out(node, client):
    old = sandlot.Client(node.url, node.key).job(lease_seconds=1, on_lapse="pause")
    in_a_worker = pickle.loads(pickle.dumps(old.create()))
    with client.job(old.name, lease_seconds=60) as new:
        for call in (old.create, in_a_worker.destroy, lambda: in_a_worker.exec("true")):
            with pytest.raises(sandlot.ClientError, match="job_fenced"):
                call()
        assert eventually("the old lease is lost", lambda: old.error).code == "job_fenced"
        assert old.close() == 0
        assert new.sandboxes()[0].exec("true").ok


def test_an_exception_leaves_a_parking_job(client):
    def preempted():
        with client.job("interrupted", on_lapse="pause") as job:
            job.create()
            raise SystemExit

    with pytest.raises(SystemExit):
        preempted()
    assert client.job("interrupted").close() == 1
