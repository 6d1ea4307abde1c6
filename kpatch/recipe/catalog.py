"""Finds recipes and workloads by name or path."""

from __future__ import annotations

import os

from kpatch.errors import RecipeError, suggestion

MAX_FILE_BYTES = 4 << 20


def bundled(folder: str) -> str:
    """`patches` or `verify`: inside an installed package, or beside the package in a checkout."""
    package = os.path.dirname(os.path.dirname(__file__))
    installed = os.path.join(package, "bundled", folder)
    if os.path.isdir(installed):
        return installed
    return os.path.join(os.path.dirname(package), folder)


def name_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def is_path(recipe: str) -> bool:
    return os.sep in recipe or recipe.lower().endswith(".toml")


def recipes_in(folders: list[str]) -> dict[str, str]:
    """Paths by recipe name. An earlier folder hides a later one."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, folders):
        for entry in sorted(os.listdir(folder)):
            if entry.lower().endswith(".toml") and entry != "pyproject.toml" and not entry.startswith("."):
                found.setdefault(name_of(entry), os.path.abspath(os.path.join(folder, entry)))
    return found


def search_path() -> list[str]:
    extra = os.environ.get("KPATCH_PATH", "").split(os.pathsep)
    return [*(os.path.expanduser(folder.strip()) for folder in extra), bundled("patches")]


def locate(recipe: str | os.PathLike[str], beside: str | None = None) -> str:
    """The file that a name or a path means. `beside` is the folder of the recipe that includes it."""
    if not isinstance(recipe, (str, os.PathLike)):
        raise RecipeError(f"a recipe is a name or a path, not {recipe!r}")
    wanted = os.fspath(recipe)
    if is_path(wanted):
        path = os.path.abspath(os.path.join(beside or "", os.path.expanduser(wanted)))
        if not os.path.isfile(path):
            raise RecipeError(f"there is no recipe file {path}")
        return path
    known = recipes_in([beside or "", *search_path()])
    if wanted not in known:
        advice = suggestion(wanted, known)
        if os.path.isfile(f"{wanted}.toml"):
            advice = f"; did you mean {wanted + '.toml'!r}?"
        raise RecipeError(f"there is no recipe named {wanted!r}{advice}")
    return known[wanted]


def read(path: str) -> bytes:
    """A recipe, or a file beside one."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise RecipeError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise RecipeError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return content


def text_of(content: bytes, path: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RecipeError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8") from None
