import io
import json
import subprocess
import tarfile

import pytest

import sandlot
from conftest import Node


def archive(name):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def test_scans_and_tiers_show_in_the_sdk_and_the_cli(tmp_path, request):
    def report(severity):
        flaw = {"VulnerabilityID": "CVE-1", "PkgName": "xz", "FixedVersion": "5.6.2", "Severity": severity}
        results = [{"Target": "debian", "Vulnerabilities": [flaw]}]
        (tmp_path / "report").write_text(json.dumps({"SchemaVersion": 2, "Results": results}))

    def cli(*words):
        settings = {"SANDLOT_URL": node.url, "SANDLOT_API_KEY": node.key}
        return subprocess.check_output([node.program, "image", *words], env=settings, text=True)

    scan = {"command": ["sh", "-c", "cat report"], "max_severity": "medium"}
    (tmp_path / "policy").write_text(json.dumps({"version": 1, "allow_imports": True, "scan": scan}))
    node = Node("--image-policy", str(tmp_path / "policy"))
    request.addfinalizer(node.close)
    with sandlot.Client(node.url, node.key) as client:
        report("LOW")
        image = client.import_image("app", archive("a"))
        assert (image.tier, image.refusal, image.scan.passed, image.scan.counts) == ("disk", None, True, {"low": 1})
        report("HIGH")
        assert client.image_scan("app").vulnerabilities == [
            sandlot.Vulnerability(id="CVE-1", severity="low", target="debian", package="xz", fixed_in="5.6.2")
        ]
        assert not client.scan_image("app").passed
        assert "CVE-1" in client.images()[0].refusal
        with pytest.raises(sandlot.ClientError, match="CVE-1") as refusal:
            client.import_image("other", archive("b"))
        assert refusal.value.code == "image_vulnerable"

    assert "disk refused,scan:high" in " ".join(cli("ls").split())
    assert cli("scan", "app").startswith("refused")
    report("MEDIUM")
    assert "medium CVE-1 xz" in " ".join(cli("scan", "--now", "app").split())
