import contextlib
import importlib.util
import itertools
import pickle

import pytest

import sandlot
import sandlot.env
from conftest import Node, missing


@pytest.fixture
def _can_sign():
    if not importlib.util.find_spec("cryptography"):
        missing("needs cryptography: run make python-tools")


def test_a_trainer_gets_the_findings(client):
    with client.job() as job:
        honest, cheat = job.create_batch(2, watch=["/tests"], deny_programs=["dd"])
        honest.exec("echo work > /tmp/f")
        cheat.exec("cat /tests/expected", exec_id="peek")
        assert cheat.exec(["dd", "count=0"]).signal == 9
        assert honest.findings() == []
    assert [(each.sandbox_id, each.rule) for each in job.findings()] == [
        (cheat.id, "leftover_search"),
        (cheat.id, "denied_program"),
    ]
    assert (cheat.findings()[0].exec_id, cheat.findings()[0].command) == ("peek", "cat /tests/expected")


def test_a_kill_is_the_workloads_fault(client):
    with client.job(on_finding="kill") as job, job.create(watch=["/tests"]) as box, box.shell() as shell:
        for command in ("cat /tests/expected; sleep 900", "true"):
            with pytest.raises(sandlot.WorkloadError, match="leftover_search"):
                shell.exec(command)


def test_activity_can_be_followed(client):
    box = client.create()
    events = box.events(follow=True)
    assert next(events)["type"] == "created"
    box.start("sleep 0.2; exec uname")
    started = (each["activity"]["program"] for each in events if each["type"] == "program_started")
    assert list(itertools.islice(started, 3)) == ["bash", "sleep", "uname"]
    box.destroy()
    assert list(events)[-1]["type"] == "destroyed"


def test_the_network_and_the_profile_are_set(client):
    seccomp = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["uname"], "action": "SCMP_ACT_ERRNO"}]}
    network = {"allow": ["192.0.2.1:443"], "except_": ["192.0.2.9"]}
    with client.create(profile="strict", seccomp=seccomp, network=network) as box:
        assert box.info.network["except"] == ["192.0.2.9"]
        assert [box.exec(command).ok for command in ("grep eth0 /proc/net/dev", "uname", "touch /etc/f")] == [
            True,
            False,
            False,
        ]
        assert box.set_network(["192.0.2.2"], mbps=2).network == {"allow": ["192.0.2.2"], "mbps": 2}
        assert box.set_network(["*:1"], except_=["192.0.2.0/24"]).network["except"] == ["192.0.2.0/24"]
        assert box.set_network([]).network is None
        with pytest.raises(sandlot.ClientError, match="is a URL"):
            box.set_network(["https://files.example"])


@pytest.mark.usefixtures("_can_sign")
def test_a_project_works_with_signed_requests(node, client):
    client.set_project("signed", sandboxes=1)
    key = client.create_key("signed", name="trainer")
    own = sandlot.Client(node.url, key.secret, sign=True)
    with own.job("run", on_lapse="pause") as job:
        box = pickle.loads(pickle.dumps(job.create(labels={"a b": "\u00e9"})))
        box.write("/tmp/a b", iter([b"streamed"]))
        assert box.exec("cat", stdin="x" * (1 << 20)).stdout_bytes == 1 << 20
        assert [each.read_text("/tmp/a b") for each in own.sandboxes(labels={"a b": "\u00e9"})] == ["streamed"]
        with pytest.raises(sandlot.ClientError, match="quota_exceeded"):
            job.create()
    client.revoke_key(key.id)
    with pytest.raises(sandlot.ClientError, match="unauthorized"):
        own.info()
    client.delete_project("signed")
    assert (client.keys(), client.projects()) == ([], [])
    assert [each.action for each in client.audit_log(page_size=3)][-4:] == [
        "setProject",
        "createKey",
        "revokeKey",
        "deleteProject",
    ]


def test_an_environment_signs_its_calls(monkeypatch):
    with contextlib.closing(Node("--require-signatures", "--monitor=false")) as node:
        monkeypatch.setenv("SANDLOT_URL", node.url)
        monkeypatch.setenv("SANDLOT_API_KEY", node.key)
        with pytest.raises(sandlot.ClientError, match="only signed requests"):
            sandlot.env.make({"name": "shell"})
        monkeypatch.setenv("SANDLOT_SIGN", "1")
        with sandlot.env.make({"name": "shell"}) as env:
            state, _ = env.reset(options={"task_index": 0})
            assert state.observation.prompt
