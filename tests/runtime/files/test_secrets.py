from pathlib import PurePath

import pytest

from ivralo.runtime.environment import confined_environment
from ivralo.runtime.files.secrets import has_secret_name
from ivralo.runtime.redaction import redact, redact_arguments

SECRET_NAMES = [
    "terraform.tfstate",
    "prod.tfvars.json",
    "client_secret_1.apps.googleusercontent.com.json",
    "secrets.prod.yaml",
    "prod.secrets.json",
    "app-secrets.yml",
    "credentials.csv",
    "service-account-key.json",
    "shop-firebase-adminsdk-a1.json",
    "token.json",
    "kubeconfig",
    "AuthKey_A1.p8",
    "server.key",
    ".netrc",
    ".env.local",
    "prod.env",
    ".vault-token",
    "secrets/db_password",
    ".git/config",
    ".docker/config.json",
    "me_accessKeys.csv",
    "credentials.tfrc.json",
    ".pgpass",
]
ORDINARY_NAMES = [
    "secrets.py",
    "credentials.go",
    "secret_store.ts",
    "client_secret.rs",
    "docs/secrets.md",
    "tokens.json",
    "token.py",
    "tokenizer.json",
    "keys.c",
    "secretary.json",
    ".env.example",
    "secrets.example.yaml",
    "id_rsa.pub",
    "environment.yml",
    "main.tf",
    "secrets/__init__.py",
    "vite.env.ts",
    "config.json",
    "password.html",
]
COPIES = ["{}", "{}.backup", "{}.BAK", "{}~", "{}.1700000000.backup", "{}-2026-01-02", "{}.old.gz", "{} copy", "#{}#"]


@pytest.mark.parametrize("copy", [*COPIES, ".{}.swp"])
def test_a_copy_is_as_secret_as_its_original(copy):
    def secret(name):
        return has_secret_name((path := PurePath("/work", name)).with_name(copy.format(path.name)))

    assert [name for name in SECRET_NAMES if not secret(name)] == []
    assert [name for name in ORDINARY_NAMES if secret(name)] == []


def test_a_copy_may_be_marked_before_its_extension():
    assert all(has_secret_name(PurePath(name)) for name in ("token (1).json", "token copy 2.json", "auth.old.json"))


HOLDING = [
    "jdbc:postgresql://db/app?user=app&password=hunter2",
    "Server=db;Uid=me;Pwd=two hunter2;",
    "host=db password = 'a hunter2'",
    "AccountName=a;AccountKey=hunter2==",
    '{"client_secret": "a hunter2"}',
    "-Xmx1g -Djavax.net.ssl.trustStorePassword=hunter2",
    "--verbose --api-key hunter2",
    "https://blob.test/a?sv=1&sig=hunter2",
    "redis://:hunter2@cache",
    "https://hunter2@git.test/a",
    "postgres://me:" + "hunter2/" * 300 + "@db",
    "me:hunter2@tcp(db:3306)/app",
    "Authorization: Basic hunter2",
    "ghp_hunter2" + "a" * 30,
]


@pytest.mark.parametrize("text", HOLDING, ids=lambda text: text[:30])
def test_a_secret_in_a_value_reaches_neither_a_sandbox_nor_the_process_list(monkeypatch, text):
    monkeypatch.setenv("SETTING", text)
    assert "hunter2" not in confined_environment().get("SETTING", "")
    assert "hunter2" not in " ".join(redact_arguments(["serve", text]))


@pytest.mark.parametrize(
    ("value", "stays"),
    [("me:Summer", False), ("q8Zr4TmW0bXk7Lc2Vn5H", False), ("https://m.test", True), ("db:5432", True), ("1", True)],
)
def test_a_variable_that_is_named_after_a_host_loses_only_a_login(monkeypatch, value, stays):
    monkeypatch.setenv("BUNDLE_GEMS__EXAMPLE__COM", value)
    assert ("BUNDLE_GEMS__EXAMPLE__COM" in confined_environment()) == stays


@pytest.mark.parametrize(
    "text",
    [
        "/opt/keycloak/bin:/srv/auth:/home/me/token:./bin:/usr/bin",
        "/opt/key:node_modules/.bin:/usr/bin",
        "-Xmx1g -Djavax.net.ssl.keyStore=/etc/store",
        "http://localhost:4873/@scope/name",
        "postgres://db/app?sslmode=require",
        "--passes=3 --author=me",
    ],
)
def test_ordinary_values_stay(monkeypatch, text):
    monkeypatch.setenv("SETTING", text)
    assert confined_environment()["SETTING"] == text and redact_arguments([text]) == [text]


@pytest.mark.parametrize(
    "arguments, shown",
    [
        (["mysql", "-phunter2", "shop"], "mysql -p*** shop"),
        (["redis-cli", "-p", "6379", "-a", "hunter2"], "redis-cli -p 6379 -a ***"),
        (["curl", "-u", "me:hunter2", "--pass", "a b"], "curl -u *** --pass ***"),
        (["serve", "--db-password=a b", "-p", "80"], "serve --db-password=*** -p 80"),
    ],
)
def test_an_option_s_value_is_masked_whole(arguments, shown):
    assert " ".join(redact_arguments(arguments)) == shown


def test_a_known_secret_is_masked_even_in_part():
    assert redact("bad: a1b2c3d4e5… and 4711", ["a1b2c3d4e5f6g7", "4711"]) == "bad: ***… and ***"
