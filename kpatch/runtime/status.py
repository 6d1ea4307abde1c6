"""What has become of each patch, for `status()` and for the last word at exit."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from kpatch.errors import log
from kpatch.plan.plan import Plan
from kpatch.runtime import children
from kpatch.runtime.live import LivePatch


class PatchStatus(NamedTuple):
    recipe: str
    target: str
    state: Literal["live", "armed", "not-needed", "absent"]
    """`armed` waits for its module to be imported; `absent` for it to turn up at all."""
    patched: int | None = None
    """How often the guard chose the patched side; None without a guard."""
    original: int | None = None
    note: str = ""

    def __str__(self) -> str:
        counts = "" if self.patched is None else f", patched {self.patched}, original {self.original}"
        return (
            f"{self.recipe}: {self.state}{self.target and ' in '}{self.target}{counts}{self.note and '; '}{self.note}"
        )


class Status(list[PatchStatus]):
    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no recipe is applied"

    def log_unused(self) -> None:
        for status in self:
            if status.note:
                log(f"{status.recipe}: {status.target}: {status.note}")
            elif status.state in ("armed", "absent") and children.is_root():
                reason = "its target was not found" if status.state == "absent" else f"{status.target} was not imported"
                log(f"{status.recipe} never went live in the main process: {reason}")


def status_of(plans: Iterable[Plan], patches: dict[tuple[str, str], LivePatch]) -> Status:
    status = Status()
    for plan in plans:
        if plan.state in ("absent", "not-needed") and not (plan.includes and plan.state == "not-needed"):
            status.append(PatchStatus(plan.name, "", plan.state))
        status += [_of_patch(patches[plan.path, change.label]) for change in plan.changes]
        status += [PatchStatus(plan.name, target, "live") for target in plan.other_targets]
    return status


def _of_patch(patch: LivePatch) -> PatchStatus:
    status = PatchStatus(patch.recipe, patch.change.target, "live" if patch.is_live else "armed")
    if not patch.change.is_guarded:
        return status
    never = "its guard never selected it" if patch.is_live and not patch.patched else ""
    note = "; ".join(filter(None, [never, patch.doubt]))
    return status._replace(patched=patch.patched, original=patch.original, note=note)
