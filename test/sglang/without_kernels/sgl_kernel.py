"""Stands in for SGLang's kernels, of which PyPI has no build for CPUs. SGLang imports many of their
names, and calls none with its PyTorch backends."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return missing
