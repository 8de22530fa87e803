"""The time of communication, from the latency and the bandwidth of the links between cards.

Cards exchange data in *rounds*. In a round each card sends to all its peers at once, and waits
until it has heard from them all. There is no Program, nothing to tune, and no values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from farm.base.text import counted
from farm.device_sim import Profile
from farm.device_sim.scalars import ceil_div
from farm.kernels.kernel import check_device_memory
from farm.kernels.simulation import SimulatedKernel, Simulation
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.communication import ALL_REDUCE, ALL_TO_ALL
from farm.ops.outcome import Outcome
from farm.ops.params import by_name
from farm.ops.problem import Problem, ProblemData
from farm.ops.tile_forms import NamedTileForm, Tile

_TRIAL_S = 1e-4


class Round(NamedTuple):
    latency_us: float
    sending_us: float
    is_between_servers: bool = False


Rounds = Sequence[Round]


def time_us(rounds: Rounds) -> float:
    return sum(each.latency_us + each.sending_us for each in rounds)


def _in_server(chip: Profile, cards: int, bytes_to_each: float) -> Round:
    """In a full mesh each peer has its own link. Behind a switch the peers share all links."""
    links_to_each = chip.switched_links / (cards - 1) or 1
    return Round(
        chip.link_latency_us + (cards - 1) * chip.link_peer_us,
        bytes_to_each / (links_to_each * chip.link_gb_per_s * 1e3),
    )


def _between_servers(chip: Profile, servers: int, bytes_to_each: float) -> Round:
    """A card reaches the card in its place in each other server, all through its one port."""
    return Round(
        chip.network_latency_us + (servers - 1) * chip.link_peer_us,
        (servers - 1) * bytes_to_each / (chip.network_gb_per_s * 1e3),
        is_between_servers=True,
    )


def _spread(chip: Profile, cards: int) -> tuple[int, int]:
    """The fewest servers that hold the cards, and how many cards the fullest then has."""
    servers = ceil_div(cards, chip.server_cards)
    return servers, ceil_div(cards, servers)


def _summing(
    round_of: Callable[[Profile, int, float], Round], chip: Profile, parties: int, size_bytes: float
) -> Rounds:
    """A small tensor goes whole to every peer. Of a large one, each sums a part and returns it."""
    whole, in_parts = (round_of(chip, parties, size_bytes / parts) for parts in (1, parties))
    return min([whole], [in_parts, in_parts], key=time_us)


def all_reduce_rounds(chip: Profile, cards: int, size_bytes: int) -> Rounds:
    """Across servers, each card sums a part in its server and then with the other servers."""
    servers, together = _spread(chip, cards)
    if servers == 1:
        return _summing(_in_server, chip, cards, size_bytes)
    inside = [_in_server(chip, together, size_bytes / together)] if together > 1 else []
    return [*inside, *_summing(_between_servers, chip, servers, size_bytes / together), *inside]


def all_to_all_rounds(chip: Profile, cards: int, size_bytes: int) -> Rounds:
    """Across servers, the data first reaches the right server and then the right card."""
    servers, together = _spread(chip, cards)
    outside = [_between_servers(chip, servers, size_bytes / servers)] if servers > 1 else []
    inside = [_in_server(chip, together, size_bytes / together)] if together > 1 else []
    return outside + inside


@dataclass(frozen=True)
class LinkSimulation(Simulation):
    rounds: Rounds

    @property
    def latency_us(self) -> float:
        return sum(each.latency_us for each in self.rounds)

    @property
    def account(self) -> str:
        """Where the time goes, in words."""
        text = (
            f"The links' latency takes {self.latency_us:,.2f} us and sending takes "
            f"{time_us(self.rounds) - self.latency_us:,.2f} us, "
            f"in {counted(len(self.rounds), 'round')}."
        )
        if outside_us := time_us([each for each in self.rounds if each.is_between_servers]):
            text += f" The network between servers has {outside_us:,.2f} us of that."
        return f"{text} There is nothing to tune, and there are no values to check."

    def timed(self) -> Outcome:
        return self.known

    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        raise NotImplementedError("the other cards are not simulated")


class LinkKernel(SimulatedKernel):
    name = "links"
    takes_tile = takes_order = False
    tile_form = NamedTileForm((), "none", "a tile, but communication has none")
    choices = by_name()
    required = frozenset()

    def __init__(self, op: Op, rounds: Callable[[Profile, int, int], Rounds]) -> None:
        self.op, self._rounds = op, rounds

    def why_without(self, axis: str) -> str:
        return "communication has nothing to tune"

    def loop_axes(self, rank: int) -> str:
        return ""

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        return [()]

    def cost_s(self, case: Case, verify: bool) -> float:
        return _TRIAL_S

    def build(self, case: Case, chip: Profile, problem: Problem) -> LinkSimulation:
        check_device_memory(problem, chip)
        rounds = self._rounds(chip, case.params["cards"], problem.inputs[0].size_bytes)
        known = Outcome(
            status="unchecked",
            runtime_us=time_us(rounds),
            bound=_bound(rounds),
            program_hash=self.name,  # a problem has no other trial
        )
        return LinkSimulation(known, rounds)


def _bound(rounds: Rounds) -> str:
    loads_us = {"link_latency": sum(each.latency_us for each in rounds), "links": 0, "network": 0}
    for each in rounds:
        loads_us["network" if each.is_between_servers else "links"] += each.sending_us
    return max(loads_us, key=loads_us.__getitem__)


KERNELS = (LinkKernel(ALL_REDUCE, all_reduce_rounds), LinkKernel(ALL_TO_ALL, all_to_all_rounds))
