#!/usr/bin/env python3
"""The front of a prefill and a decode server of vLLM, in pull mode or in push mode.

It has the prefill server compute each prompt, and then gives the request to the decoder, together
with where that prompt's KV cache is. It needs aiohttp, which vLLM installs.
"""

import argparse
import uuid
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp import web

_NOT_FOR_PREFILL = "max_completion_tokens", "min_tokens", "stream_options"


class Proxy:
    def __init__(self, prefill: str, decode: str) -> None:
        self.prefill, self.decode = prefill.rstrip("/"), decode.rstrip("/")

    async def open_session(self, _: web.Application) -> AsyncIterator[None]:
        unlimited = aiohttp.TCPConnector(limit=0)
        timeout = aiohttp.ClientTimeout(total=None, connect=10)
        async with aiohttp.ClientSession(connector=unlimited, timeout=timeout) as self.session:
            yield

    async def complete(self, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"the body is not JSON: {error}\n") from error
        if not isinstance(body, dict):
            raise web.HTTPBadRequest(text="the body is not a JSON object\n")
        # Push mode pairs the two servers' requests by these ids.
        name = uuid.uuid4().hex
        headers = {"X-Request-Id": name}
        if "Authorization" in request.headers:
            headers["Authorization"] = request.headers["Authorization"]

        first: dict[str, Any] = {key: body[key] for key in body if key not in _NOT_FOR_PREFILL}
        first |= {"max_tokens": 1, "n": 1, "stream": False}
        first["kv_transfer_params"] = {"do_remote_decode": True, "transfer_id": name}
        async with await self._post(self.prefill + request.path, first, headers) as answer:
            if not answer.ok:
                return await _relay(request, answer)
            cache = (await answer.json()).get("kv_transfer_params")

        body["kv_transfer_params"] = cache and cache | {"transfer_id": name}
        async with await self._post(self.decode + request.path, body, headers) as answer:
            return await _relay(request, answer)

    async def _post(self, url: str, body: Any, headers: dict[str, str]) -> aiohttp.ClientResponse:
        try:
            return await self.session.post(url, json=body, headers=headers)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise web.HTTPBadGateway(text=f"{url} does not answer: {error}\n") from error


async def _relay(request: web.Request, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    response = web.StreamResponse(status=answer.status)
    response.content_type = answer.content_type
    await response.prepare(request)
    async for chunk in answer.content.iter_any():
        await response.write(chunk)
    await response.write_eof()
    return response


async def _health(_: web.Request) -> web.Response:
    return web.Response()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefill", required=True, metavar="URL")
    parser.add_argument("--decode", required=True, metavar="URL")
    parser.add_argument("--host", default="127.0.0.1", help="where to listen (%(default)s)")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    urls = (url if "://" in url else f"http://{url}" for url in (options.prefill, options.decode))
    proxy = Proxy(*urls)
    application = web.Application(client_max_size=1 << 28)
    application.cleanup_ctx.append(proxy.open_session)
    application.router.add_get("/health", _health)
    for path in "/v1/completions", "/v1/chat/completions":
        application.router.add_post(path, proxy.complete)
    # A client that hangs up then aborts its request in the servers too.
    web.run_app(application, host=options.host, port=options.port, handler_cancellation=True)


if __name__ == "__main__":
    main()
