"""Small repositories with a past. Each is a list of commits, and the first adds whole files."""

from textwrap import dedent

from attrs import field, frozen

from tests.support.repository import commit, git


@frozen
class Commit:
    message: str
    adds: dict[str, str] = field(factory=dict)
    replaces: tuple[str, str, str] | None = None
    """A path, its old text and its new text."""


def build(folder, commits):
    """Each commit's id, by its message."""
    folder.mkdir(parents=True)
    git(folder, "init", "-q")
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.com")
    git(folder, "config", "commit.gpgsign", "false")
    ids = {}
    for one in commits:
        files = {path: dedent(text).lstrip("\n") for path, text in one.adds.items()}
        if one.replaces:
            path, old, new = one.replaces
            text = (folder / path).read_text()
            assert text.count(old) == 1, f"{one.message}: {old}"
            files[path] = text.replace(old, new)
        ids[one.message] = commit(folder, files, one.message)
    return ids


JOBS = [
    Commit(
        "Start the jobs",
        {
            ".gitignore": "__pycache__/\n",
            "README.md": "# Jobs\n\nScheduled jobs of the sales team.\n",
            "jobs/__init__.py": "",
            "jobs/nightly.py": '''
                """The nightly sales report."""


                def latest(rows):
                    return rows[len(rows) - 1]


                def report(rows):
                    return f"{len(rows)} sales, the latest for {latest(rows)['amount']}"
                ''',
            "jobs/upload.py": '''
                """Sends finished reports to the archive."""

                BUCKET = "sales-archive-eu"
                TIMEOUT_SECONDS = 120


                def upload(client, name, data):
                    client.put(BUCKET, name, data, timeout=TIMEOUT_SECONDS)
                ''',
        },
    ),
    Commit(
        "Add the cleanup job",
        {
            "jobs/cleanup.py": '''
                """Removes old reports."""

                KEEP_DAYS = 45


                def expired(reports):
                    return [report for report in reports if report["age"] > KEEP_DAYS]
                '''
        },
    ),
    Commit("Tune the settings", replaces=("jobs/upload.py", "= 120", "= 2")),
    Commit("Simplify the indexing", replaces=("jobs/nightly.py", "len(rows) - 1", "len(rows)")),
    Commit("Describe the schedule", replaces=("README.md", "team.\n", "team. They start at 02:30.\n")),
    Commit("Reword a docstring", replaces=("jobs/cleanup.py", "Removes old", "Deletes old")),
]

SHOP = [
    Commit(
        "Start the shop",
        {
            ".gitignore": "__pycache__/\n",
            "README.md": "# Shop\n\nPrices and orders. Run the tests with `python3 -m unittest`.\n",
            "shop/__init__.py": "",
            "tests/__init__.py": "",
            "shop/settings.py": """
                CURRENCY = "EUR"
                PORT = 8412
                MAX_LOGIN_ATTEMPTS = 7
                """,
            "shop/prices.py": """
                def discounted(price, percent):
                    return price - price * percent / 100


                def total(items):
                    result = 0
                    for item in items:
                        result += item["price"] * item["quantity"]
                    return result
                """,
            "shop/shipping.py": """
                FREE_FROM = 65


                def shipping_cost(order_total):
                    if order_total >= FREE_FROM:
                        return 0
                    return 4.9
                """,
            "shop/stock.py": """
                class OutOfStock(Exception):
                    pass


                def reserve(stock, name, wanted):
                    if stock[name] < wanted:
                        raise OutOfStock(name)
                    stock[name] -= wanted
                """,
            "shop/customers.py": """
                def normalise_email(address):
                    return address.strip().lower()
                """,
        },
    ),
    Commit("Add the licence", {"LICENSE": "Apache License 2.0\n"}),
]
