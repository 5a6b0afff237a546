import asyncio
import io
import tarfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import sandlot


def test_first_lines(node_env):
    with sandlot.Sandbox.create(image="host") as box:
        assert box.exec("echo hi").stdout == "hi\n"
    with pytest.raises(sandlot.ClientError) as gone:
        box.refresh()
    assert (gone.value.code, gone.value.status, gone.value.retryable) == ("sandbox_not_found", 404, False)


def test_first_lines_async(node_env):
    async def main():
        async with sandlot.AsyncSandbox.create() as box:
            assert (await box.exec("echo hi")).stdout == "hi\n"
        other = await asyncio.create_task(sandlot.AsyncSandbox.create())
        await other.destroy()
        return [(event["type"]) async for event in box.events(page_size=1)]

    assert asyncio.run(main()) == ["created", "exec_started", "program_started", "exec_ended", "destroyed"]


def test_create_options_arrive(client, node):
    (node.volume_root / "note").write_text("mounted")
    with client.create(
        memory_mb=64,
        cpus=0.5,
        env={"A": "é"},
        cwd="/work",
        user="nobody",
        labels={"k": "v"},
        class_="best_effort",
        io={"priority": "low"},
        volumes=[{"host_path": node.volume_root / "note", "path": "/note", "read_only": True}],
        with_cli=True,
        image=None,
    ) as box:
        assert box.exec("echo $A $PWD $(whoami) $(cat /note); test -x /.sandlot/sandlot").check().stdout == (
            "é /work nobody mounted\n"
        )
        info = client.get(box.id).info
        assert (info.memory_mb, info.cpus, info.labels, info.class_) == (64, 0.5, {"k": "v"}, "best_effort")
        assert info.volumes[0]["path"] == "/note"
        assert box.set_ttl(7200).expires_at - datetime.now(timezone.utc) > timedelta(minutes=100)
        assert box.usage().peak_memory_bytes > 0


def test_bad_options_are_named(client, tmp_path):
    with pytest.raises(TypeError, match="did you mean 'memory_mb'"):
        client.create(memory=64)
    with pytest.raises(sandlot.ClientError, match="memory_mb"):
        client.create(memory_mb=1)
    with pytest.raises(sandlot.ClientError, match="not JSON"):
        client.create(cpus=float("nan"))
    with pytest.raises(sandlot.ClientError, match="Unicode"):
        client.create(env={"A": "\udcff"})
    with pytest.raises(sandlot.ClientError, match="volume_denied"):
        client.create(volumes=[{"host_path": tmp_path, "path": "/v"}])


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "x?y#z", "é"])
def test_an_id_stays_one_segment(client, name):
    with pytest.raises(sandlot.ClientError, match="sandbox_not_found"):
        client.get(name)


def test_batch_list_and_destroy_matching(client):
    labels = {"test": "a=b&c"}
    made = client.create_batch(3, labels=labels)
    assert {box.id for box in client.sandboxes(labels=labels, page_size=2)} == {box.id for box in made}
    for selector in ({}, {"job": "", "labels": labels}, {"labels": {"a=b": "c"}}):
        with pytest.raises(sandlot.ClientError):
            client.destroy_matching(**selector)
    client.destroy(made[0].id)
    assert client.destroy_matching(labels=labels) == 2
    assert client.sandboxes(labels=labels) == []
    assert list(client.events(made[0].id))[-1]["type"] == "destroyed"


def test_a_chosen_key_repeats_the_call(client):
    with client.create(idempotency_key=' "é" ') as box:
        assert client.create(idempotency_key=' "é" ').id == box.id
        for _ in range(2):
            assert box.exec("echo x >>f; cat f", idempotency_key=box.id).stdout == "x\n"
        with pytest.raises(sandlot.ClientError, match="idempotency_mismatch"):
            box.exec("true", idempotency_key=box.id)


def test_runs(client):
    run = client.run(
        ["/w/go"],
        files={"/w/go": sandlot.File("#!/bin/sh\ncat /w/in - >/w/out", executable=True), "/w/in": b"\xff"},
        stdin=b"\x00",
        collect=["/w/out", "/w/none"],
        sandbox={"memory_mb": 64},
    )
    assert run.result.ok
    assert run.files == {"/w/out": b"\xff\x00"}
    assert run.file_errors["/w/none"].code == "path_not_found"

    good, bad = client.run_batch([{"command": "echo 1"}, {"command": ["no-such-program"]}], parallelism=2)
    assert good.result.stdout == "1\n"
    assert isinstance(bad, sandlot.ClientError)
    assert client.run_batch([]) == []


def test_images(client, tmp_path):
    with tarfile.open(tmp_path / "root.tar", "w") as tar:
        entry = tarfile.TarInfo("hello")
        entry.size = 2
        tar.addfile(entry, io.BytesIO(b"hi"))
    sent = []
    image = client.import_image("tiny:1", Path(tmp_path / "root.tar"), progress=sent.append)
    assert sent[-1] == (tmp_path / "root.tar").stat().st_size
    assert image.id in [each.id for each in client.images()]
    with client.create(image="tiny:1") as box:
        assert box.read_text("/hello") == "hi"
    client.remove_image("tiny:1")
    with pytest.raises(sandlot.ClientError, match="image_not_found"):
        client.create(image="tiny:1")
    with pytest.raises(sandlot.ClientError, match="invalid_request"):
        client.pull_image("Not A Name")


def test_the_node_describes_itself(client, box):
    client.ping()
    assert client.info().cgroups in ("v1", "v2")
    assert client.health().status == "ok"
    assert box.id in client.metrics()
    brief = client.metrics(no_sandboxes=True)
    assert "# TYPE sandlot_" in brief
    assert box.id not in brief


def test_drain_and_restore_on_a_lone_node(client, box):
    node_id = client.info().id
    try:
        drain = client.drain_node(node_id)
        assert drain.draining
        assert drain.sandboxes >= 1
        assert client.nodes()[0].draining
    finally:
        assert not client.drain_node(node_id, cancel=True).draining
    assert client.restore(box.id).id == box.id
    with pytest.raises(sandlot.SandlotError, match="only a gateway"):
        client.restore("a" * 22, secrets={"KEY": "a long secret"})
