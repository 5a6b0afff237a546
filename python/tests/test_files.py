import asyncio
import io
import os
import stat

import pytest

import sandlot

BIG = os.urandom(700_000)


@pytest.mark.parametrize("make", [bytes, bytearray, io.BytesIO, lambda data: iter([data[:9], b"", data[9:]])])
def test_every_kind_of_content(box, make):
    box.write("/a b/é+&.bin", make(BIG))
    assert box.read_bytes("/a b/é+&.bin") == BIG


def test_modes_text_and_bounds(box):
    box.write("/f", "é", mode=0o750, user="nobody")
    assert box.exec("stat -c '%a %U' /f; printf '\\377' >>/f; truncate -s 100G /sparse").stdout == "750 nobody\n"
    assert box.read_text("/f") == "é\ufffd"
    with pytest.raises(sandlot.ClientError, match="too_large"):
        box.read_bytes("/sparse", max_bytes=1 << 20)
    with pytest.raises(sandlot.ClientError, match="path_not_found"):
        box.read_bytes("/none")
    chunks = box.read_chunks("/sparse")
    assert set(next(chunks)) == {0}
    chunks.close()


def test_a_failing_source_spares_the_old_file(box):
    def source():
        yield b"half"
        raise OSError("the disk broke")

    box.write("/f", "old")
    with pytest.raises(OSError, match="the disk broke"):
        box.write("/f", source())
    assert box.read_text("/f") == "old"


@pytest.fixture
def tree(tmp_path):
    top = tmp_path / "tree"
    (top / "sub").mkdir(parents=True)
    (top / "sub" / ("long" * 50)).write_bytes(BIG)
    (top / os.fsdecode(b"caf\xe9")).write_text("latin")
    (top / "run").write_text("#!/bin/sh\n")
    (top / "run").chmod(0o751)
    os.utime(top / "run", (1e9, 1e9))
    os.link(top / "run", top / "twin")
    (top / "link").symlink_to("/nowhere")
    return top


def described(top):
    def describe(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return status.st_mode, int(status.st_mtime), path.is_file() and status.st_nlink, content

    return {path.relative_to(top): describe(path) for path in top.rglob("*")}


def test_a_tree_goes_there_and_back(box, tree, tmp_path):
    box.upload(tree, "/new/copy")
    box.download("/new/copy", tmp_path / "back")
    assert described(tmp_path / "back") == described(tree)

    box.write_archive("/again", box.read_archive("/new/copy"))
    box.download("/again", tmp_path)
    assert described(tmp_path / "again") == described(tree)


def test_a_tree_goes_there_and_back_async(node, box, tree, tmp_path):
    async def main():
        same = await sandlot.AsyncClient(node.url, node.key).get(box.id)
        await same.upload(tree, "/copy")
        await same.write_archive("/again", same.read_archive("/copy"))
        await same.download("/again", tmp_path / "back")
        with pytest.raises(sandlot.ClientError, match="too_large"):
            await same.download("/again", tmp_path / "small", max_bytes=1000)

    asyncio.run(main())
    assert described(tmp_path / "back") == described(tree)


def test_copies_are_placed_as_by_cp(box, tree, tmp_path):
    box.exec("mkdir /into /merged; ln -s /into /link; touch /old").check()
    box.upload(tree, "/link")
    box.upload(f"{tree}/.", "/merged")
    box.upload(tree / "run", "/old")
    box.upload(tree / "run", "/made/")
    box.upload(tree / "run", "relative")
    box.exec("ls /into/tree/run /merged/run /made/run && test -x /old -a -x relative").check()

    box.download("/merged/.", tmp_path)
    box.download("/old", f"{tmp_path}/made/")
    box.download("/old", tmp_path / "deep" / "renamed")
    assert all((tmp_path / name).is_file() for name in ("run", "made/old", "deep/renamed"))


def test_a_download_drops_what_is_dangerous(box, tmp_path):
    box.exec("mkdir /d; cd /d; touch s; chmod 6755 s; mkfifo p; ln p p2").check()
    box.download("/d", tmp_path)
    assert os.listdir(tmp_path / "d") == ["s"]
    assert stat.S_IMODE((tmp_path / "d" / "s").stat().st_mode) == 0o755


def test_directories_are_made_listed_moved_and_removed(box):
    assert box.make_dir("/w/a", user="nobody").owner == "nobody"
    box.write("/w/a/f", "four", mode=0o640, attributes={"k": "a=b"})
    assert box.move("/w/a", "/w/b/c").type == "directory"
    assert [entry.path for entry in box.list_dir("/w", depth=3)] == ["/w/b", "/w/b/c", "/w/b/c/f"]
    info = box.stat("/w/b/c/f")
    assert (info.size, info.mode, info.attributes, info.target) == (4, 0o640, {"k": "a=b"}, None)
    with pytest.raises(sandlot.ClientError, match="path_exists"):
        box.make_dir("/w")
    box.remove("/w/b")
    assert box.list_dir("/w") == []


def test_a_watch_yields_changes_and_raises_at_a_loss(box):
    box.make_dir("/w/d")
    with box.watch_dir("/w", recursive=True, describe=True) as watch:
        box.write("/w/d/f", "x")
        event = next(watch)
        assert (event.type, event.name, event.info.size) == ("created", "d/f", 1)
        box.remove("/w")
        with pytest.raises(sandlot.ClientError, match="path_not_found"):
            list(watch)


def test_an_async_watch_ends_when_it_is_closed(node):
    async def watch_one_change():
        async with sandlot.AsyncClient(node.url, node.key).create() as box, box.watch_dir("/tmp") as watch:
            await box.make_dir("/tmp/d")
            names = []
            async for event in watch:
                names.append(event.name)
                await watch.close()
            return names

    assert asyncio.run(watch_one_change()) == ["d"]
