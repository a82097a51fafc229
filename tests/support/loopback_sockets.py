"""What the loopback server's WebSocket endpoints share."""

import json
from contextlib import suppress

from aiohttp import WSMsgType, web


class SocketCall:
    """One connection. A protocol adds ``greet()`` and ``receive(frame)``."""

    def __init__(self, server, request):
        self.server, self.request = server, request
        self.socket = web.WebSocketResponse(max_msg_size=2**24, compress=False, timeout=0.2)
        self.messages = []
        self.buffer = bytearray()

    async def run(self):
        received = self.server.note(self.request)
        await self.socket.prepare(self.request)
        with suppress(ConnectionError):
            await self.greet()
            async for message in self.socket:
                if message.type is WSMsgType.TEXT:
                    frame = json.loads(message.data)
                    if self.server.record:
                        received.frames.append(frame)
                    await self.receive(frame)
        return self.socket
