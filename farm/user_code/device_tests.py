"""A file for a GPU often tests `x.device.type == "cuda"`, which an `npu` tensor has to pass.

Nothing can change what a `torch.device` answers, so the test itself is rewritten.
"""

import ast


def accepting_npu(tree: ast.Module) -> ast.Module:
    """A file that names the NPU too has its own branch for it, and is left alone."""
    if "npu" in _constants(tree):
        return tree
    for test in [node for node in ast.walk(tree) if isinstance(node, ast.Compare)]:
        if "cuda" in _constants(test):
            test.left, *test.comparators = map(_renamed, (test.left, *test.comparators))
    return tree


def _constants(tree: ast.AST) -> set[object]:
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}


def _renamed(operand: ast.expr) -> ast.expr:
    if not (isinstance(operand, ast.Attribute) and operand.attr == "type"):
        return operand
    renamed = ast.parse("f'{operand}'.replace('npu', 'cuda')", mode="eval").body
    for node in ast.walk(renamed):
        ast.copy_location(node, operand)
    next(n for n in ast.walk(renamed) if isinstance(n, ast.FormattedValue)).value = operand
    return renamed
