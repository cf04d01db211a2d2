"""A matrix product that multiplies in bfloat16 and adds in float32. NumPy's BLAS has none.

One instruction of AVX-512 multiplies 16 pairs of bfloat16 by 16 other pairs, and adds each pair's
two products to a float32 sum. So both matrices are first rounded and copied into panels. A panel
holds 32 rows of a, or 32 columns of b, as [pair along the inner axis][32][2].
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir

from gptcli.engine.cpu.ufuncs import processor_features, ufunc

_PANEL, _TALL = 32, 8  # the sums of _TALL × _PANEL results stay in registers
_COLUMNS, _DEPTH = 512, 512  # of the part of b that stays in the processor's cache
_LINE = 4 * _PANEL  # bytes that a panel has for each pair
_one_at_a_time = threading.Lock()  # llvmlite's `ir` is not safe for two threads


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


_INDEX, _WORD, _POINTER = ir.IntType(64), ir.IntType(32), ir.PointerType()
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), 16), ir.VectorType(_WORD, 16)
_HALVES, _BFLOATS = ir.VectorType(ir.IntType(16), 32), ir.VectorType(_BFloat(), 32)
# By NumPy's letter. bfloat16 has none, so its bits travel as unsigned integers.
_STORED = {"f": (ir.FloatType(), 4), "e": (ir.HalfType(), 2), "H": (ir.IntType(16), 2)}


@cache
def is_available() -> bool:
    return bool(processor_features().get("avx512bf16"))


def is_faster() -> bool:
    """Intel's processors run the instruction more slowly than float32. Only AMD's have SSE4a."""
    return is_available() and bool(processor_features().get("sse4a"))


def product(stored: str) -> Any:
    """As np.matmul, for b stored in this type. Each matrix must be contiguous along one axis."""
    with _one_at_a_time:
        return _product(stored)


@cache
def _product(stored: str) -> Any:
    module = ir.Module()
    packers = {letter: _packer(module, letter) for letter in dict.fromkeys(["f", stored])}
    _blocks(module, packers["f"], packers[stored], _tile(module))
    return ufunc(str(module), "(m,k),(k,n)->(m,n)", f"f{stored}f")


def _blocks(module: Any, pack_a: Any, pack_b: Any, tile: Any) -> None:
    """The ufunc's loop: for each matrix of the batch, b block by block, and a panel by panel."""
    code = _Code(module, "loop", [_POINTER] * 4)
    arrays, sizes, strides, _ = code.function.args
    starts = [code.load(code.at(arrays, 8 * n), typ=_POINTER) for n in range(3)]
    count, rows, inner, columns = (code.load(code.at(sizes, 8 * n), typ=_INDEX) for n in range(4))
    *apart, a_row, a_inner, b_inner, b_column, y_row = (
        code.load(code.at(strides, 8 * n), typ=_INDEX) for n in range(8)
    )
    room = code.external("malloc", _POINTER, _INDEX(2 * _DEPTH * (_PANEL + _COLUMNS) + 64))
    a_panel = code.at(room, code.and_(code.neg(code.ptrtoint(room, _INDEX)), _INDEX(63)))
    b_block = code.at(a_panel, 2 * _DEPTH * _PANEL)
    with (
        code.parts(count, 1) as (item, _),
        code.parts(columns, _COLUMNS) as (left, width),
        code.parts(inner, _DEPTH) as (first, depth),
    ):
        a, b, y = (code.at(start, (item, step)) for start, step in zip(starts, apart, strict=True))
        b = code.at(b, (left, b_column), (first, b_inner))
        spacing = code.shl(code.and_(code.add(depth, _INDEX(31)), _INDEX(-32)), _INDEX(1))
        with code.parts(width, _PANEL) as (column, wide):
            source, panel = code.at(b, (column, b_column)), code.at(b_block, (column, spacing))
            code.call(pack_b, [source, panel, b_column, b_inner, wide, depth])
        with code.parts(rows, _PANEL) as (top, height):
            source = code.at(a, (top, a_row), (first, a_inner))
            code.call(pack_a, [source, a_panel, a_row, a_inner, height, depth])
            with (
                code.parts(width, _PANEL) as (column, wide),
                code.parts(height, _TALL) as (row, tall),
            ):
                panels = code.at(a_panel, (row, 4)), code.at(b_block, (column, spacing))
                corner = code.at(y, (code.add(top, row), y_row), (code.add(left, column), 4))
                code.call(tile, [*panels, corner, y_row, tall, wide, depth, first])
    code.external("free", ir.VoidType(), room)
    code.ret_void()


def _tile(module: Any) -> Any:
    """Rows of one panel times all of another. Past the first block, it adds to what is there."""
    code = _Code(module, "tile", [_POINTER] * 3 + [_INDEX] * 5)
    a, b, y, y_row, tall, wide, depth, first = code.function.args
    sums = {(row, half): code.alloca(_FLOATS) for row in range(_TALL) for half in (0, 16)}
    for total in sums.values():
        code.store(_FLOATS(None), total)
    with code.parts(code.mul(depth, _INDEX(_LINE // 2)), _LINE) as (line, _):
        columns = {half: code.load(code.at(b, line, 4 * half), typ=_BFLOATS) for half in (0, 16)}
        for row in range(_TALL):
            pair = code.spread(code.load(code.at(a, line, 4 * row), typ=_WORD), 16)
            for half, pairs in columns.items():
                operands = code.load(sums[row, half]), pairs, code.bitcast(pair, _BFLOATS)
                more = code.external("llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, *operands)
                code.store(more, sums[row, half])
    masks = {half: code.first_lanes(code.sub(wide, _INDEX(half)), 16) for half in (0, 16)}
    for row in range(_TALL):
        with code.if_then(code.icmp_signed("<", _INDEX(row), tall), likely=True):
            places = {half: code.at(y, (y_row, row), 4 * half) for half in masks}
            with code.if_then(code.icmp_signed(">", first, _INDEX(0))):
                for half, place in places.items():
                    earlier = code.load_where(masks[half], place, _FLOATS)
                    code.store(code.fadd(earlier, code.load(sums[row, half])), sums[row, half])
            for half, place in places.items():
                code.store_where(masks[half], place, code.load(sums[row, half]))
    code.ret_void()
    return code.function


def _packer(module: Any, stored: str) -> Any:
    """Fills a panel from `count` rows or columns of `depth` numbers, and pads it with zeros."""
    kind, size = _STORED[stored]
    code = _Code(module, f"pack_{stored}", [_POINTER] * 2 + [_INDEX] * 4)
    source, panel, across, along, count, depth = code.function.args

    def rounded(place: Any, numbers: Any) -> Any:
        values = code.load_where(code.first_lanes(numbers, 32), place, ir.VectorType(kind, 32))
        if stored == "H":
            return values
        values = code.fpext(values, ir.VectorType(ir.FloatType(), 32))
        low, high = (code.picked(values, values, range(n, n + 16)) for n in (0, 16))
        narrow = code.external("llvm.x86.avx512bf16.cvtne2ps2bf16.512", _BFLOATS, high, low)
        return code.bitcast(narrow, _HALVES)

    def unless_past(index: Any, end: Any, numbers: Any) -> Any:
        return code.select(code.icmp_signed("<", index, end), numbers, _INDEX(0))

    # NumPy gives an axis of size 1 the stride 0.
    tests = (code.icmp_signed("==", x, _INDEX(n)) for x, n in ((along, size), (depth, 1)))
    with code.if_else(code.or_(*tests)) as (neighbours, apart):
        # Pairs lie side by side already: transpose 16 × 16 of them at a time.
        with neighbours, code.parts(_INDEX(_PANEL), 16) as (top, _):  # noqa: SIM117
            with code.parts(depth, 32) as (start, deep):
                rows = [code.add(top, _INDEX(n)) for n in range(16)]
                places = (code.at(source, (row, across), (start, size)) for row in rows)
                lines = [
                    code.bitcast(rounded(place, unless_past(row, count, deep)), _WORDS)
                    for row, place in zip(rows, places, strict=True)
                ]
                for _ in range(4):
                    lines = [x for n in range(8) for x in code.zipped(lines[n], lines[n + 8])]
                for n, line in enumerate(lines):
                    code.store(line, code.at(panel, (start, _LINE // 2), (top, 4), n * _LINE))
        with apart, code.parts(depth, 2) as (start, deep):
            even = rounded(place := code.at(source, (start, along)), count)
            odd = rounded(code.at(place, along), unless_past(_INDEX(1), deep, count))
            for n, half in enumerate(code.zipped(even, odd)):
                code.store(half, code.at(panel, (start, _LINE // 2), 64 * n))
    code.ret_void()
    return code.function


class _Code(ir.IRBuilder):  # type: ignore[misc]
    """A function that is being written, with shorter ways to say what these ones need."""

    def __init__(self, module: Any, name: str, parameters: Sequence[Any]) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
        super().__init__(function.append_basic_block())

    @contextmanager
    def parts(self, total: Any, step: int) -> Iterator[tuple[Any, Any]]:
        """A loop over 0 to `total`, which gives the start and the size of each part."""
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed(">", total, _INDEX(0)), body, after)
        self.position_at_end(body)
        left = self.sub(total, start := self.phi(_INDEX))
        yield start, self.select(self.icmp_signed("<", left, _INDEX(step)), left, _INDEX(step))
        start.add_incoming(_INDEX(0), before)
        start.add_incoming(following := self.add(start, _INDEX(step)), self.block)
        self.cbranch(self.icmp_signed("<", following, total), body, after)
        self.position_at_end(after)

    def at(self, place: Any, *offsets: Any) -> Any:
        """So many bytes on. An offset may be a pair: (index, stride)."""
        for offset in offsets:
            factors = offset if isinstance(offset, tuple) else [offset]
            values = [_INDEX(x) if isinstance(x, int) else x for x in factors]
            size = self.mul(*values) if len(values) == 2 else values[0]
            place = self.gep(place, [size], source_etype=ir.IntType(8))
        return place

    def external(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [x.type for x in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.call(function, arguments)

    def picked(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(_WORD, len(lanes))(list(lanes)))

    def zipped(self, first: Any, second: Any) -> list[Any]:
        """Their numbers in turn, as two vectors."""
        count = first.type.count
        lanes = [lane + side for lane in range(count) for side in (0, count)]
        return [self.picked(first, second, half) for half in (lanes[:count], lanes[count:])]

    def spread(self, value: Any, count: int) -> Any:
        one = self.insert_element(ir.VectorType(value.type, count)(None), value, _WORD(0))
        return self.picked(one, one, [0] * count)

    def first_lanes(self, number: Any, count: int) -> Any:
        lanes = ir.VectorType(short := ir.IntType(16), count)(list(range(count)))
        return self.icmp_signed("<", lanes, self.spread(self.trunc(number, short), count))

    def load_where(self, mask: Any, place: Any, kind: Any) -> Any:
        name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
        return self.external(name, kind, place, _WORD(1), mask, kind(None))

    def store_where(self, mask: Any, place: Any, values: Any) -> None:
        self.external("llvm.masked.store.v16f32.p0", ir.VoidType(), values, place, _WORD(1), mask)
