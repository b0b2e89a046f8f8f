import ast
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

import jobwatch


def imported_modules(path: Path) -> Iterator[str]:
    """The package's own modules that a file imports, even inside a function or only for type checking."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield from [node.module] if node.module else (alias.name for alias in node.names)


def test_no_modules_import_each_other_in_a_circle() -> None:
    imports = {path.stem: set(imported_modules(path)) for path in Path(jobwatch.__file__).parent.glob("*.py")}
    assert {"_process", "_failures"} <= imports["_run"]
    TopologicalSorter(imports).prepare()  # Raises CycleError, which names the circle.
