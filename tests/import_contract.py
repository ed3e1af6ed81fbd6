"""A contract for import-linter, which by itself sees modules and not the names in them."""

import ast
from pathlib import Path

from importlinter import Contract, ContractCheck, output


def private_imports(root):
    """Each import of a name that has an underscore within another part of the package."""
    for file in sorted(root.rglob("*.py")):
        own = file.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
                package, part, *rest = [*name.split("."), ""]
                hidden = any(step[:1] == "_" and step[-2:] != "__" for step in rest)
                if package == root.name and part != own and hidden:
                    yield f"{file}:{node.lineno} imports {name}"


class PrivateNames(Contract):
    def check(self, graph, verbose):
        faults = list(private_imports(Path(self.session_options["root_packages"][0])))
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for fault in check.metadata["faults"]:
            output.print_error(fault)
