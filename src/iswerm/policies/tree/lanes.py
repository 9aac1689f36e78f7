"""Sums are kept in lanes: one per action, one that counts rows, and padding to a multiple of 4.

Numba's loops over so few numbers spend their time on setting up. These operations, for use in
kernels, handle four lanes with one vector instruction. Each is called as
`operation(target, at, source, start, count)` on C-ordered float64 arrays, and changes
`target.flat[at : at + count]` by `source.flat[start : start + count]`, with `count` >= 4.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def lanes_for(n_actions: int) -> int:
    return n_actions // 4 * 4 + 4


def _operation(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        before, loop, after = (
            builder.block,
            builder.append_basic_block(),
            builder.append_basic_block(),
        )
        builder.branch(loop)
        builder.position_at_end(loop)
        lane = builder.phi(ir.IntType(64))

        def address(argument: int) -> Any:
            data = builder.extract_value(values[argument], data_field(argument))
            first = builder.gep(data, [builder.add(values[argument + 1], lane)])
            return builder.bitcast(first, ir.VectorType(ir.DoubleType(), 4).as_pointer())

        def data_field(argument: int) -> Any:
            return context.data_model_manager[signature.args[argument]].get_field_position("data")

        old, new = builder.load(address(0), align=8), builder.load(address(2), align=8)
        builder.store(combine(builder, old, new), address(0), align=8)
        following = builder.add(lane, lane.type(4))
        lane.add_incoming(lane.type(0), before)
        lane.add_incoming(following, loop)
        builder.cbranch(builder.icmp_signed("<", following, values[4]), loop, after)
        builder.position_at_end(after)
        return context.get_dummy_value()

    @intrinsic
    def operation(typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
        return types.void(target, types.int64, source, types.int64, types.int64), generate

    return operation


add_lanes = _operation(lambda builder, old, new: builder.fadd(old, new))
subtract_lanes = _operation(lambda builder, old, new: builder.fsub(old, new))
copy_lanes = _operation(lambda builder, old, new: new)
