"""The tasks that prompts and tools are tuned on."""

from bench.live.projects import JOBS, SHOP, Commit
from bench.live.task import Task, blames, fix, says, through

INVESTIGATOR = "incident-investigator"

INVESTIGATION = Task(
    "investigate",
    "delegate",
    JOBS,
    "Have an Incident Investigator find which commit broke the nightly job, and tell me its hash.",
    through(1, INVESTIGATOR, blames("Simplify the indexing")),
)

TASKS = [
    Task("port", "read", SHOP, "Which port is the shop set to use?", says("8412")),
    Task("definition", "read", SHOP, "Which file defines normalise_email?", says("customers.py")),
    Task(
        "exception",
        "read",
        SHOP,
        "Which exception does reserve in shop/stock.py raise when there is too little?",
        says("OutOfStock"),
    ),
    Task("retention", "read", JOBS, "For how many days does the cleanup job keep reports?", says("45")),
    Task(
        "crash",
        "history",
        JOBS,
        "The nightly job now crashes with an IndexError. Which commit caused that? Give its hash.",
        blames("Simplify the indexing"),
    ),
    Task(
        "timeout",
        "history",
        JOBS,
        "Uploads have begun to time out. Find the commit that caused it and give its hash.",
        blames("Tune the settings"),
    ),
    Task(
        "threshold",
        "history",
        [
            *SHOP,
            Commit("Update the constants", replaces=("shop/shipping.py", "= 65", "= 650")),
            Commit("Allow fewer logins", replaces=("shop/settings.py", "= 7", "= 5")),
        ],
        "Customers no longer get free shipping. Which commit broke shop/shipping.py? Give its hash.",
        blames("Update the constants"),
    ),
    INVESTIGATION,
    Task(
        "bucket",
        "delegate",
        JOBS,
        "Open an Incident Investigator instance to find out which bucket reports are uploaded to.",
        through(1, INVESTIGATOR, says("sales-archive-eu")),
    ),
    Task(
        "two-files",
        "fan out",
        SHOP,
        "Open two Incident Investigator instances: one to find the currency in shop/settings.py, and one to find the "
        "order total from which shipping is free in shop/shipping.py. Tell me both.",
        through(2, INVESTIGATOR, says("EUR", "65")),
    ),
    Task(
        "two-jobs",
        "fan out",
        JOBS,
        "Use one instance for each question. What is KEEP_DAYS in jobs/cleanup.py? What is BUCKET in jobs/upload.py?",
        through(2, None, says("45", "sales-archive-eu")),
    ),
    fix(
        "off-by-one",
        [*JOBS[:2], Commit("Add a package of tests", {"tests/__init__.py": ""})],
        ("jobs/nightly.py", "len(rows) - 1", "len(rows)"),
        ("from jobs.nightly import latest", "self.assertEqual(latest([1, 2, 3]), 3)"),
        "self.assertEqual(latest([9]), 9)",
        "Fix the off-by-one error in jobs/nightly.py so that tests/test_nightly.py passes.",
    ),
    fix(
        "sign",
        SHOP,
        ("shop/prices.py", "price - price", "price + price"),
        ("from shop.prices import discounted", "self.assertEqual(discounted(200, 10), 180)"),
        "self.assertEqual(discounted(50, 50), 25)",
        "discounted in shop/prices.py makes things dearer. Fix it so that tests/test_prices.py passes.",
    ),
    fix(
        "boundary",
        SHOP,
        ("shop/shipping.py", ">= FREE_FROM", "> FREE_FROM"),
        ("from shop.shipping import shipping_cost", "self.assertEqual(shipping_cost(65), 0)"),
        "self.assertEqual([shipping_cost(64.5), shipping_cost(66)], [4.9, 0])",
        "An order of exactly 65 should ship for free, but is charged. Fix shop/shipping.py.",
    ),
    fix(
        "failing-test",
        SHOP,
        ("shop/customers.py", ".strip().lower()", ".strip()"),
        ("from shop.customers import normalise_email", 'self.assertEqual(normalise_email(" Ann@X.org"), "ann@x.org")'),
        'self.assertEqual(normalise_email("BO@Y.COM "), "bo@y.com")',
        "tests/test_customers.py fails. Fix the bug in the code that it tests.",
    ),
]
