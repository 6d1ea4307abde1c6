"""A recipe as a unified diff."""

from __future__ import annotations

import ast
import difflib
import io
import os
import re
from collections.abc import Iterator

from kpatch.errors import KpatchError, printable
from kpatch.plan.plan import Plan
from kpatch.rewrite import difference, edits, forms, resolver, surgery
from kpatch.rewrite.change import Change
from kpatch.rewrite.source import Source, decode, encoding_of, read_source
from kpatch.rewrite.splice import apply_splices
from kpatch.rewrite.tree import Run, root_of
from kpatch.runtime.adapters import adapter
from kpatch.sources.folders import Sources


def unified_diff(plans: list[Plan], sources: Sources) -> bytes:
    """Paths start at the folder that holds the package. A diff has one version of a def: guards become checks."""
    changes = [change for plan in plans for change in plan.changes if change.splices]
    modules = {change.path: change.module for change in changes}
    checks = [(change.path, change.function or "", change.when, change) for change in changes if change.when]
    for change in changes:
        if change.launch:
            (module, path, function), guard = change.launch
            modules[path] = module
            checks.append((path, function, guard, change))
    parts = ["".join(f"# {printable(' '.join(line.split()))}\n" for line in _header(plans, sources)).encode()]
    for path, module in modules.items():
        own = [change for change in changes if change.path == path]
        is_new = any(change.creates for change in own)
        before = b"" if is_new else sources.read(path)
        resolver.check_together(read_source(decode(before), path), own)
        text = apply_splices(decode(before), [splice for change in own for splice in change.splices])
        for _, function, guard, change in (check for check in checks if check[0] == path):
            text = _with_check(text, function, guard, change)
        depth = module.count(".") + 1 + path.endswith("__init__.py")
        try:
            after = text.encode(encoding_of(before))
        except UnicodeEncodeError as error:
            raise KpatchError(
                f"{path} is in {error.encoding}, which cannot hold {error.object[error.start]!r}"
            ) from None
        parts += _file_diff(os.fsencode("/".join(path.split(os.sep)[-depth:])), None if is_new else before, after)
    return b"".join(parts)


def _header(plans: list[Plan], sources: Sources) -> Iterator[str]:
    """What is no edit to a file goes in comments, which `git apply` skips."""
    for plan in plans:
        yield f"{plan.name}: {plan.summary if plan.state == 'applies' or plan.includes else 'not needed'}"
        for change in plan.changes:
            file, name, data = change.wrapper or ("", "require_rows", {})
            if name == "follow_rule":
                yield f"at run time, where {change.when}:"
                yield "+dispatch " + " ".join(
                    f"{key}={value}" for key, value in data.items() if key != "label" and value not in ("", None)
                )
            elif name != "require_rows":
                yield f"at run time, {change.target}{f' where {change.when}' if change.when else ''}:"
                yield f"+wrapper {os.path.basename(file)}:{name}"
        for table in plan.tables:
            yield from adapter("aiter.overlay").describe(table, sources.read)
        for _, name, value, _ in plan.settings:
            yield from ("at run time, in the environment:", f"+{name}={value}")


def _with_check(text: str, function: str, guard: str, change: Change) -> str:
    (node,) = edits.find_scopes([root_of(Source(text))], function, change.label, exact=True)
    if difference.decorated_with(node.ast, r"(triton|gluon)\.jit"):
        raise KpatchError(
            f"{change.label}: a Triton kernel cannot raise, so a diff would lose its "
            "guard; guard the function that launches it"
        )
    condition = re.sub(r"(?<![\w.'\"])arch\(\)", "__import__('kpatch').arch()", guard)
    message = f"{change.label} is valid only where {guard}"
    check = forms.Code(f"if not ({condition}):\n    raise RuntimeError({message!r})", forms.STATEMENTS)
    has_docstring = ast.get_docstring(node.ast) is not None
    return apply_splices(text, surgery.insert(Run.of(node.field("body")[0]), check, after=has_docstring))


def _file_diff(name: bytes, before: bytes | None, after: bytes) -> Iterator[bytes]:
    if before == after:
        return
    yield b"diff --git a/%s b/%s\n" % (name, name) + b"new file mode 100644\n" * (before is None)
    old, new = (io.BytesIO(content).readlines() for content in (before or b"", after))
    for line in difflib.diff_bytes(
        difflib.unified_diff, old, new, b"/dev/null" if before is None else b"a/" + name, b"b/" + name
    ):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
