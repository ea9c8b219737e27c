"""Names that are close to those of secrets files, on either side."""

from tests.support.calling import calls
from tests.support.repository import write_files
from tests.support.scripted import call

SECRET = ["secrets.sh", "env.production", "github_token", "openai_api_key", "secrets/prod/db_password", "kaggle.json"]
SECRET += [".Renviron", "secrets/staging/stripe", "refresh_token", "db_password.txt", "k8s/secret.yaml", "token.json"]
ORDINARY = ["res/layout/activity_reset_password.xml", "locales/en/forgot-password.json", "abi/Token.json"]
ORDINARY += [".github/workflows/secret-scan.yml", "src/.env.d.ts", "check-secrets.sh", "bin/rotate-secret", "env.py"]


async def test_only_secrets_files_are_refused(workspace):
    write_files(workspace, dict.fromkeys(names := SECRET + ORDINARY, "words"))
    ended = await calls(workspace, *(call("read_file", path=name) for name in names))
    assert [name for name, one in zip(names, ended, strict=True) if one.status != "ok"] == SECRET
