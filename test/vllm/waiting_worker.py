"""vLLM's worker, which does not touch the GPU until the file HAUL_TEST_TURN exists.

A server sizes its cache by how the GPU's free memory changes while it starts, so those that share
a GPU must take turns. They can still load their modules side by side.
"""

import importlib
import os

from vllm.v1.worker import gpu_worker

from servers import until


class Worker(gpu_worker.Worker):
    def init_device(self):
        for module in "vllm.v1.worker.gpu.model_runner", "vllm.model_executor.models.llama":
            importlib.import_module(module)
        until(lambda: os.path.exists(os.environ["HAUL_TEST_TURN"]), "it was its turn", 900)
        super().init_device()
