"""Solves the tiles' positive definite system.

Tiles are eliminated in order, each by Gauss-Jordan's method on its columns. Among many things, most
do not act on each other, and their cells are passed over.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined
from fastc3po_envs.lite.backend.lanes import Lanes, load, mask_of, put, select
from fastc3po_envs.lite.records import Record


@compiled
def solve_tiles(tiles: np.ndarray, cells: np.ndarray, count: int) -> None:
    """From the cells' entries and the tiles' forces, find the tiles' values."""
    if count == 1:  # The commonest case loses most of its loops.
        _solve(tiles, cells, 1)
    elif count == 2:
        _solve(tiles, cells, 2)
    else:
        _solve(tiles, cells, count)


@inlined
def _solve(tiles: np.ndarray, cells: np.ndarray, count: int) -> None:
    for tile in range(count):
        put(tiles[tile].values, load(tiles[tile].force))
        for other in range(count):
            cell = cells[tile, other]
            cell.in_reduced = cell.filled
            for column in range(tiles[tile].used if cell.filled else 0):
                put(cell.reduced[column], load(cell.entries[column]))

    for tile in range(count):
        _divide(tiles, cells, tile, count)
        size = tiles[tile].used
        for other in range(tile + 1, count):
            if cells[tile, other].in_reduced:
                pushes = cells[tile, other].reduced
                _take_off(tiles[other].values, pushes, tiles[tile].values, size)
                for later in range(tile + 1, count):
                    if cells[later, tile].in_reduced:
                        target, amounts = cells[later, other], cells[later, tile].reduced
                        for column in range(tiles[later].used):
                            if not target.in_reduced:
                                put(target.reduced[column], 0.0)
                            _take_off(target.reduced[column], pushes, amounts[column], size)
                        target.in_reduced = True

    for later in range(count - 1, 0, -1):
        for tile in range(later):
            if cells[later, tile].in_reduced:
                moves = cells[later, tile].reduced
                _take_off(tiles[tile].values, moves, tiles[later].values, tiles[later].used)


@inlined
def _divide(tiles: np.ndarray, cells: np.ndarray, tile: int, count: int) -> None:
    """The tile's values, and its part of each later column, by its own cell."""
    own, values, size = cells[tile, tile].reduced, tiles[tile].values, tiles[tile].used
    scales, diagonal = 0.0, own[0, 0]
    for pivot in range(size):
        inverse, is_pivot, after = 1.0 / diagonal, mask_of(1 << pivot), min(pivot + 1, size - 1)
        # The next division need not wait for the columns to pass through memory.
        diagonal = own[after, after] - own[pivot, after] * own[after, pivot] * inverse
        shares = select(is_pivot, 0.0, load(own[pivot])) * inverse
        scales = select(is_pivot, inverse, scales)
        for column in range(pivot + 1, size):
            _eliminate(own[column], shares, pivot)
        _eliminate(values, shares, pivot)
        for later in range(tile + 1, count):
            for column in range(_columns(cells[later, tile], tiles[later])):
                _eliminate(cells[later, tile].reduced[column], shares, pivot)

    put(values, load(values) * scales)
    for later in range(tile + 1, count):
        columns = cells[later, tile].reduced
        for column in range(_columns(cells[later, tile], tiles[later])):
            put(columns[column], load(columns[column]) * scales)


@inlined
def _columns(cell: Record, tile: Record) -> int:
    return tile.used if cell.in_reduced else 0


@inlined
def _eliminate(column: np.ndarray, shares: Lanes, pivot: int) -> None:
    put(column, load(column) - shares * column[pivot])


@inlined
def _take_off(target: np.ndarray, columns: np.ndarray, amounts: np.ndarray, count: int) -> None:
    rest = load(target)
    for column in range(count):
        rest = rest - load(columns[column]) * amounts[column]
    put(target, rest)
