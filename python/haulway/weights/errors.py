"""The failures of a pull that no other call has."""

from ..errors import Error


class IncompleteError(Error):
    """The tensors hold no whole version, and are not to be used. The next pull mends them.

    `__cause__` is what stopped the pull. After any other Error the tensors are as they were.
    """


class VersionGoneError(Error, LookupError):
    """The version that was asked for has been replaced by a later one."""
