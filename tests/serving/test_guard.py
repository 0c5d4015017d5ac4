"""Who may call. A served policy and an `ExternalEnv` stand behind the same guard."""

import pytest
from gymnasium import spaces

from rondo import ConfigError, ExternalEnv, PPOConfig
from rondo.web.guard import MOST_BYTES
from tests.serving.conftest import BOX
from tests.web import JSON, send


@pytest.fixture(params=["policy", "trainer"])
def listen(request, saved, serve, monkeypatch):
    """`listen(**options)` gives a function from headers to a good request's status and error."""
    monkeypatch.delenv("RONDO_TOKEN", raising=False)

    def listen(**options):
        if request.param == "policy":
            url, path, good = serve(saved("plain"), **options), "/act", {"obs": [0, 0, 0]}
        else:
            algo = (
                PPOConfig().environment(ExternalEnv(BOX, spaces.Discrete(2), 0, **options)).build()
            )
            request.addfinalizer(algo.stop)
            url, path, good = algo.foreach_env(lambda env: env.url)[0], "/start_episode", {}

        def call(body=good, **headers):
            named = {key.replace("_", "-"): value.format(url=url) for key, value in headers.items()}
            status, answer = send(url, path, body, JSON | named)
            return status, answer.get("error")

        return call

    return listen


def test_a_web_page_cannot_call_and_a_body_has_a_limit(listen):
    call = listen()
    assert call()[0] == call(Origin="{url}")[0] == call(Host="localhost:1")[0] == 200
    assert call(Origin="https://example.invalid")[0] == call(Origin="null")[0] == 403
    assert call(Host="example.invalid", Origin="http://example.invalid")[0] == 403
    assert call(Host="127.0.0.1.example.invalid")[0] == 403
    assert call(Content_Type="text/plain")[0] == call(Content_Encoding="gzip")[0] == 415
    assert call(b"", Content_Length=str(10**12)) == (413, call(b" " * (MOST_BYTES + 1))[1])
    assert call(iter([b" " * 2**20] * 17))[0] == 413


def test_another_address_needs_a_token_which_callers_must_then_send(listen, monkeypatch):
    with pytest.raises(ConfigError, match=r"Others can reach '0\.0\.0\.0'.*RONDO_TOKEN"):
        listen(host="0.0.0.0")
    monkeypatch.setenv("RONDO_TOKEN", "first")
    for call, token in (listen(), "first"), (listen(token="second"), "second"):
        assert call()[0] == call(Authorization=f"Bearer {token}x")[0] == 401
        assert call(Authorization=f"Bearer {token}", Host="trainer.invalid")[0] == 200
