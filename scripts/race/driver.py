"""What a library must do to be raced from Python. One object is one end."""

from abc import ABC, abstractmethod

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
    def prepare(self, op: str, shape: Shape) -> float:
        """Describes a transfer. Returns the seconds that a host would spend on each new one."""

    @abstractmethod
    def round(self) -> None:
        """Post, completion, and the target's answer to the notification."""

    @abstractmethod
    def finish(self) -> None:
        """Ends the target's serve()."""

    @abstractmethod
    def serve(self, shape: Shape) -> None:
        """The target's side of the rounds."""
