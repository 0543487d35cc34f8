"""Fitted descriptions of attention as they are stored, and the tables that they give."""

from dataclasses import dataclass, replace
from pathlib import Path

from qkov.circuits.architecture import Architecture
from qkov.circuits.arrays import Array
from qkov.circuits.circuit import Factor, FactoredCircuit, Tokens
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.lift import Lift
from qkov.measures.terms import TERMS, TOP_RUNG, Key, Plain, Product, Query
from qkov.runtime.errors import QkovError
from qkov.store import migration
from qkov.store.tensors import load_tensors, save_tensors

DESCRIPTION = Path("data/describe/description.safetensors")
# The terms take a token's rarity as its distance from the usual, in steps, and two steps at most.
USUAL_RARITY = 7.0  # in nats
RARITY_STEP = 3.0
OWN_MAP = 0
PREVIOUS_MAP = 1


@dataclass(frozen=True)
class Description:
    """A layer is taken to read its mean, plus a map of the token, plus one of the token before."""

    mean: Array  # [layer, d_model]
    mean_token: Array  # [layer, d_model]: the maps read a token's embedding less this
    maps: Array  # [layer, 2, d_model, d_model]
    weights: Array  # [layer, head, rung, term]
    rarity: Array  # [vocab]: minus the log of each token's probability
    # The RestingRule, and then what goes with each of its kinds. Passing ones may be one more kind.
    resting_positions: Array
    resting_markers: Array
    resting_input: Array  # [layer, kind, d_model]
    resting_is_long: Array  # [layer, kind]: 1, or 0 where it is read as text as well
    # For the fitted tables.
    destinations: Array  # the commonest tokens, commonest first
    mean_query: Array  # [layer, head, d_head], scaled and rotated as W_query is
    bias: Array  # [layer, head, destination]: minus the log of its mean over the sources

    def scaled_rarity(self, ids: Array) -> Array:
        rarity = self.rarity[ids].clip(max=USUAL_RARITY + 2 * RARITY_STEP)
        return (rarity - USUAL_RARITY) / RARITY_STEP

    def unnormalised(self, factors: Factors, head: Head, read: Key) -> Lift:
        """The terms between a destination and a source, or the token before the source."""
        weights = self.weights[head][TOP_RUNG].tolist()
        weight_of = {term.feature: weights[index] for index, term in enumerate(TERMS)}
        E = factors.E(head.layer)
        maps = self.maps[head.layer]

        to_query = (
            maps[OWN_MAP] @ factors.W_query(head) * weight_of[Product(Query.DESTINATION, read)]
        )
        mean_query = self.mean_query[head] * weight_of[Product(Query.MEAN, read)]
        queries = Factor(E, to_query)[self.destinations]
        queries += mean_query - self.mean_token[head.layer] @ to_query
        to_key = maps[OWN_MAP if read is Key.SOURCE else PREVIOUS_MAP] @ factors.W_K(head)
        circuit = FactoredCircuit(Factor(E, to_key), Factor(Tokens(queries)))

        if_rare = weight_of[Plain.RARE_DUPLICATE if read is Key.SOURCE else Plain.RARE_INDUCTION]
        rarity = self.scaled_rarity(self.destinations)
        if_usual = weight_of[Plain.DUPLICATE if read is Key.SOURCE else Plain.INDUCTION]
        if_equal = if_usual + if_rare * rarity
        return Lift(circuit, self.destinations, bias=0 * if_equal, if_equal=if_equal)

    def source_probabilities(self) -> Array:
        """Each token's probability. The description must hold torch's tensors."""
        return (-self.rarity).softmax(0)

    def lift(self, factors: Factors, head: Head) -> Lift:
        return replace(self.unnormalised(factors, head, Key.SOURCE), bias=self.bias[head])

    def previous_lift(self, factors: Factors, head: Head) -> Lift:
        """The lift of the token before the source. Few heads need it, so its bias is not stored."""
        unnormalised = self.unnormalised(factors, head, Key.PREVIOUS)
        return replace(
            unnormalised, bias=unnormalised.normalising_bias(self.source_probabilities())
        )


def save_description(description: Description | None, path: Path = DESCRIPTION) -> None:
    save_tensors(path, vars(description) if description else {})


def load_description(path: Path = DESCRIPTION, numpy: bool = False) -> Description | None:
    """The stored description, or None if the describe stage has not run or fitted nothing."""
    tensors = migration.surrogate(load_tensors(path, numpy)) if path.parent.is_dir() else {}
    return Description(**tensors) if tensors else None


def required(description: Description | None, key: str) -> Description:
    if description is None:
        raise QkovError(
            f"{key} needs the heads' descriptions. Run `dvc repro describe` in a project, with "
            "more text in corpus.path if it says that there is too little."
        )
    return description


def chosen_ranking(ranking: str, arch: Architecture, description: Description | None) -> str:
    """What `tables.ranking` comes to for this model."""
    if ranking == "fitted" and arch.n_layers:
        required(description, "params.yaml: tables.ranking: fitted")
    if ranking == "auto":
        return "raw" if arch.attention_only or description is None else "fitted"
    return ranking
