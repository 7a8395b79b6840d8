"""What a bad link does to each request."""

import random
import threading
from collections import Counter

SEED = 13
FAULTS = ["lost request", "late request", "very late request", "lost answer", "late answer", "doubled"]


class Faults:
    """A fault is drawn from the seed, a write's name and its try, so the order of requests does not matter."""

    def __init__(self):
        self.tries, self.injected, self.lock = Counter(), Counter(), threading.Lock()

    def draw(self, name):
        """Gives the fault, if any, and a number from 0 to 1 for how long a delay is."""
        with self.lock:
            self.tries[name] += 1
            chance = random.Random(f"{SEED} {name} {self.tries[name]}")
            fault = chance.choice(FAULTS) if chance.random() < 0.5 else None
            self.injected[fault] += 1
            return fault, chance.random()

    def assert_each_was_met(self):
        assert all(self.injected[fault] for fault in FAULTS), self.injected


def names(count):
    return [f"order {number}" for number in range(count)]
