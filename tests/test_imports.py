"""Imports run from tools to graph to eventstore, by public names, and extras load only when used."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["eventstore", "graph", "tools"]
PUBLIC = {"elsewhen.eventstore", "elsewhen.eventstore.audit", "elsewhen.eventstore.history", "elsewhen.graph"}


def imports(layer):
    """Each import's file, module, names and number of leading dots."""
    for path in sorted((ROOT / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield path.relative_to(ROOT), node.module or "", [a.name for a in node.names], node.level
            elif isinstance(node, ast.Import):
                yield from ((path.relative_to(ROOT), alias.name, [], 0) for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_uses_only_public_names_of_those_below_it(layer):
    below = LAYERS[: LAYERS.index(layer)]
    faults = []
    for path, module, names, level in imports(layer):
        if level >= len(path.parts):
            faults.append(f"{path} leaves its package by a relative import")
        elif level == 0 and module.startswith("elsewhen"):
            if module not in PUBLIC or module.split(".")[1] not in below:
                faults.append(f"{path} imports {module}")
            else:
                public = importlib.import_module(module).__all__
                hidden = [name for name in names if name not in public and f"{module}.{name}" not in PUBLIC]
                faults += [f"{path} imports {module}.{name}" for name in hidden]
    assert faults == []


@pytest.mark.parametrize("layer", LAYERS)
def test_no_module_uses_anothers_private_names(layer):
    ours = [(path, names) for path, module, names, level in imports(layer) if level]
    assert [(path, name) for path, names in ours for name in names if name.startswith("_")] == []


@pytest.mark.parametrize("layer", ["eventstore", "graph"])
def test_only_tools_import_langgraph(layer):
    assert [path for path, module, _, level in imports(layer) if not level and "langgraph" in module] == []


@pytest.mark.parametrize("module", ["elsewhen.graph", "elsewhen.eventstore.audit", "elsewhen.tools.cli"])
def test_importing_loads_no_extra(module):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    extras = {
        "cryptography",
        "langchain_core",
        "langgraph",
        "numpy",
        "prov",
        "psycopg",
        "pydantic",
        "starlette",
    }
    assert loaded & extras == set()
