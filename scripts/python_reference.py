#!/usr/bin/env python3
"""Writes docs/python-reference.md from the package's docstrings. It needs no build.

With --check it writes nothing, and fails if the page is out of date.
"""

import argparse
import ast
import contextlib
import copy
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "python" / "haulway"
PAGE = ROOT / "docs" / "python-reference.md"
# The modules that implement the APIs of other projects, and have pages of their own.
ADAPTERS = {"nixl", "sglang", "vllm"}
HEAD = """\
# Python reference

`scripts/python_reference.py` makes this page from the docstrings. [python.md](python.md) shows how
the calls fit together. `haulway.nixl` has NIXL's API: see [nixl.md](nixl.md#haulwaynixl).
"""

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


class Module:
    """The source of a module, or of a package's __init__.py. `path` has no suffix."""

    def __init__(self, path: Path) -> None:
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        text = file.read_text()
        self.lines, self.tree = text.splitlines(), ast.parse(text)
        self.defined = {node.name: node for node in definitions(self.tree.body)}
        self.imported = {
            alias.name: file.parents[node.level - 1].joinpath(*node.module.split("."))
            for node in self.tree.body
            if isinstance(node, ast.ImportFrom) and node.level and node.module
            for alias in node.names
        }

    def exports(self) -> list[str]:
        """The names in __all__, or without that all public functions and classes."""
        for node in self.tree.body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                return list(ast.literal_eval(node.value))
        return list(self.defined)

    def find(self, name: str) -> "tuple[Module, Definition] | None":
        """Follows imports to the definition of a function or class."""
        if name in self.imported:
            return Module(self.imported[name]).find(name)
        return (self, self.defined[name]) if name in self.defined else None


def definitions(body: list[ast.stmt]) -> Iterator[Definition]:
    """The public functions and classes of a block, including those under `if TYPE_CHECKING`."""
    for node in body:
        if isinstance(node, ast.If):
            yield from definitions(node.body)
        elif isinstance(node, Definition) and not node.name.startswith("_"):
            yield node


def paragraph(text: str) -> str:
    """Markdown for one paragraph of a docstring: a list of "name: meaning", code, or prose."""
    if re.match(r"\w+: ", text):
        items = re.findall(r"^(\w+): +(.*(?:\n +.*)*)", text, re.MULTILINE)
        return "\n".join(f"- `{name}`: {' '.join(meaning.split())}" for name, meaning in items)
    with contextlib.suppress(SyntaxError):
        ast.parse(textwrap.dedent(text))
        return code(textwrap.dedent(text))
    return re.sub(r"`[^`]*`|([\w.]+\(\))", lambda m: f"`{m[1]}`" if m[1] else m[0], text)


def prose(node: Definition | ast.Module) -> list[str]:
    return [paragraph(text) for text in (ast.get_docstring(node) or "").split("\n\n") if text]


def signature(name: str, function: Function) -> str:
    """The call as its user writes it: without self, and without private keywords."""
    arguments = copy.deepcopy(function.args)
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    public = [pair for pair in keywords if not pair[0].arg.startswith("_")]
    arguments.kwonlyargs, arguments.kw_defaults = [a for a, _ in public], [d for _, d in public]
    result = ast.unparse(function.returns).strip("'") if function.returns else "None"
    if any("property" in ast.unparse(each) for each in function.decorator_list):
        return f"{name}: {result}"
    listed = re.sub(r"(: )'(.*?)'", r"\1\2", ast.unparse(arguments)).replace("=", " = ")
    listed = re.sub(r"\b_\w+\.", "", listed)  # the private module of a type
    start = f"async {name}" if isinstance(function, ast.AsyncFunctionDef) else name
    end = "" if result == "None" else f" -> {result}"
    if len(start + listed + end) > 98:
        items = re.split(r", (?=\*|\w+: )", listed)
        listed = "".join(f"\n    {item}," for item in items) + "\n"
    return f"{start}({listed}){end}"


def code(*lines: str) -> str:
    return "\n".join(["```python", *lines, "```"])


def describe_class(module: Module, node: ast.ClassDef) -> Iterator[str]:
    """Its fields and methods, and its constructor unless it "comes from" another call."""
    fields = [
        module.lines[each.lineno - 1].strip()
        for each in node.body
        if isinstance(each, ast.Assign | ast.AnnAssign)
    ]
    is_constructed = "comes from" not in " ".join((ast.get_docstring(node) or "").split())
    for each in node.body:
        if is_constructed and isinstance(each, ast.FunctionDef) and each.name == "__init__":
            yield code(signature(node.name, each))
    yield from prose(node)
    if fields := [line for line in fields if not line.startswith("_")]:
        yield code(*fields)
    bases = [module.find(ast.unparse(base)) for base in node.bases]
    inherited = [each for base in bases if base for each in base[1].body]
    for method in definitions(node.body + inherited):
        if isinstance(method, Function):
            yield f"#### {node.name}.{method.name}"
            yield code(signature(method.name, method))
            yield from prose(method)


def is_error(node: Definition) -> bool:
    return isinstance(node, ast.ClassDef) and node.name.endswith("Error")


def describe_module(name: str, module: Module) -> Iterator[str]:
    found = [each for each in map(module.find, module.exports()) if each]
    yield f"## {name}"
    yield from prose(module.tree)
    prefix = f"{name}.".removeprefix("haulway.")
    names = [node.name for _, node in found if not is_error(node)]
    yield ", ".join(f"[{each}](#{(prefix + each).lower().replace('.', '')})" for each in names)
    errors = []
    for source, node in found:
        if is_error(node):
            errors.append(f"| `{node.name}` | {' '.join(' '.join(prose(node)).split())} |")
        elif isinstance(node, ast.ClassDef):
            yield f"### {prefix}{node.name}"
            yield from describe_class(source, node)
        else:
            yield from (f"### {prefix}{node.name}", code(signature(node.name, node)), *prose(node))
    if errors:
        yield "### Exceptions"
        yield "\n".join(["| exception | meaning |", "| --- | --- |", *errors])


def page() -> str:
    """The package, and then each public module whose names the package does not offer itself."""
    top = Module(PACKAGE)
    parts = [HEAD.rstrip(), *describe_module("haulway", top)]
    files = *PACKAGE.glob("[a-z]*.py"), *PACKAGE.glob("[a-z]*/__init__.py")
    for name in sorted(file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in files):
        if name not in ADAPTERS and PACKAGE / name not in top.imported.values():
            parts += describe_module(f"haulway.{name}", Module(PACKAGE / name))
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit(f"{PAGE} is out of date: run scripts/python_reference.py")


if __name__ == "__main__":
    main()
