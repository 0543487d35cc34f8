"""Each head's effect on a task, and the few heads that carry it: its circuit."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qkov.analyses.patching.batch import PATCH_SITES, PatchSite
from qkov.analyses.patching.measure import Effect, Measurements, SiteTrial, Trial
from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.patching.schema import HEADS
from qkov.circuits.components import Head
from qkov.store.table import Rows

# Shares of the gap.
CLEAR_EFFECT = 0.05
ENOUGH_KEPT = 0.8


class HeadCircuit(NamedTuple):
    """The shares are None if no circuit was looked for."""

    heads: list[Head]
    kept: float | None
    kept_empty: float | None  # with no head at all


NO_CIRCUIT = HeadCircuit([], kept=None, kept_empty=None)


def strongest(effects: Mapping[Trial, Effect], count: int) -> list[Trial]:
    return sorted(effects, key=lambda trial: -abs(effects[trial].effect))[:count]


def with_priority(
    estimates: Mapping[Trial, Effect], favoured: Mapping[Trial, Effect], places: int, budget: int
) -> list[Trial]:
    """The strongest trials, with so many of the places kept for the favoured ones."""
    first = strongest(favoured, places)
    taken = set(first)
    others = {trial: effect for trial, effect in estimates.items() if trial not in taken}
    return first + strongest(others, budget - len(first))


def _outputs(effects: Mapping[SiteTrial, Effect]) -> dict[SiteTrial, Effect]:
    return {trial: effect for trial, effect in effects.items() if trial.site == "output"}


def _site_effects(
    measured: Measurements, sites: Sequence[PatchSite], budget: int, negligible: float
) -> dict[SiteTrial, Effect]:
    """If not all are run, estimates choose. Outputs decide the circuit, so they get a third."""
    every_trial = measured.every_site(sites)
    if len(every_trial) <= budget and not negligible:
        return measured.patch_sites(every_trial)
    estimates = measured.estimated_sites(sites)
    direct = measured.direct_shares  # where later heads undo a push, gradients miss what is left
    worth_running = {
        trial: estimate
        for trial, estimate in estimates.items()
        if max(abs(estimate.effect), abs(direct[trial.head])) >= negligible
    }
    chosen = with_priority(worth_running, _outputs(worth_running), math.ceil(budget / 3), budget)
    return estimates | measured.patch_sites(chosen)


def _find_circuit(
    measured: Measurements, outputs: Mapping[SiteTrial, Effect], most_heads: int
) -> HeadCircuit:
    """The heads with a clear effect, and then those that they need, until enough is kept.

    A head that others can stand in for has no clear effect, but without all of them nothing works.
    So two fifths of the places are left for such heads. If enough is kept with no head at all,
    none is credited with it.
    """
    kept_empty = measured.kept_empty()
    if kept_empty >= ENOUGH_KEPT:
        return HeadCircuit([], kept_empty, kept_empty)

    exact = {trial: effect for trial, effect in outputs.items() if effect.exact}
    ranked = strongest(exact, math.ceil(most_heads * 3 / 5))
    clear = [trial for trial in ranked if abs(exact[trial].effect) >= CLEAR_EFFECT]
    heads = [trial.head for trial in clear or ranked[:1]]

    best_heads = heads
    best_share = -math.inf
    while len(heads) <= min(most_heads, len(outputs)):
        kept = measured.kept(heads, ENOUGH_KEPT)
        if kept.share > best_share:
            best_heads = heads
            best_share = kept.share
        if kept.most_missed is None:
            break
        heads = [*heads, kept.most_missed]
    if not clear and best_share < kept_empty + CLEAR_EFFECT:
        return HeadCircuit([], kept_empty, kept_empty)
    return HeadCircuit(best_heads, best_share, kept_empty)


def patch_heads(
    measured: Measurements, wanted: Sequence[str], params: PatchingParams
) -> tuple[Rows, HeadCircuit]:
    """The rows of patching/heads for the wanted sites."""
    sites = [site for site in PATCH_SITES if site in wanted]
    budget = measured.model.arch.resolve_auto("patching.budget", params.budget)
    effects = _site_effects(measured, sites, budget, params.negligible)
    circuit = NO_CIRCUIT
    if "output" in sites:
        circuit = _find_circuit(measured, _outputs(effects), 20)
    direct = measured.direct_shares
    rows = [
        {
            "task": measured.name,
            **trial.head._asdict(),
            "site": trial.site,
            **effects[trial]._asdict(),
            "direct": direct[trial.head],
            "in_circuit": trial.head in circuit.heads,
        }
        for trial in measured.every_site(sites)
    ]
    return HEADS.rows(rows), circuit
