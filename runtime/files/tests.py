"""Which files are tests, going by their paths."""

import re

_TEST = (
    r"(^|/)(tests?|__tests__|__snapshots__|specs?|testing|testdata|e2e)/"
    r"|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py|[^/]*[._-](test|spec)s?\.\w+|[^/]*[a-z]Tests?\.\w+)$"
)


def is_test(path: str) -> bool:
    return bool(re.search(_TEST, path))
