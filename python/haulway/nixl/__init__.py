"""NIXL's Python agent API on Haulway, for DRAM and VRAM. It does not need NIXL.

from haulway.nixl import nixl_agent, nixl_agent_config

Both ends of a transfer must use it. A request whose indices are layers x pages takes the paged
form, and so costs far less than the same request through NIXL.
"""

from . import bindings as nixlBind
from .agent import nixl_agent, nixl_backend_handle
from .bindings import *  # noqa: F403
from .config import nixl_agent_config
from .prepped import nixl_prepped_dlist_handle
from .request import nixl_xfer_handle

__all__ = [
    "nixlBind",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_xfer_handle",
]
__all__ += nixlBind.__all__
