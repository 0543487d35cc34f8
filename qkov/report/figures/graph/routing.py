"""Lines along a grid that go round boxes, and keep out of each other's way.

Lines into the same input merge, as the model sums them. Each line is the cheapest way, by A*,
from what already leads to its input back to its sender.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

Point = tuple[int, int]  # on the grid, with y upward
Step = tuple[int, int]
Heading = tuple[Point, Step]  # a point, and the step that led to it
Route = list[Point]

UP, DOWN, LEFT, RIGHT = (0, 1), (0, -1), (-1, 0), (1, 0)
TURNS = {UP: (LEFT, RIGHT), DOWN: (LEFT, RIGHT), LEFT: (UP, DOWN), RIGHT: (UP, DOWN)}
ARROW_STEPS = 2  # a line runs straight for so long before it arrives

# Costs, beside 1 for a step.
BEND = 5
CROSSING = 7
OVERLAP = 300  # dear, but possible, so that there is always a way
BESIDE_BOX = 0.6
OFF_CENTRE = 0.5  # for each step from the middle of a box's top or bottom
OFF_CENTRE_UPRIGHT = 1.2  # the same for its sides, which are shorter
SHARED_STEP = 0.4
LEAVING = {UP: 0, LEFT: 3, RIGHT: 3, DOWN: 14}  # by the side of the box
ARRIVING = {DOWN: 0, LEFT: 3, RIGHT: 3, UP: 14}


class Rect(NamedTuple):
    left: int
    bottom: int
    right: int
    top: int

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    def points(self, margin: int = 0) -> Iterator[Point]:
        for x in range(self.left - margin, self.right + margin + 1):
            for y in range(self.bottom - margin, self.top + margin + 1):
                yield x, y

    def ports(self) -> Iterator[tuple[Point, Step, float]]:
        """Each point of the outline but the corners, the way out, and the cost of its place."""
        for x in range(self.left + 1, self.right):
            cost = OFF_CENTRE * abs(x - self.middle)
            yield (x, self.top), UP, cost
            yield (x, self.bottom), DOWN, cost
        for y in range(self.bottom + 1, self.top):
            cost = OFF_CENTRE_UPRIGHT * abs(y - (self.bottom + self.top) / 2)
            yield (self.left, y), LEFT, cost
            yield (self.right, y), RIGHT, cost

    def distance(self, point: Point) -> int:
        x, y = point
        return max(self.left - x, 0, x - self.right) + max(self.bottom - y, 0, y - self.top)


class Start(NamedTuple):
    cost: float
    step: Step
    route: Route  # from the receiver, as far as it is already decided


def _moved(point: Point, step: Step, times: int = 1) -> Point:
    return point[0] + times * step[0], point[1] + times * step[1]


def _is_level(step: Step) -> bool:
    return step[1] == 0


class Router:
    def __init__(self, area: Rect, boxes: list[Rect]) -> None:
        self.free = set(area.points()).difference(*(box.points() for box in boxes))
        self.beside_box = {point for box in boxes for point in box.points(margin=1)}
        self.taken: set[tuple[Point, bool]] = set()  # by a level line, or by an upright one
        self.routes_into: dict[Hashable, list[Route]] = defaultdict(list)

    def _cost(self, point: Point, step: Step) -> float:
        cost = 1 + BESIDE_BOX * (point in self.beside_box)
        if (point, _is_level(step)) in self.taken:
            return cost + OVERLAP
        return cost + CROSSING * ((point, not _is_level(step)) in self.taken)

    def _arrivals(self, receiver: Rect) -> Iterator[Start]:
        for port, step, cost in receiver.ports():
            arrow = [_moved(port, step, times) for times in range(ARROW_STEPS + 1)]
            if self.free.issuperset(arrow[1:]):
                cost += sum(self._cost(point, step) for point in arrow)
                cost += OVERLAP * ((arrow[1], not _is_level(step)) in self.taken)
                yield Start(cost + ARRIVING[step], step, arrow)

    def _junctions(self, target: Hashable) -> Iterator[Start]:
        for route in self.routes_into[target]:
            for length in range(ARROW_STEPS, len(route) - 1):
                (x, y), (last_x, last_y) = route[length], route[length - 1]
                yield Start(SHARED_STEP * length, (x - last_x, y - last_y), route[: length + 1])

    def _cheapest(self, starts: list[Start], sender: Rect) -> Route:
        exits = {
            (port, (-step[0], -step[1])): cost + LEAVING[step]
            for port, step, cost in sender.ports()
        }
        queue = [
            (cost + sender.distance(route[-1]), cost, step, route) for cost, step, route in starts
        ]
        heapq.heapify(queue)
        seen: set[Heading] = set()
        while True:
            _, cost, step, route = heapq.heappop(queue)
            point = route[-1]
            if (point, step) in exits:
                return route
            if (point, step) in seen:
                continue
            seen.add((point, step))
            for way in (step, *TURNS[step]):
                ahead = _moved(point, way)
                if (ahead, way) in seen or not (ahead in self.free or (ahead, way) in exits):
                    continue
                total = cost + self._cost(ahead, way) + BEND * (way != step)
                total += exits.get((ahead, way), 0)
                heapq.heappush(queue, (total + sender.distance(ahead), total, way, [*route, ahead]))

    def route(self, sender: Rect, receiver: Rect, target: Hashable) -> Route:
        """From the sender's outline to the receiver's. Lines with the same target merge."""
        starts = list(self._junctions(target)) or list(self._arrivals(receiver))
        route = self._cheapest(starts, sender)
        self.routes_into[target].append(route)
        for point, following in pairwise(route):
            is_level = point[1] == following[1]
            self.taken |= {(point, is_level), (following, is_level)}
        # Nothing may cross the arrowhead, or arrive so near that their letters touch.
        self.taken |= {(route[1], True), (route[1], False)}
        for step in TURNS:
            self.taken.add((_moved(route[0], step), not _is_level(step)))
        return route[::-1]
