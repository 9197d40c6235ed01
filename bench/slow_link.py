"""python -m bench.slow_link PORT UPSTREAM_PORT: 50 ms for a round trip, and 20 MB/s for each connection."""

import asyncio
import sys
import time
from contextlib import suppress

ONE_WAY_SECONDS, BYTES_PER_SECOND = 0.025, 20e6


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(8)

    async def deliver() -> None:
        while (item := await in_flight.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
            await writer.drain()

    delivering, sent_at = asyncio.create_task(deliver()), 0.0
    with suppress(OSError):
        while data := await reader.read(2**18):
            sent_at = max(sent_at, time.monotonic()) + len(data) / BYTES_PER_SECOND
            await in_flight.put((sent_at + ONE_WAY_SECONDS, data))
        await in_flight.put((0, b""))
        await delivering
    writer.close()


async def main(port: int, upstream: int) -> None:
    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", upstream, limit=2**18)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    await (await asyncio.start_server(join, "127.0.0.1", port, limit=2**18, backlog=512)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
