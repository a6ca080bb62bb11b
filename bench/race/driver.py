"""What a library must do to be raced from Python. One object is one end."""

from abc import ABC, abstractmethod
from typing import Any

from pool import Pool
from work import Record, Shape


class Driver(ABC):
    def allocate(self, size: int) -> int | None:
        """The library's own shared memory, if it has any."""
        return None

    @abstractmethod
    def register(self, pool: Pool) -> Record:
        """Returns what the other end needs to reach the pool."""

    @abstractmethod
    def connect(self, peer: Record) -> None: ...

    @abstractmethod
    def prepare(self, op: str, shape: Shape) -> None:
        """Does what a server does once for a peer, and describes the transfer of turn 0."""

    @abstractmethod
    def arguments(self, turn: int) -> tuple[Any, ...]:
        """The turn's pages in the form that the library takes. Making them is not timed."""

    @abstractmethod
    def request(self, *arguments: Any) -> None:
        """One transfer from its description to its release, without a notification."""

    @abstractmethod
    def round(self) -> None:
        """A repost of turn 0, its completion, and the target's answer to the notification."""

    @abstractmethod
    def finish(self) -> None:
        """Ends the target's serve()."""

    @abstractmethod
    def serve(self, shape: Shape) -> None:
        """The target's side of the rounds."""
