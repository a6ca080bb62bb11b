#!/usr/bin/env python3
"""Moves a paged KV cache between two PyTorch processes, through ctypes.

Prefill computes one layer after another and sends each as soon as the GPU has produced it. Decode
queues its work behind a counter. Neither CPU waits for the GPU in between.

    python3 torch_kv.py [path/to/libhaulway.so.1]
"""

import ctypes as c
import multiprocessing
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch

LAYERS, PAGES, PROMPT_PAGES = 32, 512, 200
PAGE_SHAPE = (2, 16, 8, 128)  # key and value, tokens, heads, head size
TIMEOUT_US = 30_000_000

# From haulway.h. Structs that start with `size` may be cut short, but these are complete.
ABI_VERSION, PENDING, WRITE, READ = 1, 1, 1, 2
XFER_SM_BUDGET, POST_SIGNAL_ADD = 0x4, 0x4
U32, U64, POINTER = c.c_uint32, c.c_uint64, c.c_void_p
CALLS = """last_error status_name log_callback agent_create agent_destroy agent_info agent_progress
    mem_alloc mem_free region_register region_deregister region_info blob_export blob_describe
    peer_load peer_unload peer_connect peer_lookup peer_region peer_info peer_remove peer_revoke
    peer_restore xfer_prepare xfer_post xfer_check xfer_wait xfer_cancel xfer_release xfer_info
    notify event_next event_free event_fd event_callback counter_read counter_wait stream_wait_xfer
    stream_wait_counter"""


def struct(**fields: Any) -> Any:
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Api = struct(size=U32, version=U32, release=c.c_char_p, **dict.fromkeys(CALLS.split(), POINTER))
RegionParams = struct(
    size=U32, flags=U32, address=POINTER, length=U64, name=c.c_char_p, memory=U32, reserved=U32
)
Pages = struct(bases=c.POINTER(U64), pages=c.POINTER(U32), page_count=U64, stride=U64)
XferParams = struct(
    size=U32,
    flags=U32,
    op=U32,
    sm_budget=U32,
    blocks=POINTER,
    block_count=U64,
    layer_count=U64,
    block_length=U64,
    local=Pages,
    remote=Pages,
)
PostParams = struct(
    size=U32,
    flags=U32,
    message=c.c_char_p,
    message_length=c.c_size_t,
    signal_address=U64,
    signal_value=U64,
    user_data=U64,
    cuda_event=POINTER,
)
XferInfo = struct(
    size=U32, status=c.c_int32, bytes=U64, segments=U64, path=c.c_char * 128, why=c.c_char * 1024
)


def sized(kind: Any, **fields: Any) -> Any:
    return kind(size=c.sizeof(kind), **fields)


def pages(bases: Sequence[int], indices: Sequence[int], stride: int) -> Any:
    return Pages((U64 * len(bases))(*bases), (U32 * len(indices))(*indices), len(indices), stride)


class Agent:
    def __init__(self, library: str) -> None:
        get_api = c.CDLL(library).haul_get_api
        get_api.restype = c.POINTER(Api)
        self.api = get_api(ABI_VERSION).contents
        self.handle = self.create("agent_create", None)

    def call(self, name: str, *arguments: Any) -> int:
        """Every argument of these calls is 64 bits wide: a handle, a number or a pointer."""
        function = c.CFUNCTYPE(c.c_int, *[POINTER] * len(arguments))(getattr(self.api, name))
        status = int(function(*arguments))
        if status < 0:
            raise RuntimeError(f"{name}: {c.CFUNCTYPE(c.c_char_p)(self.api.last_error)().decode()}")
        return status

    def create(self, name: str, *arguments: Any) -> int:
        handle = U64()
        self.call(name, *arguments, c.byref(handle))
        return handle.value

    def register(self, tensor: torch.Tensor) -> int:
        """The tensor must be contiguous, and stay alive until it is deregistered."""
        params = sized(RegionParams, address=tensor.data_ptr(), length=tensor.nbytes)
        return self.create("region_register", self.handle, c.byref(params))

    def blob(self) -> bytes:
        length = c.c_size_t()
        self.call("blob_export", self.handle, None, None, c.byref(length))
        buffer = c.create_string_buffer(length.value)
        self.call("blob_export", self.handle, None, buffer, c.byref(length))
        return buffer.raw

    def load(self, blob: bytes) -> int:
        return self.create("peer_load", self.handle, blob, len(blob))

    def prepare(self, peer: int, **fields: Any) -> int:
        return self.create("xfer_prepare", peer, c.byref(sized(XferParams, **fields)))

    def wait(self, xfer: int) -> Any:
        if self.call("xfer_wait", xfer, TIMEOUT_US) == PENDING:
            raise TimeoutError("the transfer is still running")
        info = sized(XferInfo)
        self.call("xfer_info", xfer, c.byref(info))
        return info


def new_cache() -> list[torch.Tensor]:
    shape = (PAGES, *PAGE_SHAPE)
    return [torch.zeros(shape, dtype=torch.float16, device="cuda") for _ in range(LAYERS)]


def compute(layer: int) -> torch.Tensor:
    """Stands in for the model: the keys and values of one layer."""
    torch.manual_seed(layer)
    return torch.randn((PROMPT_PAGES, *PAGE_SHAPE), dtype=torch.float16, device="cuda")


def prefill(library: str, channel: Connection) -> None:
    agent = Agent(library)
    cache = new_cache()
    for tensor in cache:
        agent.register(tensor)
    blob, remote_bases, remote_slots, counter = channel.recv()
    peer = agent.load(blob)
    slots = torch.randperm(PAGES)[:PROMPT_PAGES]
    gpu_slots = slots.cuda()
    page = cache[0][0].nbytes
    produced = torch.cuda.Event()
    xfers = []

    for layer, tensor in enumerate(cache):
        tensor[gpu_slots] = compute(layer)
        produced.record()
        xfer = agent.prepare(
            peer,
            op=WRITE,
            layer_count=1,
            block_length=page,
            local=pages([tensor.data_ptr()], slots.tolist(), page),
            remote=pages([remote_bases[layer]], remote_slots, page),
        )
        post = sized(
            PostParams,
            flags=POST_SIGNAL_ADD,
            signal_address=counter,
            signal_value=1,
            cuda_event=produced.cuda_event,
        )
        agent.call("xfer_post", xfer, c.byref(post))
        xfers.append(xfer)

    reports = [agent.wait(xfer) for xfer in xfers]
    print(f"sent {sum(report.bytes for report in reports)} bytes by {reports[0].path.decode()}")
    if reports[0].why:
        print(f"not faster because {reports[0].why.decode()}")
    agent.call("agent_destroy", agent.handle)


def decode(library: str, channel: Connection) -> None:
    agent = Agent(library)
    cache = new_cache()
    arrived = torch.zeros(1, dtype=torch.int64, device="cuda")
    for tensor in (*cache, arrived):
        agent.register(tensor)
    slots = torch.randperm(PAGES)[:PROMPT_PAGES].cuda()
    expected = [compute(layer) for layer in range(LAYERS)]

    def wrong_values() -> torch.Tensor:
        counts = [(cache[i][slots] != expected[i]).sum() for i in range(LAYERS)]
        return torch.stack(counts).sum()

    # CUDA loads a kernel at its first launch, and cannot do that behind a waiting stream. Reading
    # the result also makes sure that the cache has been zeroed before the peer writes to it.
    if not wrong_values().item():
        sys.exit("the cache was right before anything was sent")
    channel.send((agent.blob(), [t.data_ptr() for t in cache], slots.tolist(), arrived.data_ptr()))

    stream = torch.cuda.current_stream().cuda_stream
    agent.call("stream_wait_counter", agent.handle, stream, arrived.data_ptr(), LAYERS, TIMEOUT_US)
    wrong = wrong_values().item()
    print(f"received {arrived.item()} layers, with {wrong} wrong values")
    channel.recv()  # prefill is done with us
    agent.call("agent_destroy", agent.handle)
    sys.exit(wrong != 0)


def main() -> None:
    library = sys.argv[1] if len(sys.argv) > 1 else "libhaulway.so.1"
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    decoder = context.Process(target=decode, args=(library, theirs), daemon=True)
    decoder.start()
    theirs.close()
    prefill(library, ours)
    ours.send(None)
    decoder.join()
    sys.exit(decoder.exitcode)


if __name__ == "__main__":
    main()
