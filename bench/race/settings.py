"""The settings that each contender is tried with. A cell shows the best of them."""

from dataclasses import dataclass, field, replace

from work import CASES, CannotRun, Case, Record


@dataclass(frozen=True)
class Setting:
    name: str
    environment: dict[str, str] = field(default_factory=dict)
    options: Record = field(default_factory=dict)  # for the driver
    search_only: bool = False  # others did as well or better, so only --search tries it


def losers(*settings: Setting) -> list[Setting]:
    return [replace(setting, search_only=True) for setting in settings]


UCX = {"backend": "UCX"}
# This gives up noticing a dead peer, which Haulway never does.
UCX_UNWATCHED = UCX | {"parameters": {"ucx_error_handling_mode": "none"}}
# Without the first of these, reads go over TCP.
CUDA_IPC = {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on", "UCX_MM_ERROR_HANDLING": "y"}
# UCX then takes a write's descriptors as one scatter-gather list.
CUDA_IPC_LISTS = CUDA_IPC | {"NIXL_UCX_SGL_ENABLE": "y"}


def ucx_threads(count: int, split: int) -> Record:
    """NIXL shares a batch of `split` descriptors or more among that many threads."""
    threads = {"num_threads": str(count), "split_batch_size": str(split)}
    return UCX | {"parameters": {"ucx_error_handling_mode": "none"} | threads}


def ucx_on_one_machine() -> list[Setting]:
    # Without CMA, UCX emulates put and get through its ring, which needs the target to poll. A
    # segment of 64k or more is not tried: it delivers wrong bytes.
    ring = {"UCX_TLS": "posix,self", "UCX_MM_SEG_SIZE": "32k"}
    deep = ring | {"UCX_MM_FIFO_SIZE": "256", "UCX_MM_FIFO_ELEM_SIZE": "512"}
    return [
        Setting("cma", {"UCX_MM_ERROR_HANDLING": "y"}, UCX),
        Setting("ring", ring, UCX_UNWATCHED),
        *losers(
            Setting("default", {}, UCX),
            Setting("deep-ring", deep, UCX_UNWATCHED),
            Setting("sysv-ring", ring | {"UCX_TLS": "sysv,self"}, UCX_UNWATCHED),
        ),
    ]


def ucx_over_tcp(case: Case) -> list[Setting]:
    # Two namespaces still share memory, so UCX must be held to TCP.
    tcp = {"UCX_TLS": "tcp,cuda_copy" if case.memory == "cuda" else "tcp"}

    def segments(size: str) -> dict[str, str]:
        return tcp | {"UCX_TCP_TX_SEG_SIZE": size, "UCX_TCP_RX_SEG_SIZE": size}

    return [
        Setting("64k-segments", segments("64k"), UCX_UNWATCHED),
        Setting("256k-no-put", segments("256k") | {"UCX_TCP_PUT_ENABLE": "n"}, UCX_UNWATCHED),
        *losers(
            Setting("default", tcp, UCX),
            Setting("1m-segments", segments("1m"), UCX_UNWATCHED),
            Setting("nagle", segments("256k") | {"UCX_TCP_NODELAY": "n"}, UCX_UNWATCHED),
        ),
    ]


def ucx_on_one_gpu() -> list[Setting]:
    one_stream = CUDA_IPC | {"UCX_CUDA_IPC_MAX_STREAMS": "1"}
    return [
        Setting("ipc-sgl", CUDA_IPC_LISTS, UCX),
        *(Setting(f"ipc-{count}-threads", CUDA_IPC, ucx_threads(count, 32)) for count in (4, 8)),
        *losers(
            Setting("ipc", CUDA_IPC, UCX), Setting("ipc-one-stream", one_stream, UCX_UNWATCHED)
        ),
    ]


def mooncake_over_tcp() -> list[Setting]:
    # MC_TCP_PROTO=1 is not tried: with it a write completes before its bytes are placed.
    tcp = {"MC_FORCE_TCP": "1"}
    tuned = tcp | {"MC_TCP_ENABLE_CONNECTION_POOL": "1", "MC_TCP_SLICE_SIZE": str(4 << 20)}
    batch = {"batch": 1024}  # the length of its queue
    return [
        Setting("tcp-4m-slices", tuned, batch),
        *losers(
            Setting("tcp-default", tcp, batch),
            Setting("tcp-1-lane", tuned | {"MC_TCP_LANES_PER_PEER": "1"}, batch),
            Setting("tcp-16-lanes", tuned | {"MC_TCP_LANES_PER_PEER": "16"}, batch),
            Setting("tcp-2-threads", tuned | {"MC_NUM_TCP_IO_THREADS": "2"}, batch),
        ),
    ]


def mooncake(case: Case) -> list[Setting]:
    if case.network or case.memory == "host":  # it has no other path for malloc memory
        return mooncake_over_tcp()
    if case.memory == "shared":
        shm = {"MC_FORCE_SHM": "1"}
        return [Setting("shm", shm, {"batch": 128}), *losers(Setting("shm-16", shm, {"batch": 16}))]
    ipc = {"MC_INTRANODE_NVLINK": "1"}
    return [Setting("ipc", ipc, {"batch": 1024}), *losers(Setting("ipc-one-batch", ipc))]


def link_settings(contender: str) -> list[Setting]:
    """For links.py. A long link needs many connections, since each has a limited window."""
    if contender == "sockets":
        single, *many = (Setting(f"{n}-streams", options={"streams": n}) for n in (1, 8, 32))
        return [*many, *losers(single)]
    if contender == "haulway":
        return [Setting("default", options={"library": "views", "sleeps": True})]
    if contender == "mooncake":
        return [replace(s, search_only=s.name != "tcp-16-lanes") for s in mooncake_over_tcp()]
    plain = [s for s in ucx_over_tcp(CASES["tcp"]) if s.name != "default"]  # that is far slower
    # The kernel doubles these sizes, which gives a larger window than it would choose.
    wide = plain[0].environment | {"UCX_TCP_SNDBUF": "4m", "UCX_TCP_RCVBUF": "4m"}

    def threads(count: int) -> Setting:
        return Setting(f"{count}-threads", wide, ucx_threads(count, 8))

    one = Setting("4m-buffers", wide, UCX_UNWATCHED)
    return [one, threads(4), threads(8), *losers(threads(16), *plain)]


def settings(contender: str, case: Case, isolated: bool) -> list[Setting]:
    if contender == "haulway":
        return [Setting("default")]
    if contender == "mooncake":
        if not isolated:
            raise CannotRun("Mooncake listens on every interface, so it needs a namespace")
        return mooncake(case)
    if contender == "torch" and (case.network or case.memory != "cuda"):
        raise CannotRun("CUDA IPC needs GPU memory on one machine")
    if contender in ("views", "torch"):
        return [Setting("default", options={"library": contender})]
    if case.memory == "shared":
        raise CannotRun("NIXL has no allocator")
    if contender == "haulway.nixl":
        # SGLang's indices have 32 bits, and vLLM's 64.
        ours = {"backend": "HAULWAY", "api": "haulway.nixl"}
        return [Setting(kind, options=ours | {"indices": kind}) for kind in ("int32", "int64")]
    if contender == "nixl-haulway":
        # UCX runs without NIXL's progress thread, since both ends poll. This is the same.
        polled = {"backend": "HAULWAY", "parameters": {"progress_thread": "off"}}
        return [Setting("default", options={"backend": "HAULWAY"}), Setting("polled", {}, polled)]
    if case.network:
        return ucx_over_tcp(case)
    return ucx_on_one_gpu() if case.memory == "cuda" else ucx_on_one_machine()
