"""Rows that cannot be read. A few among good ones are left out and named, and many are a fault of the whole file."""

from collections.abc import Callable
from dataclasses import dataclass, field

from zerorl.errors import ZerorlError

MAX_SHARE = 0.1
MAX_DAMAGED = 10_000


class DamagedRowError(ZerorlError):
    """Its message says where the row is, and what is wrong with it."""


OnDamage = Callable[[DamagedRowError], None]


@dataclass
class Damage:
    errors: list[DamagedRowError] = field(default_factory=list)

    def add(self, error: DamagedRowError) -> None:
        self.errors.append(error)
        if len(self.errors) > MAX_DAMAGED:
            raise ZerorlError(f"{self.errors[0]}\nOver {MAX_DAMAGED:,} rows are damaged.")

    def check(self, good_rows: int) -> None:
        """What damaged many rows may have changed others unseen, and those that are left are no fair sample."""
        count = len(self.errors)
        if count > (max(1, MAX_SHARE * (count + good_rows)) if good_rows else 0):
            others = f"\n{count:,} of the {count + good_rows:,} rows are damaged, which is too many to leave out."
            raise ZerorlError(f"{self.errors[0]}{others if good_rows else ''}")


def refuse(error: DamagedRowError) -> None:
    """For a reader that needs every row."""
    raise error
