"""Local search over ordered candidates, with few evaluations. `compute_error(index)` should cache its results."""

from collections.abc import Callable


def get_middle_indices(candidate_count: int) -> range:
    """Return the one or two indices at which `hill_climb` starts."""
    return range(max(candidate_count // 2 - 1, 0), candidate_count // 2 + 1)


def hill_climb(compute_error: Callable[[int], float], candidate_count: int, min_gain: float = 0.0) -> int:
    """Step away from the middle while each step lowers the error by the fraction `min_gain`. Return the best index.

    >>> hill_climb(lambda index: abs(index - 1), 7)
    1
    """
    path = sorted(get_middle_indices(candidate_count), key=compute_error, reverse=True)
    while len(path) > 1 and compute_error(path[-1]) < (1 - min_gain) * compute_error(path[-2]):
        next_index = 2 * path[-1] - path[-2]
        if not 0 <= next_index < candidate_count:
            break
        path.append(next_index)
    return min(path, key=compute_error)


def get_coarse_indices(candidate_count: int) -> range:
    """Return every second index from the middle up, at which `search_coarse_to_fine` starts."""
    return range(get_middle_indices(candidate_count)[0], candidate_count, 2)


def search_coarse_to_fine(compute_error: Callable[[int], float], candidate_count: int) -> int:
    """Descend from the best coarse index to a local minimum. This costs more than `hill_climb`, but tolerates noise.

    >>> search_coarse_to_fine([9, 9, 5, 6, 6, 3, 2].__getitem__, 7)
    6
    """
    best = min(get_coarse_indices(candidate_count), key=compute_error)
    while True:
        neighbour = min(range(max(best - 1, 0), min(best + 2, candidate_count)), key=compute_error)
        if not compute_error(neighbour) < compute_error(best):
            return best
        best = neighbour
