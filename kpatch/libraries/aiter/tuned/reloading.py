"""Has an aiter that is already imported read a table again. Only the MoE's caches are known."""

from __future__ import annotations

import gc
import sys
from typing import Any

from kpatch.errors import TooLateError
from kpatch.libraries.aiter.tuned.stock import CORE, MOE_TABLE, StockTable
from kpatch.process import environment
from kpatch.process.modules import loaded_modules

_variables_read: set[str] = set()
"""What aiter's cache of file names has known, since reloading empties it."""


def require_reloadable(table: StockTable, where: str) -> None:
    core = sys.modules.get(CORE)
    if core and table.name != MOE_TABLE and _has_read(core, table.variable):
        raise TooLateError(
            f"{where}: aiter has already read {table.name}\n  nothing was changed; apply the recipe earlier"
        )


def reload(table: StockTable) -> None:
    """Call it once the table's variable has its new value."""
    core: Any = sys.modules.get(CORE)
    if core is None:
        return
    # aiter keeps, as the default, the value that the variable had on import.
    default = environment.own_value(table.variable) or table.default_path
    setattr(core, table.variable, default)
    if table.name != MOE_TABLE:
        return
    if hasattr(core, "AITER_CONFIG"):
        _note_variables_read(core)
        core.AITER_CONFIG.get_config_file.cache_clear()
    constant = f"{table.variable}_FILE"  # Older versions copy it into each module that uses the table.
    for name, namespace in loaded_modules():
        if name.startswith("aiter.") and constant in namespace:
            namespace[constant] = core.get_config_file(table.variable, default, table.name)
    if moe := sys.modules.get("aiter.fused_moe"):
        vars(moe)["cfg_2stages"] = None
        moe.get_2stage_cfgs.cache_clear()


def _has_read(core: Any, variable: str) -> bool:
    if not hasattr(core, "AITER_CONFIG"):
        return True  # Older versions choose their files on import.
    _note_variables_read(core)
    return variable in _variables_read


def _note_variables_read(core: Any) -> None:
    for key in gc.get_referents(core.AITER_CONFIG.get_config_file):  # A functools cache lists its keys no other way.
        if isinstance(key, tuple):
            _variables_read.update(part for part in key if isinstance(part, str))
