"""What Triton's front end reads of a kernel's source. It settles constants there, which leaves no instruction."""

from __future__ import annotations

import ast
from typing import Any
from unittest import mock

from triton._C.libtriton import ir
from triton.compiler.code_generator import CodeGenerator
from triton.compiler.compiler import ASTSource, make_backend

from kpatch.libraries.launches import Span


def source_read(compiled: Any) -> frozenset[Span]:
    """The statements and expressions. The front end is run again, since the kernel may have come from a cache."""
    if not isinstance(compiled.src, ASTSource):
        return frozenset()
    spans = set()
    visit = CodeGenerator.visit

    def note_and_visit(generator: Any, node: object) -> Any:
        if isinstance(node, (ast.stmt, ast.expr)) and hasattr(node, "lineno"):  # Triton makes up some nodes.
            start = (generator.begin_line + node.lineno, node.col_offset)
            end = (generator.begin_line + (node.end_lineno or 0), node.end_col_offset or 0)
            spans.add(Span(generator.file_name, start, end))
        return visit(generator, node)

    with mock.patch.object(CodeGenerator, "visit", note_and_visit):
        _run_front_end(compiled)
    return frozenset(spans)


def _run_front_end(compiled: Any) -> None:
    target = compiled.metadata.target
    backend = make_backend(target)
    options = backend.parse_options(compiled.metadata._asdict())
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    compiled.src.make_ir(target, options, functions, backend.get_module_map(), context)
