"""The manual's examples, and the stubs."""

import ast
import inspect
import re
import subprocess
from pathlib import Path

import kernkit

MANUAL = Path(__file__).parents[3] / "docs" / "python.md"


def test_the_manuals_examples_run() -> None:
    examples = re.findall(r"^```python\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    exec("\n".join(examples), {})


def test_the_stub_describes_the_native_module() -> None:
    folder = Path(kernkit.__file__).parent
    stub = ast.parse((folder / "_native.pyi").read_text())
    described = {
        node.name: [argument.arg for argument in node.args.args]
        for node in stub.body
        if isinstance(node, ast.FunctionDef)
    }
    functions = inspect.getmembers(kernkit._native, inspect.isbuiltin)
    assert described == {name: list(inspect.signature(it).parameters) for name, it in functions}
    assert (folder / "py.typed").exists()
    assert all(getattr(kernkit, name).__doc__ for name in kernkit.__all__)


def test_it_links_against_no_framework_and_no_driver() -> None:
    linked = subprocess.check_output(["ldd", kernkit._native.__file__], text=True)
    assert "libc." in linked
    assert not re.search("lib(torch|c10|python|cu)", linked)
