"""The order in which packages may import one another."""

import ast
import subprocess
import sys

from harness import ROOT

LAYERS = [
    *("errors", "files", "progress", "allocator", "compilation_cache"),
    *("corpus", "scoring", "tokenization", "prompts"),
    *("config", "model", "losses", "checkpoints", "decoding", "inference", "extractor"),
    *("tasks", "engine", "cli"),
]
PACKAGE = ROOT / "twoiner_seqio"


def list_modules(layers):
    paths = [path for layer in layers for path in (PACKAGE / layer).rglob("*.py")]
    paths += [path for layer in layers for path in PACKAGE.glob(f"{layer}.py")]
    return {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}


def test_a_package_imports_only_those_above_it():
    modules = list_modules(LAYERS)
    assert set(modules.values()) == set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
    upward = [
        (module, node.module)
        for module, path in modules.items()
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("twoiner_seqio.")
        if LAYERS.index(node.module.split(".")[1]) > LAYERS.index(module.split(".")[1])
    ]
    assert upward == []


def test_everything_above_tasks_is_free_of_tensorflow():
    modules = ", ".join(list_modules(LAYERS[: LAYERS.index("tasks")]))
    program = f"import sys, {modules}; print({{'tensorflow', 'seqio'}} & sys.modules.keys())"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr
