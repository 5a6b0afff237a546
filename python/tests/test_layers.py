"""Layers, data sets, pins, and what a job names ahead."""

import asyncio
import os
import tarfile

import pytest

import sandlot


def test_layers_and_data_sets(client, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "f").write_text("text ")
    os.chown(source / "f", 5, 5)
    (tmp_path / "link").symlink_to(source)
    with tarfile.open(tmp_path / "set.tgz", "w:gz") as tar:
        tar.add(source / "f", "w")
    sent = []
    layer = client.import_layer("repo", tmp_path / "link", path="/work", progress=sent.append)
    client.import_layer("weights", str(tmp_path / "set.tgz"), owner=7)
    assert sent[-1] > 1024

    with client.create(layers=["repo"], volumes=[{"dataset": "weights", "path": "/data"}]) as box:
        seen = box.exec("cat /work/f /data/w; stat -c %u /work/f /data/w; echo made > /new")
        assert seen.stdout == "text text 0\n7\n"
        assert (box.info.layers, box.info.image_ids["repo"]) == (["repo"], layer.id)
        with box.snapshot() as snapshot:
            snapshot.tag("changes", changes_only=True)
    assert client.run("cat /new; ls /work", sandbox={"layers": ["changes"]}).result.stdout == "made\n"
    for name in ("repo", "weights", "changes"):
        client.remove_image(name)


def test_pins_and_prefetch(node, tmp_path):
    async def main():
        async with sandlot.AsyncClient(node.url, node.key) as client:
            await client.import_layer("base", tmp_path, progress=lambda _: None)
            assert (await client.pin_image("base")).pinned
            with pytest.raises(sandlot.ClientError, match="pinned"):
                await client.remove_image("base")
            await client.unpin_image("base")

            async with client.job(images=["base"], datasets=("missing",)) as job:
                seen = []
                end = await job.wait_for_prefetch(progress=seen.append)
            assert (end.ready, end.failed, end.failures["missing"].code) == (1, 1, "image_not_found")
            assert seen[-1] is end
            await client.remove_image("base")

    asyncio.run(main())
