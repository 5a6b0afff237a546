def test_alerts_are_listed_for_the_node(client):
    alerts = {each.name: each for each in client.alerts()}
    assert {each.node for each in alerts.values()} == {client.info().id}
    assert (alerts["SandlotUnhealthy"].state, alerts["SandlotUnhealthy"].since) == ("ok", None)
    assert 0 < alerts["SandlotDiskFull"].value <= 1
