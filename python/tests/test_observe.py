from datetime import timedelta

import pytest

import sandlot


def test_alerts_are_listed_for_the_node(client):
    alerts = {each.name: each for each in client.alerts()}
    assert {each.node for each in alerts.values()} == {client.info().id}
    assert (alerts["SandlotUnhealthy"].state, alerts["SandlotUnhealthy"].since) == ("ok", None)
    assert 0 < alerts["SandlotDiskFull"].value <= 1


def test_logs_are_searched_in_pages(client, monkeypatch):
    monkeypatch.setattr("sandlot._observe._PAGE_SIZE", 2)
    sandbox = client.create(job="logged")
    sandbox.pause()
    sandbox.destroy()

    def messages(**filters):
        return [entry.message for entry in client.logs(sandbox=sandbox.id, **filters).entries]

    logs = client.logs(job="logged", node=client.info().id, since=timedelta(hours=1), last=None)
    assert ([entry.message for entry in logs.entries], logs.missing) == (["created", "paused", "destroyed"], [])
    assert (logs.entries[0].sandbox_id, logs.entries[0].attributes["image"]) == (sandbox.id, "host")
    assert messages(last=1) == ["destroyed"]
    assert messages(until=logs.entries[1].time) == ["created"]
    assert messages(level="warn") == []
    with pytest.raises(sandlot.ClientError, match="job is empty"):
        client.logs(job="")
