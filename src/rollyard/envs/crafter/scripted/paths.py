"""Getting to places: by the cheapest way to walk, dig or bridge, and around what would hurt."""

from collections.abc import Collection, Hashable
from heapq import heappop, heappush

from rollyard.envs.crafter.engine.rules import (
    PLACINGS,
    SOURCES,
    WALKABLE,
    Action,
    Item,
    Kind,
    Material,
)
from rollyard.envs.crafter.scripted.grid import MOVES, STEPS, Cell, around, beside
from rollyard.envs.crafter.scripted.memory import PLANTS, UNSEEN, Memory

ANYWHERE = 1000
"""More than any route costs."""

_WALK, _GUESS, _DIG, _BRIDGE, _DANGER = 1, 2, 3, 5, 6
_REPLAN_EVERY = 12
_NEAR = 8
"""A search this short is cheap enough to make at every step."""


class Walker:
    """A path planner.

    It gives the next action on the way to something, or None if there is no way.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.spared: set[Cell] = set()
        """Cells that must not be dug."""
        self.costs: list[int] = []
        """By ground, with the things now held. Zero is for what cannot be crossed."""
        self._route: list[Cell] = []
        self._trip: Hashable = None
        self._planned_at = 0
        self._failed_at: dict[Hashable, int] = {}

    def prepare(self, spared: set[Cell]) -> None:
        """Work out the cost of each ground with what is now held. Call it before each step."""
        have, costs = self.memory.have, [0] * (UNSEEN + 1)
        for material, source in SOURCES.items():
            costs[material] = _DIG if source.tool is None or have[source.tool] else 0
        for material in WALKABLE:
            costs[material] = _WALK
        # The stone is dug up again, which leaves a path.
        costs[Material.WATER] = _BRIDGE if have[Item.STONE] and costs[Material.STONE] else 0
        costs[UNSEEN] = _GUESS
        self.costs, self.spared = costs, spared

    def use(self, trip: Hashable, cells: Collection[Cell], within: int = ANYWHERE) -> Action | None:
        """Go up to the nearest of the cells, face it, and `do`."""
        memory = self.memory
        if memory.ahead in cells:
            return Action.DO
        return self.go(trip, cells, within)

    def go(self, trip: Hashable, cells: Collection[Cell], within: int = ANYWHERE) -> Action | None:
        """Head for the nearest of the cells. `trip` is a name for it, so that its route is kept."""
        memory = self.memory
        if not cells or within <= 0:
            return None
        if not (trip == self._trip and self._route_holds(cells)):
            if within > _NEAR and memory.now < self._failed_at.get(trip, -ANYWHERE) + _NEAR:
                return None
            if not (route := self._search(cells, within)):
                self._failed_at[trip] = memory.now
                return None
            self._route, self._trip, self._planned_at = route, trip, memory.now
        return self.enter(self._route[-2])

    def enter(self, cell: Cell) -> Action:
        """Step onto a neighbouring cell, after clearing it or laying a stone in the water."""
        memory = self.memory
        if cell != memory.ahead or memory.is_free(cell):
            return MOVES[cell - memory.here]
        return Action.PLACE_STONE if memory.ground[cell] == Material.WATER else Action.DO

    def place(self, action: Action, cells: Collection[Cell]) -> Action | None:
        """Put something on one of the cells. Only a step toward open ground can face it."""
        memory = self.memory
        sites = [cell for cell in cells if self.can_enter(cell)]
        if memory.ahead in sites:
            is_ready = memory.ground[memory.ahead] in PLACINGS[action].on
            if is_ready and memory.ahead not in memory.creatures:
                return action
            return self.enter(memory.ahead)
        run_ups = {
            site - 2 * step: site - step
            for site in sites
            for step in STEPS
            if self.can_enter(site - step) and self.can_enter(site - 2 * step)
        }
        if memory.here in run_ups:
            return self.enter(run_ups[memory.here])
        return self.go(action, run_ups)

    def can_enter(self, cell: Cell) -> bool:
        memory = self.memory
        is_spared = cell in self.spared or cell == memory.plant
        return self.costs[memory.ground[cell]] > 0 and not is_spared

    def _route_holds(self, cells: Collection[Cell]) -> bool:
        """Advance along the planned route, and return whether it is still good."""
        memory, route = self.memory, self._route
        if route[-2] == memory.here:
            route.pop()
            if len(route) == 1:
                self._trip = None
                return False
        return (
            route[-1] == memory.here
            and route[0] in cells
            and memory.now < self._planned_at + _REPLAN_EVERY
            and self.can_enter(route[-2])
            and self._dangers().isdisjoint(route[-4:-1])
        )

    def _dangers(self) -> set[Cell]:
        """Return the cells where a zombie could strike, or a skeleton shoot."""
        memory, cells = self.memory, set()
        for cell, kind in memory.creatures.items():
            if kind is Kind.ZOMBIE:
                cells |= around([cell]) | {cell + 2 * step for step in STEPS}
            elif kind is Kind.SKELETON:
                for step in STEPS:
                    cells.update(memory.line_of_fire(cell, step))
            elif kind >= Kind.ARROW_LEFT:
                cells.update(memory.line_of_fire(cell, STEPS[kind - Kind.ARROW_LEFT]))
        return cells

    def _search(self, goals: Collection[Cell], within: int) -> list[Cell]:
        """Return the cheapest route by Dijkstra's search, from the goal back to the player."""
        memory, costs, dangers = self.memory, self.costs, self._dangers()
        ground, start = memory.ground, memory.here
        plants = [cell for cell, kind in memory.creatures.items() if kind in PLANTS]
        closed = {*self.spared, *plants, memory.plant}
        came_from, frontier = {start: start}, [(0, start)]
        while frontier:
            spent, cell = heappop(frontier)
            if spent >= within:
                break
            for onto in beside(cell):
                if onto in came_from:
                    continue
                came_from[onto] = cell
                if onto in goals:
                    route = [onto]
                    while route[-1] != start:
                        route.append(came_from[route[-1]])
                    return route
                if (cost := costs[ground[onto]]) and onto not in closed:
                    heappush(frontier, (spent + cost + _DANGER * (onto in dangers), onto))
        return []
