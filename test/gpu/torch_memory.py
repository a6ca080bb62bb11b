#!/usr/bin/env python3
"""Moves PyTorch tensors as they come, from each of its allocators.

torch_memory.py LIBRARY
"""

import ctypes as c
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))
sys.dont_write_bytecode = True

try:
    import torch
    import torch_kv as hw
except ImportError as error:
    print(f"skip: {error}")
    sys.exit(77)

MIB = 1 << 20
IPC = "local/cuda-ipc"
# The path that each allocator's memory must take.
ALLOCATORS = {
    "backend:native": IPC,
    "expandable_segments:True": IPC,
    "backend:cudaMallocAsync": "local/cuda-ring",
}


def pattern(size, seed):
    torch.manual_seed(seed)
    return torch.randint(0, 256, (size,), dtype=torch.uint8, device="cuda")


def exchange(agent, channel, tensors, path):
    """The initiator writes each tensor's first half and reads its second. `path` is its own."""
    for i, tensor in enumerate(tensors):
        tensor.copy_(pattern(len(tensor), 2 * i + bool(path)))
    torch.cuda.synchronize()
    regions = [agent.register(tensor) for tensor in tensors]
    if path:
        blob, addresses = channel.recv()
        peer = agent.load(blob)
        for tensor, remote in zip(tensors, addresses, strict=True):
            half = len(tensor) // 2
            for op, at, length in (hw.WRITE, 0, half), (hw.READ, half, len(tensor) - half):
                block = (hw.U64 * 3)(tensor.data_ptr() + at, remote + at, length)
                xfer = agent.prepare(peer, op=op, blocks=c.addressof(block), block_count=1)
                agent.call("xfer_post", xfer, None)
                info = agent.wait(xfer)
                assert info.path.decode() == path, (info.path, info.why)
                assert path != "local/cuda-ring" or b"cannot be exported" in info.why, info.why
                agent.call("xfer_release", xfer)
        channel.send(None)
    else:
        channel.send((agent.blob(), [tensor.data_ptr() for tensor in tensors]))
        channel.recv()
    for region in regions:
        agent.call("region_deregister", region)
    for i, tensor in enumerate(tensors):
        half = len(tensor) // 2
        assert torch.equal(tensor[:half].cuda(), pattern(len(tensor), 2 * i + 1)[:half])
        assert torch.equal(tensor[half:].cuda(), pattern(len(tensor), 2 * i)[half:])


def empty(size, pinned=False):
    return torch.empty(
        size, dtype=torch.uint8, device="cpu" if pinned else "cuda", pin_memory=pinned
    )


def side(library, channel, path):
    agent = hw.Agent(library)
    first = bool(path)

    def case(name, tensors, expected=path):
        exchange(agent, channel, tensors, first and expected)
        if first:
            print(f"ok    {os.environ['PYTORCH_CUDA_ALLOC_CONF']}: {name}, by {expected}")

    case("small tensors that share an allocation", [empty(1000 + i) for i in range(8)])
    whole = empty(90 * MIB)
    case("slices", [whole[1:77], whole[77 : 41 * MIB + 3], whole[50 * MIB + 5 :]])
    del whole
    case("a tensor of many chunks", [empty(1500 * MIB + 3)])
    staged = IPC if path == IPC else "local/ring"
    case("pinned at the initiator", [empty(9 * MIB, pinned=first)], staged)
    case("pinned at the target", [empty(9 * MIB, pinned=not first)], "local/ring")

    addresses = set()
    for size in 64 * MIB, 64 * MIB - 8, 64 * MIB - 16:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        tensor = empty(size)
        addresses.add(tensor.data_ptr())
        case("a tensor after a freed one", [tensor])
        del tensor
    assert first or len(addresses) < 3, "no address came back"
    agent.call("agent_destroy", agent.handle)


def main():
    library = sys.argv[1]
    if not torch.cuda.is_available():
        print("skip: PyTorch finds no GPU")
        sys.exit(77)
    context = multiprocessing.get_context("spawn")
    sides, examples = [], []
    for allocator, path in ALLOCATORS.items():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator
        for channel, its_path in zip(context.Pipe(), (path, None), strict=True):
            sides.append(
                context.Process(target=side, args=(library, channel, its_path), daemon=True)
            )
            sides[-1].start()
            channel.close()
        command = [sys.executable, EXAMPLES / "torch_kv.py", library]
        examples.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    passed = True
    for process in sides:
        process.join(120)
        passed &= process.exitcode == 0
    for example, path in zip(examples, ALLOCATORS.values(), strict=True):
        output = example.communicate(timeout=120)[0]
        print(output, end="")
        passed &= example.returncode == 0 and f"by {path}" in output
    sys.exit(not passed)


if __name__ == "__main__":
    main()
