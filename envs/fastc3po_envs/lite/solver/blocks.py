"""Solves a positive definite system of 6 x 6 cells, of which few are filled, as L D Lᵀ.

Only the lower triangle is kept, and the last block is eliminated first. A cell's rows are padded,
so that a CPU takes each in one instruction.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, disjoint, inlined
from fastc3po_envs.lite.records import LANES, Record

Six = tuple[float, float, float, float, float, float]


@inlined
def six(array: np.ndarray) -> Six:
    return array[0], array[1], array[2], array[3], array[4], array[5]


@inlined
def store_six(array: np.ndarray, values: Six) -> None:
    array[0], array[1], array[2], array[3], array[4], array[5] = values


@inlined
def whole_lanes(count: int) -> int:
    """Rounded up, so that a loop of this length leaves a CPU no odd turns to take one by one."""
    return (count + LANES - 1) // LANES * LANES


@inlined
def clear(matrix: np.ndarray) -> None:
    for row in range(6):
        for column in range(LANES):
            matrix[row, column] = 0.0


@compiled
def solve_blocks(cells: np.ndarray, tally: Record, car_alone: bool) -> None:
    """From the cells' entries and the blocks' forces, find the blocks' values."""
    blocks, count = tally.blocks, tally.block_count
    for block in range(count):
        store_six(blocks[block].values, six(blocks[block].force))
        for column in range(block + 1):
            cell = cells[block, column]
            cell.in_factor = cell.filled
            if cell.filled:
                for row in range(6):
                    for lane in range(LANES):
                        cell.factor[row, lane] = cell.entries[row, lane]

    for last in range(count - 1, -1, -1):
        pivot = cells[last, last].factor
        if car_alone and last == 1:
            scaled = _divide(pivot, _eliminate_joints(pivot, six(blocks[last].values)))
        else:
            _factorise(pivot)
            scaled = _divide(pivot, _forward(pivot, six(blocks[last].values)))
        store_six(blocks[last].values, scaled)
        for block in range(last):
            if not cells[last, block].in_factor:
                continue
            coupling, values = cells[last, block].factor, blocks[block].values
            _forward_columns(pivot, coupling, tally.scaled)
            for lane in range(6):
                values[lane] -= _dot(scaled, _column(coupling, lane))
            for column in range(block + 1):
                if cells[last, column].in_factor:
                    target = cells[block, column]
                    if not target.in_factor:
                        target.in_factor = True
                        clear(target.factor)
                    _take_off(target.factor, tally.scaled, cells[last, column].factor)

    for block in range(count):
        pivot, values = cells[block, block].factor, blocks[block].values
        for earlier in range(block):
            if cells[block, earlier].in_factor:
                coupling, known = cells[block, earlier].factor, six(blocks[earlier].values)
                for row in range(6):
                    values[row] -= pivot[row, row] * _dot(six(coupling[row]), known)
        if car_alone and block == 1:
            values[3] -= pivot[4, 3] * values[4]
            values[2] -= pivot[4, 2] * values[4] + pivot[3, 2] * values[3]
        else:
            store_six(values, _backward(pivot, six(values)))


@inlined
def _factorise(m: np.ndarray) -> None:
    """Below its diagonal goes L, and on it the inverse of D. Loops would go through memory."""
    # Rows are a to f. Each turn takes a column, and takes it off all that is to its right.
    b0, c0, d0, e0, f0 = m[1, 0], m[2, 0], m[3, 0], m[4, 0], m[5, 0]
    p0 = _inverse(m[0, 0])
    b, c, d, e, f = b0 * p0, c0 * p0, d0 * p0, e0 * p0, f0 * p0
    c1, d1, e1, f1 = m[2, 1] - c * b0, m[3, 1] - d * b0, m[4, 1] - e * b0, m[5, 1] - f * b0
    c2, d2, e2, f2 = m[2, 2] - c * c0, m[3, 2] - d * c0, m[4, 2] - e * c0, m[5, 2] - f * c0
    d3, e3, f3 = m[3, 3] - d * d0, m[4, 3] - e * d0, m[5, 3] - f * d0
    e4, f4, f5 = m[4, 4] - e * e0, m[5, 4] - f * e0, m[5, 5] - f * f0
    p1 = _inverse(m[1, 1] - b * b0)
    m[1, 0], m[2, 0], m[3, 0], m[4, 0], m[5, 0] = b, c, d, e, f

    m[2, 1], m[3, 1], m[4, 1], m[5, 1] = c, d, e, f = c1 * p1, d1 * p1, e1 * p1, f1 * p1
    d2, e2, f2, d3, e3, f3 = (
        d2 - d * c1,
        e2 - e * c1,
        f2 - f * c1,
        d3 - d * d1,
        e3 - e * d1,
        f3 - f * d1,
    )
    e4, f4, f5, p2 = e4 - e * e1, f4 - f * e1, f5 - f * f1, _inverse(c2 - c * c1)

    m[3, 2], m[4, 2], m[5, 2] = d, e, f = d2 * p2, e2 * p2, f2 * p2
    e3, f3, e4, f4, f5 = e3 - e * d2, f3 - f * d2, e4 - e * e2, f4 - f * e2, f5 - f * f2
    p3 = _inverse(d3 - d * d2)

    m[4, 3], m[5, 3] = e, f = e3 * p3, f3 * p3
    f4, f5, p4 = f4 - f * e3, f5 - f * f3, _inverse(e4 - e * e3)

    m[5, 4] = f = f4 * p4
    m[0, 0], m[1, 1], m[2, 2], m[3, 3], m[4, 4], m[5, 5] = p0, p1, p2, p3, p4, _inverse(f5 - f * f4)


@inlined
def _eliminate_joints(m: np.ndarray, values: Six) -> Six:
    """`_factorise` and `_forward`, sooner, where only the caster's joints act on each other."""
    p2 = _inverse(m[2, 2])
    d, e = m[3, 2] * p2, m[4, 2] * p2
    p3, e3 = _inverse(m[3, 3] - d * m[3, 2]), m[4, 3] - e * m[3, 2]
    p4 = _inverse(m[4, 4] - e * m[4, 2] - e3 * e3 * p3)
    m[3, 2], m[4, 2], m[4, 3] = d, e, e3 * p3
    m[0, 0], m[1, 1], m[2, 2], m[3, 3], m[4, 4] = _inverse(m[0, 0]), _inverse(m[1, 1]), p2, p3, p4
    fourth = values[3] - d * values[2]
    return (
        values[0],
        values[1],
        values[2],
        fourth,
        values[4] - e * values[2] - e3 * p3 * fourth,
        0.0,
    )


@inlined
def _inverse(pivot: float) -> float:
    return 1.0 / max(pivot, 1e-20)


@inlined
def _forward(m: np.ndarray, values: Six) -> Six:
    a, b, c, d, e, f = values
    b -= m[1, 0] * a
    c -= m[2, 0] * a + m[2, 1] * b
    d -= m[3, 0] * a + m[3, 1] * b + m[3, 2] * c
    e -= m[4, 0] * a + m[4, 1] * b + m[4, 2] * c + m[4, 3] * d
    f -= m[5, 0] * a + m[5, 1] * b + m[5, 2] * c + m[5, 3] * d + m[5, 4] * e
    return a, b, c, d, e, f


@inlined
def _backward(m: np.ndarray, values: Six) -> Six:
    a, b, c, d, e, f = values
    e -= m[5, 4] * f
    d -= m[5, 3] * f + m[4, 3] * e
    c -= m[5, 2] * f + m[4, 2] * e + m[3, 2] * d
    b -= m[5, 1] * f + m[4, 1] * e + m[3, 1] * d + m[2, 1] * c
    a -= m[5, 0] * f + m[4, 0] * e + m[3, 0] * d + m[2, 0] * c + m[1, 0] * b
    return a, b, c, d, e, f


@inlined
def _divide(m: np.ndarray, values: Six) -> Six:
    a, b, c, d, e, f = values
    return a * m[0, 0], b * m[1, 1], c * m[2, 2], d * m[3, 3], e * m[4, 4], f * m[5, 5]


@disjoint
def _forward_columns(pivot: np.ndarray, matrix: np.ndarray, scaled: np.ndarray) -> None:
    """`matrix` is divided by L. `scaled` is that, divided by D."""
    for lane in range(LANES):
        column = _forward(pivot, _column(matrix, lane))
        _store_column(matrix, lane, column)
        _store_column(scaled, lane, _divide(pivot, column))


@disjoint
def _take_off(matrix: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """matrix -= aᵀ b"""
    for lane in range(LANES):
        for row in range(6):
            matrix[row, lane] -= _dot(_column(a, row), _column(b, lane))


@inlined
def _column(m: np.ndarray, lane: int) -> Six:
    return m[0, lane], m[1, lane], m[2, lane], m[3, lane], m[4, lane], m[5, lane]


@inlined
def _store_column(m: np.ndarray, lane: int, values: Six) -> None:
    m[0, lane], m[1, lane], m[2, lane], m[3, lane], m[4, lane], m[5, lane] = values


@inlined
def _dot(a: Six, b: Six) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + a[5] * b[5]
