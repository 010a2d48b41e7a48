"""The manual's examples, and the stubs."""

import ast
import inspect
import re
import subprocess
from pathlib import Path

import torch

import kernkit


def examples_of(page: str) -> str:
    text = (Path(__file__).parents[3] / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert examples
    return "\n".join(examples)


def test_the_manuals_examples_run() -> None:
    for page in "python", "moe", "quantised":
        exec(examples_of(f"docs/{page}.md"), {})


def test_the_readmes_example_runs() -> None:
    x, w1, w2 = torch.randn(3, 8, 16)
    names = {"model": torch.nn.Linear(16, 8), "x": x, "w1": w1, "w2": w2}
    exec(examples_of("README.md"), names)
    torch.testing.assert_close(names["y"], torch.nn.functional.silu(x @ w1.T) * (x @ w2.T))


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
