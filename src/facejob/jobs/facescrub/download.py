"""Fetch photos concurrently, keeping only bytes that have the listed SHA-256."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from facejob.jobs.common.contract import replacing
from facejob.jobs.facescrub.lists import Row
from facejob.jobs.facescrub.skipped import DEAD_LINK, HASH_MISMATCH, Skip

MAX_BYTES = 50 * 2**20
PER_SITE = 4
RETRY_PAUSE = 0.5
PASSING_STATUSES = {429, 500, 502, 503, 504}


class _Refused(Exception):
    """The link gives no photo."""


class _Busy(_Refused):
    """It may give one in a moment."""


def photo_path(folder: Path, sha256: str) -> Path:
    return folder / f"{sha256}.jpg"


def download(rows: Sequence[Row], folder: Path, *, connections: int, timeout: float) -> dict[Row, Skip]:
    """Save each photo under its hash, and say why the rest failed.

    A photo is renamed into place once it is checked, so whatever a stopped run leaves can be used.
    """
    return asyncio.run(_download(rows, folder, connections, timeout))


async def _download(rows: Sequence[Row], folder: Path, connections: int, timeout: float) -> dict[Row, Skip]:
    # Look-ups of dead domains hang in these threads, and must not use up the live ones' time.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4 * connections))
    slots = asyncio.Semaphore(connections)
    sites: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(PER_SITE))
    failures: dict[Row, Skip] = {}
    done = 0

    async def fetch(client: httpx.AsyncClient, row: Row) -> None:
        nonlocal done
        try:
            async with sites[httpx.URL(row.url).host], slots:
                photo = await _get_with_one_retry(client, row.url, timeout)
        except TimeoutError:
            failures[row] = Skip(row.where, DEAD_LINK, f"not finished after {timeout:g} s")
        except Exception as error:  # Odd URLs and redirects raise more kinds than httpx's own.
            failures[row] = Skip(row.where, DEAD_LINK, str(error) or type(error).__name__)
        else:
            if hashlib.sha256(photo).hexdigest() == row.sha256:
                with replacing(photo_path(folder, row.sha256)) as partial:
                    partial.write_bytes(photo)
            else:
                failures[row] = Skip(row.where, HASH_MISMATCH, "the URL now serves another file")
        done += 1
        if done % 200 == 0 or done == len(rows):
            print(f"Tried {done} of {len(rows)} links; {len(failures)} failed.", flush=True)

    async with httpx.AsyncClient(
        headers={"User-Agent": "facejob"},
        follow_redirects=True,
        max_redirects=10,
        timeout=None,  # httpx's limits are per read, which a trickling server never reaches.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=connections),
    ) as client:
        await asyncio.gather(*(fetch(client, row) for row in rows))
    return failures


async def _get_with_one_retry(client: httpx.AsyncClient, url: str, timeout: float) -> bytes:
    try:
        return await _get(client, url, timeout)
    except (httpx.ReadError, httpx.RemoteProtocolError, _Busy):
        await asyncio.sleep(RETRY_PAUSE)
        return await _get(client, url, timeout)


async def _get(client: httpx.AsyncClient, url: str, timeout: float) -> bytes:
    async with asyncio.timeout(timeout), client.stream("GET", url) as response:
        if not response.is_success:
            raise (_Busy if response.status_code in PASSING_STATUSES else _Refused)(f"HTTP {response.status_code}")
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_BYTES:
                raise _Refused(f"larger than {MAX_BYTES // 2**20} MiB")
        return bytes(body)
