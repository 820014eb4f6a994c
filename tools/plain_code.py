"""Find the four ways of squeezing code that CONTRIBUTING.md rules out. `make lint` runs this."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

# The names by which a boolean is known, since this has no types to go by.
_BOOLEAN_STARTS = ("is_", "has_", "may_", "allows_", "force_")
_BOOLEAN_CALLS = ("bool", "any", "all", "isinstance")


def problems(source: str) -> Iterator[tuple[int, str]]:
    """Give the line and the remedy for each squeezed piece of a module."""
    tree = ast.parse(source)
    conditions = {condition for node in ast.walk(tree) for condition in _conditions(node)}
    for node in ast.walk(tree):
        if _slices_a_record(node):
            yield node.lineno, "a record is sliced; use a field or a property with a name"
        elif _multiplies_by_boolean(node):
            yield node.lineno, "a boolean multiplies or bounds a sequence; use `if`"
        elif isinstance(node, ast.NamedExpr) and node not in conditions:
            yield node.lineno, "`:=` is buried in an expression; assign on a line of its own"
        elif _assigns_unrelated_names(node):
            yield node.lineno, "several values are assigned at once; give each a line"


def _conditions(node: ast.AST) -> list[ast.expr]:
    """Give the places in which `:=` reads well: a whole condition, or what a `while` compares."""
    if isinstance(node, ast.comprehension):
        return node.ifs
    if isinstance(node, ast.While) and isinstance(node.test, ast.Compare):
        return [node.test.left]
    if isinstance(node, ast.While) and isinstance(node.test, ast.UnaryOp):
        return [node.test.operand]
    return [node.test] if isinstance(node, ast.If | ast.While) else []


def _slices_a_record(node: ast.AST) -> bool:
    """Tell whether it takes every second field of anything, or some fields of an API's name."""
    if not (isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)):
        return False
    step = node.slice.step
    is_api = _name(node.value) in ("api", "kind", "old", "new", "picked", "flaw", "stored")
    return is_api or (isinstance(step, ast.Constant) and step.value == 2)


def _multiplies_by_boolean(node: ast.AST) -> bool:
    if not isinstance(node, ast.BinOp):
        return False
    sides = (node.left, node.right)
    return isinstance(node.op, ast.Mult) and any(map(_is_boolean, sides))


def _is_boolean(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _name(node.func) in _BOOLEAN_CALLS or _is_boolean(node.func)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    return isinstance(node, ast.Compare | ast.BoolOp) or _name(node).startswith(_BOOLEAN_STARTS)


def _assigns_unrelated_names(node: ast.AST) -> bool:
    """Tell whether it is `a, b = x, y`, and no swap, in which a value names another target."""
    if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple)):
        return False
    target = node.targets[0]
    if not isinstance(target, ast.Tuple) or len(target.elts) != len(node.value.elts):
        return False
    names = {ast.unparse(name) for name in target.elts}
    for name, value in zip(target.elts, node.value.elts, strict=True):
        parts = {ast.unparse(part) for part in ast.walk(value) if isinstance(part, ast.expr)}
        if parts & (names - {ast.unparse(name)}):
            return False
    return True


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def main(folders: list[str]) -> int:
    found = [
        f"{path}:{line}: {remedy}"
        for folder in folders
        for path in sorted(Path(folder).rglob("*.py"))
        for line, remedy in sorted(problems(path.read_text()))
    ]
    print(*found, sep="\n", end="\n" if found else "")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
