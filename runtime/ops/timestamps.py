"""Times in log lines, and times that a model asks for. One without a zone is local."""

import re
from datetime import date, datetime, time, timedelta

from ivralo.runtime.errors import Problem

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_MONTH = "|".join(_MONTHS)
_STAMP = re.compile(
    rf"""(?P<iso>\d{{4}}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|\ ?UTC|\ ?[+-]\d\d:?\d\d\b)?)
      | (?P<web>\d\d/({_MONTH})/\d{{4}}:\d\d:\d\d:\d\d\ [+-]\d{{4}})
      | (?P<month>{_MONTH})\ +(?P<day>\d\d?)\ (?P<clock>\d\d:\d\d:\d\d)(\.\d+)?(\ (?P<year>20\d\d)\b)?
      | ^(?P<date>\d{{4}}-\d\d-\d\d)\b""",
    re.VERBOSE,
)
_AGO = re.compile(r"-?(\d{1,6}) ?(s|m|h|d|w|secs?|seconds?|mins?|minutes?|hours?|days?|weeks?)( ago)?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def time_of(line: str, written: datetime) -> float | None:
    """`written` is when the log last changed. It supplies the year that syslog leaves out."""
    if not (found := _STAMP.search(line, 0, 200)):
        return None
    try:
        if iso := found["iso"] or found["date"]:
            return datetime.fromisoformat(iso[:10].replace("/", "-") + iso[10:11] + _compact(iso[11:])).timestamp()
        if web := found["web"]:
            return datetime.fromisoformat(
                f"{web[7:11]}-{_month(web[3:6]):02}-{web[:2]}T{_compact(web[12:])}"
            ).timestamp()
        month = _month(found["month"])
        year = int(found["year"] or written.year - (month > written.month + 1))
        return datetime.combine(date(year, month, int(found["day"])), time.fromisoformat(found["clock"])).timestamp()
    except (ValueError, OverflowError):
        return None


def _month(name: str) -> int:
    return _MONTHS.index(name) + 1


def _compact(clock: str) -> str:
    return clock.replace(" ", "").replace("UTC", "Z")


def parse_time(text: str, end: bool = False) -> float:
    """A day alone means its start, or with `end` its last moment."""
    words, now = text.strip().lower(), datetime.now()
    if words == "now":
        return now.timestamp()
    if ago := _AGO.fullmatch(words):
        return now.timestamp() - int(ago[1]) * _SECONDS[ago[2][0]]
    words = words.replace("today", str(now.date())).replace("yesterday", str(now.date() - timedelta(days=1)))
    if re.fullmatch(r"\d\d:\d\d(:\d\d)?", words):
        words = f"{now.date()} {words}"
    try:
        moment = datetime.fromisoformat(words.upper().replace(" UTC", "Z"))
        return (datetime.combine(moment, time.max) if end and len(words) <= 10 else moment).timestamp()
    except (ValueError, OverflowError):
        raise Problem(f"{text[:60]!r} is not a time. Write it like 2025-03-01 14:00, yesterday, 30m or 2h") from None
