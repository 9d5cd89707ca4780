"""Finds when a provider says to come back, in whichever place and form it says so."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from typing import Any

_FIELDS = (
    *("resets_at", "reset_at", "quotaResetTimeStamp", "resets_in_seconds", "reset_seconds"),
    *("retryDelay", "quotaResetDelay", "retry_after", "retry_after_seconds"),
)
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SECONDS |= {"秒": 1, "分": 60, "小时": 3600, "天": 86_400}
_AMOUNT = (
    r"(\d{1,12}(?:\.\d+)?) ?((?:ms|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|h(?:ou)?rs?|days?|weeks?"
    r"|[smhd])(?![a-z])|秒|分钟?|小时|天)"
)
_DURATION = rf"(?:{_AMOUNT}(?:,? (?:and )?)?){{1,5}}|\d{{1,3}}:\d\d:\d\d"
_DATE = (
    r"(\d{4}-\d\d-\d\d)(?:(?:t| at | )(\d\d:\d\d(?::\d\d)?)[.\d]*)?"
    r" ?(z\b|[+-]\d\d:?\d\d|(?:utc|gmt)(?![+-]))?"
)
_COME_BACK = r"(?:again|retry|reset|renew|refresh|replenish|regain|available|resume|until|wait)"
_IN_WORDS = (
    rf"{_COME_BACK}[^.\d]{{0,24}}(?P<when>{_DATE})",
    rf"{_COME_BACK}\w*:?(?: in| after| for)? (?:about |~)?(?P<when>{_DURATION})",
    rf"[在于] ?(?P<when>{_DATE}|{_DURATION}) ?后?(?:重置|恢复|重试|再试)",
    rf"(?P<when>{_DURATION})后(?:重置|恢复|重试|再试)",
)
# Zhipu gives Beijing time and names no zone. For a server that means UTC, this is only too early.
_UNNAMED_ZONE = timezone(timedelta(hours=8))


def stated_reset(
    parts: Sequence[Mapping[str, Any]], words: str, headers: Mapping[str, str], now: datetime
) -> datetime | None:
    """The time that the error itself gives. `parts` are the objects in its body."""
    moments = (_moment(value, now) for value in _statements(parts, words, headers))
    return next((moment for moment in moments if moment and moment >= now), None)


def window_reset(headers: Mapping[str, str], now: datetime) -> datetime | None:
    """When the last spent window opens. Every response lists its windows, spent or not."""
    moments = (
        _moment(value, now)
        for name, value in headers.items()
        if re.search("rate-?limit.*reset", name)
        and headers.get(name.replace("reset", "remaining"), "0") == "0"
        and not headers.get(name.replace("reset", "status"), "").startswith("allowed")
    )
    return max((moment for moment in moments if moment and moment >= now), default=None)


def _statements(
    parts: Sequence[Mapping[str, Any]], words: str, headers: Mapping[str, str]
) -> Iterator[object]:
    """The body first: a proxy may put a Retry-After of its own on its upstream's error."""
    yield from (part[name] for name in _FIELDS for part in parts if name in part)
    yield from (found["when"] for pattern in _IN_WORDS if (found := re.search(pattern, words)))
    if "retry-after-ms" in headers:
        yield headers["retry-after-ms"] + "ms"
    yield headers.get("retry-after")


def _moment(value: object, now: datetime) -> datetime | None:
    """A number of seconds, a Unix time, a duration such as 7h12m, or a date."""
    text = str(value).strip().lower()
    with suppress(ValueError, OverflowError, OSError):
        if re.fullmatch(r"\d+(\.\d+)?", text):
            if (number := float(text)) < 1e9:
                return now + timedelta(seconds=number)
            return datetime.fromtimestamp(number / 1000 if number > 1e12 else number, UTC)
        if re.fullmatch(_DURATION, text):
            return now + timedelta(seconds=_seconds(text))
        if date := re.fullmatch(_DATE, text):
            zone = re.sub("utc|gmt|z", "Z", date[3] or "")
            moment = datetime.fromisoformat(f"{date[1]}T{date[2] or '00:00'}{zone}")
        else:
            moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or _UNNAMED_ZONE).astimezone(UTC)
    return None


def _seconds(duration: str) -> float:
    if ":" in duration:
        hours, minutes, seconds = map(int, duration.split(":"))
        return hours * 3600 + minutes * 60 + seconds
    return sum(
        float(number) * next(size for name, size in _SECONDS.items() if unit.startswith(name))
        for number, unit in re.findall(_AMOUNT, duration)
    )
