"""Chooses what is too large to copy, or to publish. Pure."""

from collections import Counter, defaultdict
from collections.abc import Mapping

# The choice moves down to a folder or file that holds at least this much of the one above.
_DOMINANT = 0.8


def too_large(sizes: Mapping[str, int], budget: int) -> set[str]:
    """Few and deep paths, without which these files fit in the budget."""
    totals: Counter[str] = Counter()
    inside: dict[str, set[str]] = defaultdict(set)
    for path, size in sizes.items():
        while path:
            totals[path] += size
            above = path.rpartition("/")[0]
            inside[above].add(path)
            path = above
    chosen: set[str] = set()
    excess = sum(sizes.values()) - budget
    while excess > 0:
        path = max(inside[""], key=totals.__getitem__)
        while inside[path]:
            largest = max(inside[path], key=totals.__getitem__)
            if totals[largest] < _DOMINANT * totals[path]:
                break
            path = largest
        chosen.add(path)
        size = totals[path]
        excess -= size
        while path:
            totals[path] -= size
            path = path.rpartition("/")[0]
    return chosen


def excess(growth: Mapping[str, int], room: int) -> set[str]:
    """The fewest paths without whose growth the rest fits in the room."""
    over, chosen = sum(growth.values()) - max(0, room), set()
    for path in (
        sorted(growth, key=lambda path: (growth[path], path), reverse=True) if over > 0 else ()
    ):
        if over <= 0:
            break
        chosen.add(path)
        over -= growth[path]
    return chosen
