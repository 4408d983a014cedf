"""Hashing the source code behind a result. It follows imports, so there is no module list to maintain."""

import ast
import hashlib
import importlib.util
from functools import cache
from pathlib import Path


@cache
def hash_modules(*modules: str, within: tuple[str, ...], without: tuple[str, ...]) -> str:
    """Hash `modules` and their transitive imports whose names have a prefix in `within` and none in `without`.

    Comments, docstrings and layout do not count.
    """
    sources: dict[str, str] = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        if module not in sources and module.startswith(within) and not module.startswith(without):
            sources[module], imported = _parse_module(module, within)
            pending += imported
    return hashlib.sha256("".join(sources[module] for module in sorted(sources)).encode()).hexdigest()[:16]


@cache
def _parse_module(module: str, within: tuple[str, ...]) -> tuple[str, list[str]]:
    """Return a module's normalized source, and the names of the modules that it imports."""
    file = _find_module_file(module)
    assert file, module
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    tree, imported = ast.parse(file.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            if base.startswith(within):
                imported += [
                    f"{base}.{alias.name}" if _find_module_file(f"{base}.{alias.name}") else base
                    for alias in node.names
                ]
        elif isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
    return ast.unparse(tree), imported


def _find_module_file(module: str) -> Path | None:
    """Find a module's file without importing the module or its package."""
    top_package, *parts = module.split(".")
    spec = importlib.util.find_spec(top_package)
    assert spec and spec.origin, top_package
    path = Path(spec.origin).parent.joinpath(*parts)
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)
