import io
import json
import os
import random
import shutil
import socket
import subprocess
import tarfile

import pytest

import sandlot
from conftest import Node, eventually, missing


@pytest.fixture
def registry(tmp_path):
    """The address of docker-registry, and the directory of its blobs."""
    if not shutil.which("docker-registry"):
        missing("needs docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    host = f"127.0.0.1:{address[1]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(tmp_path)}}, "http": {"addr": host}}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    env = {"PATH": os.environ["PATH"], "OTEL_TRACES_EXPORTER": "none"}

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with subprocess.Popen(["docker-registry", "serve", tmp_path / "config.yml"], env=env, **quiet) as process:
        try:
            eventually("the registry answers", answers)
            yield host, tmp_path / "docker/registry/v2/blobs"
        finally:
            process.kill()


def test_lazy_images_and_their_faults(registry):
    host, blobs = registry
    files = {str(i): random.Random(i).randbytes(1 << 20) for i in range(4)}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    node = Node("--no-pull=false", "--default-registry", host, "--lazy-repository", "lazy")
    try:
        client = sandlot.Client(node.url, node.key)
        client.import_layer("made", archive.getvalue())
        steps = []
        assert client.push_image("made", "data", progress=lambda *step: steps.append(step)).startswith("sha256:")
        done, total = steps[-1]
        assert done == total >= sum(map(len, files.values()))
        assert client.convert_image("data") == sandlot.Converted(image="data", layers=1, converted=0, unsuited=0)
        assert client.pull_image("data").lazy
        box = client.create(volumes=[{"dataset": "data", "path": "/data"}])
        assert box.exec("cat /data/0").raw_stdout == files["0"]

        blobs.rename(blobs.with_name("away"))
        result = box.exec("cat /data/2 || true")
        assert (result.exit_code, result.ok, result.fault.code) == (0, False, "registry_unavailable")
        with pytest.raises(sandlot.PlatformError, match="could not be loaded"):
            result.check()

        blobs.with_name("away").rename(blobs)
        assert client.pull_image("data", whole=True).size_bytes > 4 << 20
        shutil.rmtree(blobs)
        assert box.exec("cat /data/2").check().raw_stdout == files["2"]
    finally:
        node.close()
