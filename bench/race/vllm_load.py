"""The load on a decode server: requests that stream tokens, and others that bring their caches."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import pairwise

import aiohttp

from work import CannotRun, Record

STREAMS = 8
IN_FLIGHT = 4  # a further request waits in the client, and that wait is not counted
QUIET_SHARE = 0.15  # of a turn: how long the streams run before the first request comes
_BODY = {"temperature": 0, "ignore_eos": True, "stream": True, "return_token_ids": True}


@dataclass
class Turn:
    """What the client saw. Times are in seconds."""

    seconds: float = 0
    first_tokens: dict[str, int] = field(default_factory=dict)  # by the requests' names
    first_token: list[float] = field(default_factory=list)
    between_tokens: list[float] = field(default_factory=list)
    between_tokens_quiet: list[float] = field(default_factory=list)


class Load:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self.session, self.url, self.turn = session, f"{url}/v1/completions", Turn()
        self.slots = asyncio.Semaphore(IN_FLIGHT)

    async def events(self, body: str, **headers: str) -> AsyncIterator[tuple[float, bytes]]:
        headers["Content-Type"] = "application/json"
        async with self.session.post(self.url, data=body, headers=headers) as answer:
            if not answer.ok:
                raise CannotRun(f"the decoder refused a request: {await answer.text()}")
            async for line in answer.content:
                if line.startswith(b'data: {"error"'):
                    raise CannotRun(f"a request failed: {line.decode()}")
                if line.startswith(b"data: {"):
                    yield time.perf_counter(), line.removeprefix(b"data: ")

    async def stream(self, number: int, times: list[float]) -> None:
        body = json.dumps(_BODY | {"prompt": [number] * 16, "max_tokens": 8000})
        async for now, _ in self.events(body):
            times.append(now)

    async def request(self, name: str, body: str) -> None:
        try:
            begin = time.perf_counter()
            (now, event), *_ = [e async for e in self.events(body, **{"X-Request-Id": name})]
            self.turn.first_token.append(now - begin)
            self.turn.first_tokens[name] = json.loads(event)["choices"][0]["token_ids"][0]
        finally:
            self.slots.release()

    async def release(self, bodies: dict[str, str], seconds: float, seed: int) -> None:
        """At random times, as independent users would. What is still waiting well after those
        seconds is left out, so a contender that cannot keep up gets a lighter load."""
        requests: list[asyncio.Task[None]] = []
        begin, dice = time.perf_counter(), random.Random(seed)
        times = sorted(begin + seconds * dice.random() for _ in bodies)
        for due, (name, body) in zip(times, bodies.items(), strict=True):
            await asyncio.sleep(due - time.perf_counter())
            await self.slots.acquire()
            if requests and time.perf_counter() > begin + 1.25 * seconds:
                break
            requests.append(asyncio.create_task(self.request(name, body)))
        await asyncio.gather(*requests, asyncio.sleep(begin + seconds - time.perf_counter()))

    async def run(self, requests: dict[str, Record], seconds: float, seed: int) -> Turn:
        bodies = {n: json.dumps(_BODY | {"max_tokens": 1} | body) for n, body in requests.items()}
        times: list[list[float]] = [[] for _ in range(STREAMS)]
        streams = [asyncio.create_task(self.stream(*each)) for each in enumerate(times)]
        try:
            while min(map(len, times)) < 4 and not any(stream.done() for stream in streams):
                await asyncio.sleep(0.01)
            quiet = time.perf_counter()
            await asyncio.sleep(QUIET_SHARE * seconds)
            busy = time.perf_counter()
            await self.release(bodies, seconds, seed)
            self.turn.seconds = time.perf_counter() - busy
            for stream in streams:
                if stream.done():
                    raise CannotRun(f"a stream ended before its turn did: {stream.exception()!r}")
        finally:
            for stream in streams:
                stream.cancel()
        for earlier, later in (gap for each in times for gap in pairwise(each)):
            if later > busy:
                self.turn.between_tokens.append(later - earlier)
            elif earlier > quiet:
                self.turn.between_tokens_quiet.append(later - earlier)
        return self.turn


def run_turn(url: str, requests: dict[str, Record], seconds: float, seed: int) -> Turn:
    """Sends those bodies, by their names, over so many seconds. The seed chooses when."""

    async def run() -> Turn:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=120)) as session:
            return await Load(session, url).run(requests, seconds, seed)

    try:
        return asyncio.run(run())
    except (aiohttp.ClientError, asyncio.TimeoutError) as error:
        raise CannotRun(f"the decoder does not answer: {error!r}") from error
