"""Where requests go, and with what key. Both come from the user, and neither has a default.

OPENAI_API_KEY is not read: it is one service's key, and the endpoint may be anyone's.
"""

import base64
import json
import os
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from fumehood import ConfigurationError, Supervisor

URL_VARIABLE = "FUMEHOOD_BASE_URL"
# This name marks the variable as a secret, so the supervisor redacts its value by default.
KEY_VARIABLE = "FUMEHOOD_API_KEY"


@dataclass(frozen=True)
class EndpointSettings:
    base_url: str
    model: str
    timeout: float
    key: str = field(repr=False)

    def hide_key(self, text: str) -> str:
        """Redacts the key. A very short key is left, because it would be found everywhere."""
        if len(self.key) < 8:
            return text
        spellings = {self.key, quote(self.key, safe=""), json.dumps(self.key)[1:-1]}
        spellings.add(base64.b64encode(self.key.encode()).decode().rstrip("="))
        for spelling in spellings:
            text = text.replace(spelling, "[REDACTED]")
        return text


def read_settings(base_url: str | None, model: str | None, timeout: float) -> EndpointSettings:
    url = (os.environ.get(URL_VARIABLE, "") if base_url is None else base_url).strip()
    if not url:
        raise ConfigurationError(f"name the endpoint with --base-url or {URL_VARIABLE}")
    _check_url(url)
    if not model:
        raise ConfigurationError("name the model with --model")
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigurationError(
            f"{KEY_VARIABLE} holds a character that no HTTP header can carry; copy the key again"
        )
    return EndpointSettings(url, model, timeout, key)


def refuse_passing_on(hood: Supervisor) -> None:
    for name in hood.policy.to_dict()["sandbox"]["env"]:
        if name.upper() in (URL_VARIABLE, KEY_VARIABLE):
            raise ConfigurationError(
                f"tools may not see {name}; remove it from --env or the policy"
            )


def _check_url(url: str) -> None:
    """No message repeats the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ConfigurationError("the endpoint must be a URL such as http://localhost:11434/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigurationError(
            f"the endpoint's URL may have no login, query or fragment; put a key in {KEY_VARIABLE}"
        )
