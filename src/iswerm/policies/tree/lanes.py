"""Sums are kept in lanes: one per action, one that counts rows, and padding to a multiple of 4.

Numba's loops over so few numbers spend their time on setting up. These operations, for use in
kernels, handle four lanes with one vector instruction. Each is called as
`operation(target, at, source, start, count)` on C-ordered float64 arrays, and changes
`target.flat[at : at + count]` by `source.flat[start : start + count]`, with `count` >= 4.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def lanes_for(n_actions: int) -> int:
    return n_actions // 4 * 4 + 4


_INT, _VECTOR = ir.IntType(64), ir.VectorType(ir.DoubleType(), 4)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = builder.extract_value(array, context.data_model_manager[kind].get_field_position("data"))
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@contextmanager
def _by_fours(builder: Any, count: Any) -> Iterator[Any]:
    """A loop over 0, 4, 8, ... below `count`, which runs at least once."""
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    lane = builder.phi(_INT)
    yield lane
    following = builder.add(lane, _INT(4))
    lane.add_incoming(_INT(0), before)
    lane.add_incoming(following, loop)
    builder.cbranch(builder.icmp_signed("<", following, count), loop, after)
    builder.position_at_end(after)


def _operation(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with _by_fours(builder, values[4]) as lane:
            target, source = (
                _address(
                    context, builder, signature.args[i], values[i], builder.add(values[i + 1], lane)
                )
                for i in (0, 2)
            )
            old, new = builder.load(target, align=8), builder.load(source, align=8)
            builder.store(combine(builder, old, new), target, align=8)
        return context.get_dummy_value()

    @intrinsic
    def operation(typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
        return types.void(target, types.int64, source, types.int64, types.int64), generate

    return operation


add_lanes = _operation(lambda builder, old, new: builder.fadd(old, new))
subtract_lanes = _operation(lambda builder, old, new: builder.fsub(old, new))
copy_lanes = _operation(lambda builder, old, new: new)


@intrinsic
def best_leaves(typing: Any, sums: Any, part: Any, whole: Any, actions: Any) -> Any:
    """The best action's sum in the lanes at `part`, and in those at `whole` less those."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, first, second, count = values
        integers, nothing = ir.VectorType(_INT, 4), _VECTOR([-math.inf] * 4)

        def greater(one: Any, other: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", one, other), one, other)

        def shuffled(one: Any, other: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(one, other, ir.VectorType(ir.IntType(32), 4)(order))

        bests = [cgutils.alloca_once_value(builder, nothing) for _ in range(2)]
        with _by_fours(builder, count) as lane:
            inside, total = (
                builder.load(
                    _address(context, builder, sums, array, builder.add(at, lane)), align=8
                )
                for at in (first, second)
            )
            left = builder.insert_element(integers(None), builder.sub(count, lane), _INT(0))
            is_action = builder.icmp_signed(
                "<", integers([0, 1, 2, 3]), shuffled(left, left, [0] * 4)
            )
            for best, found in zip(bests, (inside, builder.fsub(total, inside)), strict=True):
                found = builder.select(is_action, found, nothing)
                builder.store(greater(found, builder.load(best)), best)
        one, other = map(builder.load, bests)
        both = greater(shuffled(one, other, [0, 4, 2, 6]), shuffled(one, other, [1, 5, 3, 7]))
        both = greater(both, shuffled(both, both, [2, 3, 0, 1]))
        results = [builder.extract_element(both, _INT(i)) for i in range(2)]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.float64, 2)(sums, types.int64, types.int64, types.int64), generate
