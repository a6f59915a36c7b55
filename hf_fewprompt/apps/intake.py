"""Takes requests in: it reads each body, refuses what is past a limit, and counts what is not yet answered."""

import asyncio
import io
import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.types import Receive

from ..inference.classifier import Cancelled
from ..inference.protocol import Request
from ..model.errors import FewPromptError, first_line, listed
from ..model.images import MAX_PIXELS, open_picture
from .batching import Batcher

MAX_ROWS, MAX_QUEUE = 1000, 512
MAX_BYTES, MAX_BYTES_WITH_PHOTOS = 2_000_000, 20_000_000
LARGEST_BODIES_QUEUED = 10  # The queue's bodies take at most the memory of this many of the largest.
MAX_EXPLAINED_ROWS, MAX_EXPLAINED_CHARACTERS = 16, 2000
UPLOAD_SECONDS = 60
SMALL_BODY_BYTES = 16_000  # Reading a larger one, or any photo, would keep other requests waiting.
RETRY = {"retry-after": "1"}


@dataclass(frozen=True)
class RequestLimits:
    """Of one request's rows and bytes, and of the requests that are accepted and not yet answered."""

    max_rows: int
    max_bytes: int
    max_queue: int

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not isinstance(value, int) or value < 1:
                raise FewPromptError(f"{name} must be a whole number above 0, not {value!r}.")


class Intake:
    """Its counts are changed only on the event loop."""

    def __init__(self, batcher: Batcher, limits: RequestLimits) -> None:
        self.batcher, self.limits = batcher, limits
        self.requests, self.bytes, self.is_closing = 0, 0, False

    def drain(self) -> None:
        """Refuses new requests, and returns when the accepted ones are answered. Ctrl-C drops them."""
        self.is_closing = True
        try:
            while self.requests:
                time.sleep(0.02)
        finally:
            self.batcher.drop_all()

    def check_open(self) -> None:
        if self.is_closing:
            raise _closing()

    async def answer(self, http: HttpRequest, whole_rows: bool) -> list[object]:
        body = bytearray()
        self.requests += 1  # Before the check, so that `drain` cannot miss a request that passes it.
        try:
            self.check_open()
            if self.requests > self.limits.max_queue:
                raise _busy(f"{self.limits.max_queue:,} requests")
            if http.scope["query_string"]:
                raise FewPromptError(f"Give {listed(http.query_params)} in the body's parameters, not in the URL.")
            await self._upload(http, body)
            if len(body) > SMALL_BODY_BYTES or "image" in self.batcher.classifier.spec.roles:
                request = await asyncio.to_thread(self._read, body, whole_rows)
            else:
                request = self._read(body, whole_rows)
            return await self._while_wanted(request, http.receive)
        finally:
            self.requests, self.bytes = self.requests - 1, self.bytes - len(body)

    async def _upload(self, http: HttpRequest, body: bytearray) -> None:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in http.stream():
                    if self.bytes + len(chunk) > (most := LARGEST_BODIES_QUEUED * self.limits.max_bytes):
                        raise _busy(f"{most:,} bytes")
                    body += chunk
                    self.bytes += len(chunk)
        except TimeoutError as error:
            late = f"The request's body did not arrive within {UPLOAD_SECONDS} seconds."
            raise HTTPException(408, late, {"connection": "close"}) from error

    def _read(self, body: bytearray, whole_rows: bool) -> Request:
        try:
            parsed = json.loads(body, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise FewPromptError(f"The body cannot be read as JSON: {first_line(error)}.") from error
        inputs = parsed.get("inputs") if isinstance(parsed, dict) else None
        _limit(len(inputs) if isinstance(inputs, list) else 1, self.limits.max_rows, "A request has", "rows")
        request = Request.read(parsed, self.batcher.classifier, whole_rows)
        texts, seconds, photos = request.rows
        pixels = 0
        for photo in (photo for photo in photos or () if isinstance(photo, bytes)):
            _limit(pixels := pixels + _pixels(photo), MAX_PIXELS, "A request's photos together have", "pixels")
        if request.explain:
            _limit(len(texts), MAX_EXPLAINED_ROWS, "A request for reasons has", "rows")
            longest = max((len(str(text)) for text in (*texts, *(seconds or ()))), default=0)
            _limit(longest, MAX_EXPLAINED_CHARACTERS, "A text to explain has", "characters")
        return request

    async def _while_wanted(self, request: Request, receive: Receive) -> list[object]:
        """If the client leaves, its rows leave the queue."""
        answers: asyncio.Future[Any] = asyncio.wrap_future(self.batcher.submit(request))
        leaving: asyncio.Future[Any] = asyncio.create_task(_departure(receive))
        try:
            await asyncio.wait([answers, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not answers.done():
                raise ClientDisconnect
            return answers.result()
        except Cancelled as error:
            raise _closing() from error
        finally:
            answers.cancel()
            leaving.cancel()


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _closing() -> HTTPException:
    return HTTPException(503, "The server is shutting down.", RETRY | {"connection": "close"})


def _busy(limit: str) -> HTTPException:
    return HTTPException(429, f"The queue is at its limit of {limit}; try again shortly.", RETRY)


def _limit(count: int, most: int, subject: str, unit: str) -> None:
    if count > most:
        raise HTTPException(413, f"{subject} at most {most:,} {unit}.")


def _pixels(photo: bytes) -> int:
    """From the file's header, since a few kilobytes can decode to gigabytes."""
    try:
        with open_picture(io.BytesIO(photo)) as picture:
            return picture.width * picture.height
    except Image.DecompressionBombError:
        return MAX_PIXELS + 1
    except Exception:  # It is no photo, as its row's warning will say.
        return 0


def _without_repeats(pairs: Sequence[tuple[str, object]]) -> dict[str, object]:
    """`json` would keep the last in silence."""
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{listed([name])} is given twice")
    return fields
