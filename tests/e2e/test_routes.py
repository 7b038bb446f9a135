"""Finding a route: the prefix, a model by its id, the query, and WebSockets."""

import openai
import pytest

from harness import HELLO


def test_a_model_is_found_by_its_path(demo):
    listing = demo.ok("/v1/models")
    entry = listing["data"][0]
    assert (listing["models"], "/" in entry["id"]) == ([], True)
    assert demo.ok(f"/v1/models/{entry['id']}") == demo.ok(f"/models/{entry['id']}") == entry
    assert demo.client().models.retrieve(entry["id"]).id == entry["id"]
    assert demo.ok("/v1/models/") == listing
    for absent in ("other", entry["id"] + "%00", "%ff"):
        assert demo.request(f"/v1/models/{absent}")[1]["error"]["type"] == "not_found_error"
    with pytest.raises(openai.NotFoundError, match="/v1/models lists"):
        demo.client().models.retrieve("other")


@pytest.mark.parametrize("query", ["action=erase&x", "x&action=%65rase", "&=1&actions=a&action=erase&"])
def test_other_parts_of_a_query_are_ignored(demo, query):
    assert demo.ok(f"/slots/0?{query}", {})["id_slot"] == 0


@pytest.mark.parametrize("query", ["", "?", "?action", "?x=action=erase"])
def test_a_query_without_the_value_is_refused(demo, query):
    status, reply = demo.request(f"/slots/0{query}", {})
    assert (status, "'action' must be" in reply["error"]["message"]) == (400, True)


def test_a_websocket_is_turned_down_with_426(demo):
    status, reply = demo.request("/v1/responses", headers={"Upgrade": "WebSocket", "Connection": "Upgrade"})
    assert (status, "no WebSocket" in reply["error"]["message"]) == (426, True)
    assert demo.request("/v1/responses")[0] == 405


def test_every_route_is_under_the_prefix(lagoon):
    options = ("--api-prefix", "/slots/v1.5/", "-a", "laguna,é x", "--api-key", "k", "--no-cache-disk")
    with lagoon.serve(None, "--demo", *options) as keyless:
        server = keyless.with_key("k")
        assert keyless.ok("/slots/v1.5/health") == {"status": "ok"}
        assert keyless.request("/slots/v1.5/v1/models/laguna")[0] == 401
        assert server.ok("/slots/v1.5/v1/models/laguna") == server.ok("/slots/v1.5/models")["data"][0]
        assert server.ok("/slots/v1.5/v1/models/%C3%A9%20x")["id"] == "é x"
        assert server.ok("/slots/v1.5/v1/chat/completions", {"messages": HELLO})["choices"]
        assert server.ok("/slots/v1.5/slots/1?action=erase", {})["id_slot"] == 1
        for path in ("/", "/health", "/v1/models", "/slots/v1.5health", "/slots/v1.50/health"):
            status, reply = server.request(path)
            assert (status, "/slots/v1.5/v1/chat/completions" in reply["error"]["message"]) == (404, True)

        moved = keyless.send("/slots/v1.5").getresponse()
        assert (moved.status, moved.headers["Location"]) == (302, "/slots/v1.5/")
        assert b'src="app.js"' in keyless.send("/slots/v1.5/").getresponse().read()
        assert keyless.send("/slots/v1.5/app.js").getresponse().status == 200
