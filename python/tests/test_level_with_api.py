"""Fails when the API has something that the package lacks."""

import ast
import dataclasses
import inspect
import re

import pytest

import sandlot
from conftest import PACKAGE_ROOT
from sandlot import _options


@pytest.fixture(scope="module")
def api(node):
    return sandlot.Client(node.url, node.key).openapi()


def fields(api, schema):
    return set(api["components"]["schemas"][schema]["properties"])


def test_every_route_and_query_parameter_is_sent(api):
    sent = {}  # by route, the text that the file with its Call has
    for path in (PACKAGE_ROOT / "sandlot").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
        for node in nodes:
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Call":
                sent[node.args[0].value] = texts
    routes = {
        f"{method.upper()} {path}": {each["name"] for each in operation.get("parameters", []) if each["in"] == "query"}
        for path, methods in api["paths"].items()
        for method, operation in methods.items()
    }
    del routes["POST /v1/blobs/read"]  # for nodes alone
    assert set(routes) == set(sent)
    assert {route: names - sent[route] for route, names in routes.items() if names - sent[route]} == {}


@pytest.mark.parametrize(
    ("schema", "options", "otherwise"),
    [
        ("CreateRequest", sandlot.CreateOptions, ""),
        ("IOLimits", sandlot.IOLimits, ""),
        ("ForkRequest", sandlot.ForkOptions, "count"),
        ("SnapshotSchedule", sandlot.SnapshotSchedule, ""),
        ("Network", sandlot.Network, ""),
        ("Quota", sandlot.Quota, ""),
        ("Volume", sandlot.Volume, ""),
        ("ExecRequest", sandlot.ExecOptions, "command argv encoding"),
        ("ProcessRequest", _options.ProcessOptions, "command argv"),
    ],
)
def test_every_request_field_is_an_option(api, schema, options, otherwise):
    assert fields(api, schema) == {name.rstrip("_") for name in options.__annotations__} | set(otherwise.split())


@pytest.mark.parametrize(
    ("schema", "method"),
    [
        ("RolloutRequest", sandlot.Task.rollouts),
        ("TaskCheckRequest", sandlot.Task.check),
        ("PauseRequest", sandlot.Sandbox.pause),
        ("SignalRequest", sandlot.Process.signal),
        ("SolveRequest", sandlot.Sandbox.solve),
        ("GradeRequest", sandlot.Sandbox.grade),
    ],
)
def test_every_request_field_is_a_parameter(api, schema, method):
    assert fields(api, schema) == set(inspect.signature(method).parameters) - {"self", "idempotency_key"}


def test_every_field_of_a_run_is_sent(api):
    body = _options.run_body({"command": "true", "files": {"f": ""}})
    assert (fields(api, "RunRequest"), fields(api, "File")) == (set(body), set(body["files"][0]))


RECORDS = "SandboxInfo ProcessInfo JobInfo NodeInfo ExecResult MemoryUse ShellStatus Usage Image Health Prefetch"
RECORDS += " Converted Scan Vulnerability FileInfo FileEvent Drain Node Alert LogEntry"
RECORDS += " TaskInfo TaskVariable Artifact TaskCheck Check GradeResult GradeTimings VerifierRun"


@pytest.mark.parametrize(
    "name", [*RECORDS.split(), "SnapshotInfo", "PendingCommand", "Finding", "Project", "Key", "AuditEntry"]
)
def test_every_reply_field_is_read(api, name):
    read = {field.metadata.get("wire", field.name) for field in dataclasses.fields(getattr(sandlot, name))}
    assert fields(api, re.sub("(?<!Node)(?<!File)Info$", "", name)) == read
