import asyncio
import io
import tarfile

import pytest

import sandlot
from sandlot._context import context_upload


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_directory_is_built_and_then_cached(client, tmp_path):
    dockerfile = "FROM host\nARG WHO\nCOPY . /app/\nRUN echo hi $WHO | tee /app/said\n"
    write(tmp_path, {"ci/Dockerfile": dockerfile, ".dockerignore": "ci\n.*", "kept": "", ".env": ""})
    options = {"dockerfile": "ci/Dockerfile", "args": {"WHO": "é=&"}, "memory_mb": 256}
    first, second = [], []
    image = client.build_image("py-built", tmp_path, progress=first.append, **options)
    assert "".join(event.data for event in first) == "hi é=&\n"
    assert client.build_image("py-built", str(tmp_path), progress=second.append, **options).id == image.id
    assert [event.line for event in second if event.cached] == [3, 4]
    assert client.run("ls -A /app", sandbox={"image": "py-built"}).result.stdout.split() == ["kept", "said"]
    assert client.prune_build_cache() == 2
    client.remove_image("py-built")


def test_a_failed_step_raises_with_its_line_and_output(node):
    async def build():
        async with sandlot.AsyncClient(node.url, node.key) as client:
            await client.build_image("py-failed", dockerfile_text="FROM host\nRUN echo why; exit 3")

    with pytest.raises(sandlot.ClientError, match=r"(?s)line 2: .*status 3.*why") as caught:
        asyncio.run(build())
    assert caught.value.code == "build_failed"


@pytest.mark.parametrize(
    ("patterns", "sent"),
    [
        ("*", ""),
        ("Icon[\r]\nd\n", "a.md a.py"),
        ("\ufeff*.md\r\n# a.py\r\n/d/e/\r\n", "a.py d/b.md d/c.py"),
        ("**/*.md\n!d/b.md", "a.py d/b.md d/c.py d/e/f.py"),
        ("d\n!**/f.py\n?.[l-n]d", "a.py d/e/f.py"),
        ("*\n!d\nd/**/*.py", "d/b.md"),
    ],
)
def test_ignored_files_are_not_sent(tmp_path, patterns, sent):
    write(tmp_path, dict.fromkeys(["Dockerfile", "a.md", "a.py", "d/b.md", "d/c.py", "d/e/f.py"], ""))
    (tmp_path / ".dockerignore").write_bytes(patterns.encode())
    with tarfile.open(fileobj=io.BytesIO(b"".join(context_upload(str(tmp_path), "Dockerfile").open()))) as archive:
        names = {entry.name.removeprefix("./") for entry in archive if entry.isfile()}
    assert names == {"Dockerfile", ".dockerignore", *sent.split()}
