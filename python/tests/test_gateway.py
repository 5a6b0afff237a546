import json
import os
import subprocess

import pytest

import sandlot
from conftest import program


@pytest.fixture
def gateway(node):
    command = [program(), "gateway", "--json", "--log-level=warn", "--listen=127.0.0.1:0", "--nodes", node.url]
    with subprocess.Popen(command, env=os.environ | {"SANDLOT_API_KEY": node.key}, stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())["url"]
        process.terminate()


def test_a_project_works_through_a_gateway(node, client, gateway):
    with sandlot.Client(gateway, node.key) as admin:
        assert [(each.id, each.state) for each in admin.nodes()] == [(client.info().id, "up")]
        admin.set_project("fronted")
        with sandlot.Client(gateway, admin.create_key("fronted").secret) as team:
            with team.job() as job:
                assert job.create().exec("echo through").stdout == "through\n"
            assert job.sandboxes() == []
