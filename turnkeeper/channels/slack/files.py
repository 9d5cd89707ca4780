"""Downloads the files that people attach."""

from dataclasses import dataclass, field

import aiohttp
from yarl import URL

from turnkeeper.channels.protocol import Media, Refused, Uncertain
from turnkeeper.channels.slack.api import Json, rate_limited, unanswered
from turnkeeper.core.errors import TooLarge

_FILE_HOST = URL("https://files.slack.com")
_MAX_REDIRECTS = 3


class Files:
    def __init__(self, session: aiohttp.ClientSession, base_url: str, token: str) -> None:
        self._session = session
        self._trusted = {_origin(_FILE_HOST), _origin(URL(base_url))}
        self._headers = {"Authorization": f"Bearer {token}"}

    def media(self, file: Json) -> Media:
        name = file.get("name") or file.get("title") or "file"
        url = file.get("url_private_download") or file.get("url_private") or ""
        plays = (file.get("mimetype") or "").startswith(("audio/", "video/"))
        if plays or file.get("is_external") or not self._is_slacks(url):
            return Media(name)
        return Media(name, _Fetch(self, url, file.get("size") or 0))

    async def download(self, url: str, size: int, limit: int) -> bytes:
        if size > limit:
            raise _too_large(limit)
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                async with self._session.get(
                    url, headers=self._headers, allow_redirects=False
                ) as response:
                    if not 300 <= response.status < 400:
                        return await _read(response, size, limit)
                    url = str(response.url.join(URL(response.headers.get("Location", ""))))
                if not self._is_slacks(url):
                    break
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise unanswered("a download", error) from None
        raise _withheld()

    def _is_slacks(self, url: str) -> bool:
        """Whether the URL is Slack's own. A download sends the bot's token, so no other will do."""
        try:
            return _origin(URL(url)) in self._trusted and "@" not in URL(url).raw_authority
        except ValueError:
            return False


@dataclass(frozen=True)
class _Fetch:
    """Not a closure, so that two deliveries of one message compare equal."""

    files: Files = field(compare=False)
    url: str
    size: int

    async def __call__(self, limit: int) -> bytes:
        return await self.files.download(self.url, self.size, limit)


async def _read(response: aiohttp.ClientResponse, size: int, limit: int) -> bytes:
    if response.status == 429:
        raise rate_limited("downloads", response.headers)
    if response.status >= 500:
        raise Uncertain(f"Slack failed at a download: HTTP {response.status}.")
    if response.status in (404, 410):
        raise Refused("The file is no longer in Slack.")
    if response.status != 200:
        raise _withheld()
    data = bytearray()
    while len(data) <= limit and (chunk := await response.content.read(limit + 1 - len(data))):
        data += chunk
    # A token that may not read files gets the login page, with status 200.
    if response.content_type == "text/html" and len(data) != size:
        raise _withheld()
    if len(data) > limit:
        raise _too_large(limit)
    return bytes(data)


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The file is over the limit of {limit:,} bytes.")


def _withheld() -> Refused:
    return Refused("Slack withheld the file. Check that the app has the scope files:read.")
