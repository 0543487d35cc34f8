"""Fitted descriptions of attention as they are stored, and the tables that they give."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from qkov.circuits.architecture import Architecture
from qkov.circuits.arrays import Array, times
from qkov.circuits.circuit import Factor, FactoredCircuit, Tokens
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.lift import Lift
from qkov.runtime.errors import QkovError
from qkov.store.tensors import load_tensors, save_tensors

DESCRIPTION = Path("data/describe/description.safetensors")
DISTANCES = (0, 1, 2, 3, 4, 6, 9, 14, 22, 36)  # between these, a score is linear in log distance
# "A on B" is A's query times B's key. "Before" is the token before the destination, "previous"
# the one before the source, and "mean" what a layer reads for any token.
POSITION_TERMS = (
    *(f"{distance} back" for distance in DISTANCES),
    *("farther back", "mean on mean", "mean on BOS", "BOS", "BOS by position"),
)
TOKEN_TERMS = (
    *("mean on source", "destination on mean", "destination on source", "destination on BOS"),
    *("rare source", "rare destination on BOS", "source is destination", "the same, if rare"),
)
PREVIOUS_TERMS = (
    *("mean on previous", "destination on previous", "before on mean", "before on source"),
    *("before on previous", "before on BOS", "previous is destination", "that match, if rare"),
    *("that match, two long", "source is before", "both pairs are equal"),
)
TERMS = (*POSITION_TERMS, *TOKEN_TERMS, *PREVIOUS_TERMS)
RUNGS = {  # how many of the terms each uses
    "position": len(POSITION_TERMS),
    "token": len(POSITION_TERMS) + len(TOKEN_TERMS),
    "previous token": len(TERMS),
}
USUAL_RARITY, RARITY_STEP = 7.0, 3.0  # in nats; the terms take rarity on this scale


@dataclass(frozen=True)
class Description:
    """A layer is taken to read its mean, plus a map of the token, plus one of the token before."""

    mean: Array  # [layer, d_model]
    first: Array  # [layer, d_model]: the input at the first position
    mean_token: Array  # [layer, d_model]: the maps read a token's embedding less this
    maps: Array  # [layer, 2, d_model, d_model]
    weights: Array  # [layer, head, rung, term]
    rarity: Array  # [vocab]: minus the log of each token's probability
    # For the fitted tables.
    destinations: Array  # the commonest tokens, commonest first
    mean_query: Array  # [layer, head, d_head], scaled and turned as W_query is
    bias: Array  # [layer, head, destination]: minus the log of its mean over the sources

    @classmethod
    def blank(cls, arch: Architecture, p: Array, destinations: int) -> "Description":
        zeros, heads, d_model = p.new_zeros, (arch.n_layers, arch.n_heads), arch.d_model
        common = p.argsort(descending=True, stable=True)[:destinations]
        return cls(
            *(zeros(arch.n_layers, d_model) for _ in range(3)),
            maps=zeros(arch.n_layers, 2, d_model, d_model),
            weights=zeros(*heads, len(RUNGS), len(TERMS)),
            rarity=-p.clamp(min=1e-9).log(),
            destinations=common,
            mean_query=zeros(*heads, arch.d_head),
            bias=zeros(*heads, len(common)),
        )  # type: ignore[misc]

    def scaled_rarity(self, ids: Array) -> Array:
        return (
            self.rarity[ids].clip(max=USUAL_RARITY + 2 * RARITY_STEP) - USUAL_RARITY
        ) / RARITY_STEP

    def unbiased(self, factors: Factors, head: Head, read: Literal["source", "previous"]) -> Lift:
        """The terms between a destination and a source, or the token before the source."""
        weight = dict(zip(TERMS, self.weights[head][-1].tolist(), strict=True))
        E, maps = factors.E(head.layer), self.maps[head.layer]
        to_query = maps[0] @ factors.W_query(head) * weight[f"destination on {read}"]
        mean = self.mean_query[head] * weight[f"mean on {read}"]
        queries = times(E.vectors[self.destinations], to_query)
        queries += mean - self.mean_token[head.layer] @ to_query
        keys = Factor(E, maps[int(read == "previous")] @ factors.W_K(head))
        if_rare = weight["that match, if rare" if read == "previous" else "the same, if rare"]
        equal = weight[f"{read} is destination"] + if_rare * self.scaled_rarity(self.destinations)
        return Lift(
            FactoredCircuit(keys, Factor(Tokens(queries))), self.destinations, 0 * equal, equal
        )

    def lift(self, factors: Factors, head: Head) -> Lift:
        return replace(self.unbiased(factors, head, "source"), bias=self.bias[head])

    def previous_lift(self, factors: Factors, head: Head) -> Lift:
        """Only some heads need it, so its bias is not stored. This takes torch's tensors."""
        terms = self.unbiased(factors, head, "previous")
        return replace(terms, bias=terms.bias_for((-self.rarity).softmax(0)))


def save_description(description: Description | None, path: Path = DESCRIPTION) -> None:
    save_tensors(path, vars(description) if description else {})


def load_description(path: Path = DESCRIPTION, numpy: bool = False) -> Description | None:
    """None if the describe stage has not run, or could fit nothing."""
    tensors = load_tensors(path, numpy) if path.parent.is_dir() else {}
    return Description(**tensors) if tensors else None


def required(description: Description | None, key: str) -> Description:
    if description is None:
        raise QkovError(
            f"{key} needs the heads' descriptions. Run `dvc repro describe`, with more text in "
            "corpus.path if it says that there is too little."
        )
    return description


def chosen_ranking(ranking: str, arch: Architecture, description: Description | None) -> str:
    """What `tables.ranking` comes to for this model."""
    if ranking == "fitted" and arch.n_layers:
        required(description, "params.yaml: tables.ranking: fitted")
    if ranking == "auto":
        return "raw" if arch.attention_only or description is None else "fitted"
    return ranking
