"""The environment variables that put Haulway under a program that does not know of it.

This lies outside the package, since importing that loads NumPy and the library. haulway.pth imports
it when Python starts, if one of the variables is set.
"""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

REPLACE_NIXL, USE_IN_SGLANG = "HAULWAY_REPLACE_NIXL", "SGLANG_USE_HAULWAY"
_ON = "1", "true", "yes", "y", "on", "enabled"
_OFF = "", "0", "false", "no", "n", "off", "disabled", "never"
_NIXL_MODULES = {
    "_api": "haulway.nixl",
    "_bindings": "haulway.nixl.bindings",
    "_utils": "haulway.nixl.utils",
    "logging": "haulway.nixl.logging",
}


def _word(switch: str) -> str:
    return os.environ.get(switch, "").strip().strip("\"'").lower()


def _check(switch: str) -> None:
    """Ends the program: its server would catch an error, and run on without Haulway."""
    if _word(switch) not in _ON + _OFF:
        raise SystemExit(f"{switch} is {os.environ[switch]!r}; it must be 1 or 0")


class _NixlImporter:
    """Makes the package nixl of Haulway's modules."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "nixl":
            return None
        return ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, package: ModuleType) -> None:
        _check(REPLACE_NIXL)
        for name, ours in _NIXL_MODULES.items():
            module = sys.modules[f"nixl.{name}"] = importlib.import_module(ours)
            setattr(package, name, module)
            vars(package).update({each: getattr(module, each) for each in module.__all__})
        package.__file__ = sys.modules["nixl._api"].__file__


def at_startup() -> None:
    if _word(REPLACE_NIXL) not in _OFF:
        sys.meta_path.insert(0, _NixlImporter())
    # SGLang loads only the plugins of this list, if there is one.
    plugins = os.environ.get("SGLANG_PLUGINS")
    if _word(USE_IN_SGLANG) not in _OFF and plugins and "haulway" not in plugins.split(","):
        os.environ["SGLANG_PLUGINS"] = f"{plugins},haulway"


def load_in_sglang() -> None:
    """SGLang's plugin, which it calls in each of its processes. It logs an Exception and runs on,
    so a failure here is a SystemExit."""
    _check(USE_IN_SGLANG)
    if _word(USE_IN_SGLANG) in _ON:
        try:
            importlib.import_module("haulway.sglang").register()
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            raise SystemExit(f"{USE_IN_SGLANG} is set, but Haulway cannot start: {error}") from None
