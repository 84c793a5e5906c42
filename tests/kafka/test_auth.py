import pytest

from stream_tsc.kafka.auth import build_sasl_config
from stream_tsc.kafka.protocols import ConnectorError, RetriableError
from tests.support.kafka.secured_broker import serve_token_endpoint
from tests.support.settings import (
    CLIENT_SECRET_ENVIRONMENT,
    OAUTH_CONFIG,
    SECRET,
    load_connection_settings,
)


def create_token_provider(url, directory):
    settings = load_connection_settings(
        directory, f'{OAUTH_CONFIG}oauth_token_url = "{url}"', CLIENT_SECRET_ENVIRONMENT
    )
    return build_sasl_config(settings).token_provider


def test_token_is_refreshed_and_reused_during_outage_until_expiry(tmp_path, monkeypatch):
    first, second = ((200, {"access_token": name, "expires_in": "100"}) for name in "ab")
    with serve_token_endpoint(first, second, (503, {})) as (url, requests):
        token_provider = create_token_provider(url, tmp_path)

        def get_token_at_time(now):
            monkeypatch.setattr("stream_tsc.kafka.auth.monotonic", lambda: now)
            return token_provider()

        assert [get_token_at_time(now) for now in (0, 70, 80, 170)] == ["a", "a", "b", "b"]
        assert len(requests) == 3
        with pytest.raises(RetriableError, match="HTTP 503"):
            get_token_at_time(181)


@pytest.mark.parametrize("status", [200, 302, 400])
def test_invalid_token_response_is_not_quoted_or_redirected(tmp_path, status):
    with serve_token_endpoint((status, {"error": SECRET})) as (url, requests):
        with pytest.raises(
            ConnectorError, match=f"HTTP {status}|no access_token"
        ) as exception_info:
            create_token_provider(url, tmp_path)()
        assert len(requests) == 1
    assert SECRET not in str(exception_info.value)
