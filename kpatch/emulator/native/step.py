"""One instruction of a program, as its routine sees it.

An instruction is a row of words: its routine, its output and input registers as offsets from the wave, and its
immediates. A routine takes them in that order, and ends by jumping to the routine of the next row.
"""

from __future__ import annotations

from kpatch.emulator.native.control import jump, leave, load, store
from kpatch.emulator.native.staging import Value
from kpatch.emulator.native.state import REGISTER, SITE_SHIFT, Wave, WorkerState


class Register:
    def __init__(self, address: Value) -> None:
        self.address = address

    def get(self) -> Value:
        return load(self.address, REGISTER)

    def set(self, dwords: Value) -> None:
        store(self.address, dwords)


class Step:
    def __init__(self, row: Value, wave: Value) -> None:
        self.row, self.wave = row, Wave(wave)
        self._cursor = row + 8

    @property
    def worker(self) -> WorkerState:
        return WorkerState(self.wave.worker)

    def skip(self, count: Value | int) -> Value:
        """Passes over some words, and returns the address of the first."""
        start = self._cursor
        self._cursor = start + 8 * count
        return start

    def immediate(self) -> Value:
        return load(self.skip(1))

    def register_at(self, word: Value) -> Register:
        return Register(self.wave.address + load(word))

    def register(self) -> Register:
        return self.register_at(self.skip(1))

    def registers(self, count: int) -> list[Register]:
        return [self.register() for _ in range(count)]

    def site_stamp(self) -> Value:
        """Takes a site, and gives this wave's stamp for it, without a lane or a clock."""
        return self.wave.stamp | (self.immediate() << SITE_SHIFT)

    def proceed(self) -> None:
        self.go_to(self._cursor)

    def go_to(self, row: Value) -> None:
        jump(load(row), row, self.wave.address)

    def pause(self, status: int) -> None:
        """Returns to the executor, which later goes on with the next instruction."""
        self.wave.pc = self._cursor
        leave(status)

    def retry_later(self, status: int) -> None:
        self.wave.pc = self.row
        leave(status)
