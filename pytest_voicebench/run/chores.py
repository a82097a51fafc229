"""Let work that nobody waits for give way to the conversations in flight."""

import asyncio

# A request or a handshake takes about this many rounds of the event loop to get out.
_ROUNDS = 4


class Chores:
    """Conversations tend to end together. Scoring them all at once would stall the others."""

    def __init__(self) -> None:
        self._line = asyncio.Lock()

    async def wait_for_turn(self) -> None:
        """Return to one caller at a time, with every ready socket served in between."""
        async with self._line:
            for _ in range(_ROUNDS):
                await asyncio.sleep(0)
