"""Tells whether a package has already read an environment variable, for good."""

from __future__ import annotations

import sys

from kpatch.errors import TooLateError
from kpatch.process.modules import loaded_modules, lookup
from kpatch.sources.folders import Sources


def require_unread(name: str, package: str, label: str) -> None:
    """A read counts if it is at a module's top level, in a def that the top level calls, or in a cached def."""
    if package not in sys.modules:
        return
    sources = Sources()
    folder = sources.folder(package)
    for module, namespace in loaded_modules():
        path = namespace["__file__"]
        is_inside = path.startswith(f"{folder}/") if folder else module == package
        content = sources.read(path) if is_inside and path.endswith(".py") else b""
        if name.encode() in content and (reader := _lasting_reader(name, content, namespace)):
            raise TooLateError(
                f"{label}: {module} has already read {name}, {reader}\n"
                f"  nothing was changed; set it before {package} is imported, for example with KPATCH"
            )


def _lasting_reader(name: str, content: bytes, namespace: dict[str, object]) -> str | None:
    import ast
    import itertools

    from kpatch.rewrite.source import Source, decode
    from kpatch.rewrite.tree import Node, root_of
    from kpatch.runtime import bodies

    root = root_of(Source(decode(content)))

    def owner_of(node: Node) -> Node | None:
        """The outermost def in whose body a node is. Defaults and decorators run where the def stands."""
        chain = [node, *node.ancestors()]
        inside = [
            parent
            for child, parent in itertools.pairwise(chain)
            if child.group.field == "body" and parent.kind.endswith("FunctionDef")
        ]
        return inside[-1] if inside else None

    reads = [node for node in root.walk(name) if isinstance(node.ast, ast.Constant) and node.ast.value == name]
    seen = set()
    for read in reads:
        owner = owner_of(read)
        if owner is None:
            return "on import"
        if owner.name in seen:
            continue
        seen.add(owner.name)
        _, caches = bodies.unwrap(
            lookup(namespace, ".".join(owner.path))[2],
            lambda function, own=owner.name: function.__code__.co_name == own,  # type: ignore[misc]
        )
        if any(each.cache_info().misses for each in caches):
            return f"in {owner.name}(), which is cached"
        if any(isinstance(node.ast, ast.Global) for node in owner.walk("global")):
            return f"or may have, since {owner.name}() keeps state in globals"
        reads += [
            node for node in root.walk(owner.name) if node.atom == owner.name and node.group.field in ("func", "attr")
        ]
    return None
