"""What every scripted agent has, in whichever framework.

A script is a list of turns. A turn is a list of `(id, tool, args)`, or a function from the tool outputs so far to one.
The scripted model picks its turn by counting its own messages, so it carries on after a resume. Then it says "Done."
"""

from dataclasses import dataclass, field
from pathlib import Path

MAX_TURNS = 100


@dataclass
class Scripted:
    """`run` and `resume` give the final answer, or None if the run stopped for approval."""

    guard: object
    tools: list
    script: list
    retries: bool = False
    timeout: float | None = None
    checkpoint: Path | None = None
    seen: list = field(default_factory=list)
    offered: list = field(default_factory=list)

    def turn(self, number, seen):
        self.seen = seen
        turn = self.script[number] if number < len(self.script) else []
        return turn(seen) if callable(turn) else turn
