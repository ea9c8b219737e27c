import subprocess
import sys

import pytest

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models import providers
from ivralo.runtime.models.messages import Endpoint
from ivralo.runtime.models.providers import chat


@pytest.mark.parametrize(
    ("spec", "endpoint", "words"),
    [
        ("gpt-5", Endpoint(), "anthropic, chat, local, ollama, openai"),
        ("retry:m", Endpoint(), "unknown provider"),
        ("chat:", Endpoint(), "no name"),
        ("chat:m", Endpoint(), "base_url"),
        *(("chat:m", Endpoint(url), "not a web") for url in ("localhost:80", "http://", "http://a:x", "http://a b")),
        ("chat:m", Endpoint("http://me:secret@a.test"), "password"),
        ("chat:m", Endpoint("http://a.test", "secret\r\nX: y"), "line break"),
        ("chat:m", Endpoint("https://api.openai.com/v1"), "OPENAI_API_KEY"),
        ("openai:m", Endpoint(), "OPENAI_API_KEY"),
        ("anthropic:m", Endpoint(), "ANTHROPIC_API_KEY"),
    ],
)
def test_wrong_settings_are_named(spec, endpoint, words):
    with pytest.raises(UsageProblem, match=words) as caught:
        providers.check(spec, endpoint)
    assert "secret" not in str(caught.value)


def test_chat_at_openai_speaks_responses():
    model = chat.PROVIDER.model("m", Endpoint("https://api.openai.com/v1", "key"))
    assert (model.name, model.route) == ("chat:m", "/responses")


def test_the_openai_key_does_not_go_to_a_stranger(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key\n")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://paired.test/v1")
    keys = [
        chat.PROVIDER.model("m", Endpoint(url)).api_key for url in (None, "http://localhost:1", "https://other.test/v1")
    ]
    assert keys == ["key", "key", None]


def loaded_by(code):
    program = f"import sys; from ivralo.runtime.models import messages, providers; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_reading_every_descriptor_loads_no_client():
    loaded = loaded_by("providers.key_variables()")
    assert "ivralo.runtime.models.providers.anthropic" in loaded
    assert not loaded & {"httptools", "httpx2", "ivralo.runtime.models.protocols", "ivralo.runtime.models.local"}


def test_one_provider_loads_no_other_protocol():
    loaded = loaded_by("providers.check('chat:m', messages.Endpoint('http://127.0.0.1:1'))")
    assert {name.rpartition(".")[2] for name in loaded if ".protocols." in name} == {"chat"}
    assert not loaded & {"truststore", "httpx2"}
