"""Loads, stores, atomics and transfers into LDS.

Nearly always all lanes stay inside one buffer, and an instruction is one access. Otherwise it is taken apart, dword
by dword and buffer by buffer.
"""

from __future__ import annotations

from collections.abc import Callable

from kpatch.emulator.native import tracing
from kpatch.emulator.native.control import call, copy_bytes, count_up, either, load, set_bits, store, when
from kpatch.emulator.native.formats import bits_in
from kpatch.emulator.native.lanes import Formula
from kpatch.emulator.native.locating import (
    LDS,
    REGISTER_COUNTS,
    RESOURCE,
    Addresses,
    Window,
    as_block,
    as_rows,
    block_type,
    deposit,
    fetch,
    fetch_ahead,
    in_lanes,
    piece_type,
)
from kpatch.emulator.native.staging import (
    U8,
    U32,
    WORD,
    Type,
    Value,
    as_conditions,
    as_mask,
    choose,
    concatenated,
    like,
    lowest_bit,
    smaller,
    vector,
)
from kpatch.emulator.native.state import (
    ATOMIC,
    CHANGES_NOTHING,
    LANES,
    LANES_AGREE,
    MAX_ACCESS_LENGTH,
    NEEDS_TURN,
    PAGE_SHIFT,
    READ,
    REGISTER,
    REGISTER_BYTES,
    WRITE,
    AccessRecord,
    Buffer,
    Region,
    WorkerState,
    site_of,
)
from kpatch.emulator.native.step import Register, Step

# The worker's scratch memory holds an access, the rows of one that is taken apart, a block and a register.
_ROWS, _BLOCK, _ADDRESSES, SCRATCH_BYTES = (MAX_ACCESS_LENGTH * index for index in range(1, 5))
_DROPPED_BY_LDS = 0x7FFFFFFF
"""Triton masks off a whole wave's transfer by aiming it here, far past LDS, where the hardware drops it."""


class _Instruction:
    """What all memory instructions have: addresses, a bias, a site and flags."""

    def __init__(self, step: Step, space: str, registers: list[Register], is_read: bool) -> None:
        self.step, self.worker, self.space = step, step.worker, space
        self.addresses = Addresses(step.wave, space, registers, step.immediate(), is_read)
        self.stamp, self.flags, self.active = step.site_stamp(), step.immediate(), step.wave.active

    def wait_for_turn(self, condition: Value) -> None:
        """It starts again from the top when all earlier workgroups are done."""
        if self.space != LDS:
            with when(condition & (self.worker.has_turn == 0)):
                self.step.retry_later(NEEDS_TURN)

    def whole_window(self, size: int) -> tuple[Window, Value]:
        """The window of the first lane, and whether that is all there is to the instruction."""
        whole = self.addresses.within_limit(self.active, size)
        window = self.addresses.window(whole, size)
        is_regular = window.lanes == self.addresses.within_limit(self.active, min(size, 4))
        if self.space == RESOURCE:
            with when(~is_regular):
                self.step.wave.has_split = 1
        return window, is_regular

    def read(self, size: int) -> Value:
        window, is_regular = self.whole_window(size)
        self.wait_for_turn(~is_regular | ((window.buffer.region != 0) & (window.lanes != 0)))

        def regular() -> Value:
            return either(window.lanes != 0, lambda: self._read_window(window), lambda: like(0, block_type(size)))

        return either(is_regular, regular, lambda: self._read_in_pieces(size))

    def _read_in_pieces(self, size: int) -> Value:
        rows, count = self.worker.scratch + _ROWS, (size + 3) // 4
        for index in count_up(0, count):
            row = Register(rows + index * REGISTER_BYTES)
            row.set(like(0, REGISTER))
            for window in self.addresses.windows(self.active, min(size, 4), self.stamp, 4 * index):
                row.set(row.get() | self._read_window(window).to(U32))
        return as_block([load(rows + index * REGISTER_BYTES, REGISTER) for index in range(count)], size)

    def _read_window(self, window: Window) -> Value:
        worker = self.worker
        if self.space == LDS:
            access = tracing.next_access(worker)
            window.record(access, READ, self.stamp)
            access.flags = self.flags
            tracing.note_read(access, self.step.wave)
        else:
            access = AccessRecord(worker.scratch)
            window.record(access, READ, worker.dated(self.stamp))
            with when((window.buffer.region != 0) & (worker.check_read != 0)):
                call(worker.check_read, access.address, worker.address)
            fetch_ahead(access, window.size, self.step.wave.last_reads + 8 * site_of(self.stamp))
        return in_lanes(window.lanes, fetch(access, window.size))

    def write(self, block: Value, size: int, write_window: Callable[[Window, Value], None]) -> None:
        window, is_regular = self.whole_window(size)
        self.wait_for_turn(~is_regular | (self.worker.log_used > self.worker.log_limit))
        with when(is_regular & (window.lanes != 0)):
            write_window(window, block)
        with when(~is_regular):
            rows = self.worker.scratch + _ROWS
            for number, dwords in enumerate(as_rows(block, size)):
                store(rows + number * REGISTER_BYTES, dwords)
            piece = min(size, 4)
            for index in count_up(0, (size + 3) // 4):
                for window in self.addresses.windows(self.active, piece, self.stamp, 4 * index):
                    write_window(window, as_block([load(rows + index * REGISTER_BYTES, REGISTER)], piece))

    def write_lds(self, window: Window, block: Value) -> None:
        """The trace gets, in place of the data, which bits changed."""
        worker, size = self.worker, window.size
        access = tracing.next_access(worker)
        window.record(access, WRITE, self.stamp, LANES * size)
        store(worker.scratch + _BLOCK, block)
        changes = in_lanes(window.lanes, fetch(access, size) ^ block)
        store(access.data, changes)
        access.flags = choose(_is_zero(changes), CHANGES_NOTHING, 0) | self.flags
        deposit(access, size, worker.scratch + _BLOCK)
        with when(load(worker.overlapping_sites + site_of(self.stamp), U8) != 0):
            lost = in_lanes(window.lanes, fetch(access, size) ^ load(worker.scratch + _BLOCK, block.type))
            access.flags |= choose(_is_zero(lost), LANES_AGREE, 0)
        tracing.note_write(access, self.step.wave)

    def log(self, window: Window, kind: int, data: Value, perform: Value) -> AccessRecord:
        """Carries out a write to a tensor now, or when the worker's turn has come."""
        worker = self.worker
        access = AccessRecord(worker.log + worker.log_used)
        window.record(access, kind, worker.dated(self.stamp), data.type.length * data.type.bits // 8)
        access.check = worker.check_write if kind == WRITE else worker.check_atomic
        access.perform = perform
        store(access.data, data)
        with when(worker.has_turn == 0):
            worker.log_used += access.length
        with when(worker.has_turn != 0):
            _commit(access, worker)
        return access


def _is_zero(block: Value) -> Value:
    while block.type.length > LANES:
        half = (block.type.length // LANES + 1) // 2 * LANES
        block = block.pick(range(half)) | block.pick(range(block.type.length - half, block.type.length))
    return as_mask(block != 0) == 0


def read(row: Value, wave: Value, space: str, size: int) -> None:
    """An output for each dword. What is dropped or out of bounds reads as 0."""
    step = Step(row, wave)
    outputs = step.registers((size + 3) // 4)
    instruction = _Instruction(step, space, step.registers(REGISTER_COUNTS[space]), is_read=True)
    for output, dwords in zip(outputs, as_rows(instruction.read(size), size)):
        output.set(dwords)
    step.proceed()


def write(row: Value, wave: Value, space: str, size: int) -> None:
    """After the flags come the routines that perform a whole store to a tensor, and a piece of one."""
    step = Step(row, wave)
    inputs = step.registers((size + 3) // 4)
    instruction = _Instruction(step, space, step.registers(REGISTER_COUNTS[space]), is_read=False)
    whole, piece = step.immediate(), step.immediate()

    def write_window(window: Window, block: Value) -> None:
        if space == LDS:
            instruction.write_lds(window, block)
        else:
            instruction.log(window, WRITE, block, whole if window.size == size else piece)

    instruction.write(as_block([each.get() for each in inputs], size), size, write_window)
    step.proceed()


def transfer(row: Value, wave: Value, space: str, size: int) -> None:
    """A load straight into LDS: lane l lands at the first active lane's LDS pointer plus l * size."""
    step = Step(row, wave)
    pointer = step.register()
    source = _Instruction(step, space, step.registers(REGISTER_COUNTS[space]), is_read=True)
    block = source.read(size)
    start = load(pointer.address + 4 * lowest_bit(step.wave.active), U32)
    addresses = Register(step.worker.scratch + _ADDRESSES)
    addresses.set(vector(range(0, LANES * size, size), U32) + start)
    target = _Instruction(step, LDS, [addresses], is_read=False)
    with when(start != _DROPPED_BY_LDS):
        target.write(block, size, target.write_lds)
    tracing.count_transfer(step.wave)
    step.proceed()


def update(row: Value, wave: Value, space: str, size: int, operand_count: int) -> None:
    """An atomic. After the flags come the routine that performs it, and whether its result is used."""
    step, count = Step(row, wave), (size + 3) // 4
    outputs, inputs = step.registers(count), step.registers(count * operand_count)
    instruction = _Instruction(step, space, step.registers(REGISTER_COUNTS[space]), is_read=False)
    worker, perform, is_used = instruction.worker, step.immediate(), step.immediate() != 0
    _, is_regular = instruction.whole_window(size)
    instruction.wait_for_turn(~is_regular | is_used | (worker.log_used > worker.log_limit))
    for output in outputs:
        output.set(like(0, REGISTER))
    for window in instruction.addresses.windows(instruction.active, size, instruction.stamp):
        operands = concatenated([each.get() for each in inputs])
        if space == LDS:
            access = tracing.next_access(worker)
            window.record(access, ATOMIC, instruction.stamp)
            access.flags = instruction.flags
            store(access.data, operands)
            call(perform, access.address, worker.address)
            tracing.note_write(access, step.wave)
        else:
            access = instruction.log(window, ATOMIC, operands, perform)
        with when(is_used):
            for index, output in enumerate(outputs):
                old = load(access.data + index * REGISTER_BYTES, REGISTER)
                output.set(choose(as_conditions(window.lanes), old, output.get()))
    step.proceed()


def perform_store(access: Value, worker: Value, size: int) -> None:
    deposit(AccessRecord(access), size, AccessRecord(access).data)


def perform_update(address: Value, worker: Value, size: int, formula: Formula) -> None:
    """Lane by lane, on each element of up to 8 bytes. The first operand's rows get the old values."""
    access, count = AccessRecord(address), (size + 3) // 4
    base, bits = access.base, bits_in(formula.result)
    element = Type("u", min(bits, 32))
    for lane in set_bits(access.lanes):
        place = base + access.offset(lane)
        cells = [access.data + row * REGISTER_BYTES + 4 * lane for row in range(count * (len(formula.operands) - 1))]
        width = piece_type(min(size, 4))
        olds = [load(place + 4 * row, width) for row in range(count)]
        givens = [load(cell, width) for cell in cells]
        if bits == 64:
            results = formula.apply(olds + givens)
        else:  # The operands of one dword's elements are the same dword of each operand.
            results = []
            for row, old in enumerate(olds):
                codes = [each.view(element).to(U32) for each in (old, *givens[row::count])]
                results.append(formula.apply(codes)[0].to(element))
        for row, (old, result) in enumerate(zip(olds, results)):
            store(place + 4 * row, result)
            store(cells[row], old.to(U32))


def take_turn(address: Value, unused: Value) -> None:
    """Carries out the logged writes. Workers do this in the order of their workgroups, so threads change no result."""
    worker = WorkerState(address)
    for access in tracing.records(worker.log, worker.log_used):
        _commit(access, worker)
    worker.log_used, worker.has_turn = 0, 1


def _commit(access: AccessRecord, worker: WorkerState) -> None:
    with when(access.check != 0):
        call(access.check, access.address, worker.address)
    region = Region(Buffer(access.buffer).region)
    origin, last_byte = access.base - region.start, access.size - 1
    # A contiguous access is shorter than a page, so its first and last lane touch all that it does.
    for lane in set_bits(choose(access.is_contiguous != 0, 1 | 1 << (LANES - 1), access.lanes)):
        offset = origin + access.offset(lane)
        for page in (offset >> PAGE_SHIFT, (offset + last_byte) >> PAGE_SHIFT):
            with when(load(region.pages + page, U8) == 0):
                _touch_page(region, page)
    call(access.perform, access.address, worker.address)


def _touch_page(region: Region, page: Value) -> None:
    store(region.pages + page, like(1, U8))
    with when(region.backup != 0):
        start = page << PAGE_SHIFT
        copy_bytes(
            region.backup + start, region.start + start, smaller(region.size - start, like(1 << PAGE_SHIFT, WORD))
        )
