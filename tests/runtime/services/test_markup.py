from ivralo.runtime.services.markup import html_to_text
from tests.support.planted import plant_modules


async def test_the_converter_imports_nothing_from_the_workspace(workspace, monkeypatch):
    ran = plant_modules(workspace, monkeypatch)
    assert await html_to_text("<p>Hello</p>", "https://a.test/") == "Hello"
    assert not ran.exists()
