"""Rules for where a head looks: on these destinations, it reads those sources.

1. Find classes of tokens that the model treats alike, by k-means.
2. Sum each head's real attention for every class of destination and every kind of source.
3. Set that beside what the sources would get by their distance alone.
4. Choose each head's best few rules on the fitted text, and judge them on the held-out text.

Shares are of the attention that is not on resting tokens (attention sinks).
"""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize
from torch.special import xlogy

from qkov.analyses.describe.schema import RULES
from qkov.analyses.describe.text import LayerInputs
from qkov.circuits.vocabulary import in_words, quote
from qkov.measures.description import OWN_MAP
from qkov.measures.distances import distances, sum_by_distance
from qkov.measures.resting import Mask, is_resting, text_in_view
from qkov.measures.surrogate import Surrogate
from qkov.models.run.model import Model
from qkov.models.run.shapes import Pattern, Windows
from qkov.runtime.progress import progress
from qkov.store.table import Rows

CLUSTERED = 4000  # of the commonest tokens. Any other joins the nearest class
COMPONENTS = 40  # of each of the two views of a token
SIZES = (12, 96)  # a coarse division and a fine one, so each token is in two classes
LEAST_MEMBERS = 8  # on average, in a small vocabulary
ROUNDS = 20
SHOWN_MEMBERS = 3

Points = Float[Tensor, "token feature"]

# A rule holds if it draws so much attention, and so many times what distance gives, so often.
LEAST_ATTENTION = 0.15
LEAST_TIMES = 2
LEAST_QUERIES = 20
EXPECTED_QUERIES = 12  # in the held-out text, for a rule to be tried there
RULES_EACH = 3
BATCH_TOKENS = 512
EXAMPLE_TOKENS = 2048
LEAST_CONTEXT = 8  # tokens before an example's destination, so that it had a choice
TINY = 1e-9

ByRule = Float[Tensor, "head destinations sources"]  # the last destinations are all of them
ByQuery = Float[Tensor, "window dest head sources"]
Profile = Float[Tensor, "head distance"]


# Classes of tokens


class Classes(NamedTuple):
    of_token: Int[Tensor, "vocab division"]  # numbered through both divisions
    names: list[str]  # by their commonest members
    # White space is no destination: the runs of it in code would give most heads their best rules.
    is_destination: Bool[Tensor, " vocab"]
    destination_names: list[str]


def _features(vectors: Points, commonest: Tensor, through: Tensor | None = None) -> Points:
    """Each token as a unit vector, in the commonest's top components of `vectors @ through`."""
    mean = vectors[commonest].mean(0)
    through = torch.eye(len(mean)) if through is None else through
    sample = ((vectors[commonest] - mean) @ through).double()
    _, axes = torch.linalg.eigh(sample.T @ sample)
    projection = through @ axes[:, -COMPONENTS:].float()
    return normalize(vectors @ projection - mean @ projection, dim=1)


def k_means(points: Points, k: int) -> Points:
    """The k centres. They start at points spread over the ranks on a log scale."""
    starts = torch.logspace(0, 1, k, base=len(points) - k + 1).long() - 1 + torch.arange(k)
    centres = points[starts]
    for _ in range(ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1)
        members = torch.eye(k)[nearest].T
        counts = members.sum(1, keepdim=True)
        centres = torch.where(counts > 0, members @ points / counts.clamp(min=1), centres)
    return centres


def _name(labels: list[str], members: list[int]) -> str:
    return in_words([quote(labels[token]) for token in members[:SHOWN_MEMBERS]], "or")


def token_classes(surrogate: Surrogate) -> Classes:
    """Cluster tokens by their unembedding, and by what a layer a third of the way up reads."""
    model = surrogate.model
    layer = model.arch.n_layers // 3
    commonest = surrogate.description.destinations[:CLUSTERED]
    token_map = surrogate.description.maps[layer, OWN_MAP]
    as_read = _features(surrogate.factors.E(layer).vectors, commonest, token_map)
    as_written = _features(model.weights.W_U.T.float(), commonest)
    points = torch.cat([as_read, as_written], dim=1)
    divisions = []
    members: list[Tensor] = []
    for size in SIZES:
        k = max(1, min(size, len(commonest) // LEAST_MEMBERS))
        of_token = torch.cdist(points, k_means(points[commonest], k)).argmin(1)
        divisions.append(len(members) + of_token)
        members += [commonest[of_token[commonest] == number] for number in range(k)]
    labels = model.vocabulary.labels
    is_destination = torch.tensor([not label.isspace() for label in labels])
    return Classes(
        of_token=torch.stack(divisions, dim=1),
        names=[_name(labels, own.tolist()) for own in members],
        is_destination=is_destination,
        destination_names=[_name(labels, own[is_destination[own]].tolist()) for own in members],
    )


# Rules


class Reads(Enum):
    """How a rule picks its sources, in the words of its text."""

    CLASS = "tokens like {}"
    LAST_OF_CLASS = "the last token like {}"
    AFTER_LAST_OF_CLASS = "what followed the last token like {}"
    COPY = "an earlier copy of the current token"
    AFTER_COPY = "what followed an earlier copy of the current token"
    OWN_CLASS = "earlier tokens of the current one's class"


RELATED = (Reads.COPY, Reads.AFTER_COPY, Reads.OWN_CLASS)  # to the destination


class SourceKind(NamedTuple):
    reads: Reads
    token_class: int | None = None

    def overlaps(self, other: "SourceKind") -> bool:
        return self == other if self.token_class is None else self.token_class == other.token_class


class Rule(NamedTuple):
    """A rule of one layer, which is also its index into a `ByRule`."""

    head: int
    destinations: int  # a class of tokens. The number after the last class's stands for any token
    sources: int  # an index into `source_kinds`


def source_kinds(n_classes: int) -> list[SourceKind]:
    """Every kind of source, in the order of `Sources.read_by`."""
    by_class = (Reads.CLASS, Reads.LAST_OF_CLASS, Reads.AFTER_LAST_OF_CLASS)
    kinds = [SourceKind(reads, number) for reads in by_class for number in range(n_classes)]
    return [*kinds, *map(SourceKind, RELATED)]


class Sums(NamedTuple):
    """Attention, summed over the queries that have one of a rule's sources in view."""

    on_sources: ByRule
    by_distance: ByRule  # what distance alone would give them
    on_text: ByRule
    queries: Float[Tensor, "destinations sources"]

    @property
    def attention(self) -> ByRule:
        return self.on_sources / self.on_text.clamp(min=TINY)

    @property
    def baseline(self) -> ByRule:
        return self.by_distance / self.on_text.clamp(min=TINY)

    def passes(self, least_queries: float = LEAST_QUERIES) -> Tensor:
        least = (LEAST_TIMES * self.baseline).clamp(min=LEAST_ATTENTION)
        return (self.attention >= least) & (self.queries >= least_queries)

    def gain(self) -> ByRule:
        """The log-likelihood of where the head looks that a rule adds to distance alone."""
        real = self.attention.clamp(max=1)
        expected = self.baseline.clamp(TINY, 1 - 1e-6)
        divergence = xlogy(real, real / expected) + xlogy(1 - real, (1 - real) / (1 - expected))
        return torch.mul(self.on_text, divergence)


class Sources:
    """Every kind of source, in some windows. Only earlier tokens count."""

    def __init__(self, classes: Classes, ids: Windows, text: Mask) -> None:
        positions = torch.arange(ids.shape[1])
        of_token = classes.of_token[ids]
        self.in_class = torch.eye(len(classes.names))[of_token].sum(-2) * text[..., None]
        # Position 0 is always a resting token, and so stands for none.
        last = (positions[:, None] * self.in_class.long()).cummax(1).values
        self.last = torch.cat([0 * last[:, :1], last[:, :-1]], dim=1)
        self.after_last = torch.where(self.last > 0, self.last + 1, 0)

        is_copy = (ids[:, :, None] == ids[:, None, :]) & text[:, None, :]
        after_copy = is_copy.tril(-1).roll(1, dims=-1)
        is_alike = of_token[:, :, None, -1] == of_token[:, None, :, -1]
        self.related = torch.stack([is_copy, after_copy, is_alike], dim=-1).float()
        in_class_or_any = torch.cat([self.in_class, text[..., None].float()], dim=-1)
        destinations = in_class_or_any * classes.is_destination[ids][..., None]
        is_member = destinations.flatten(0, 1).T > 0
        self.queries = is_member.nonzero()[:, 1]  # those of each class in turn
        counts = is_member.sum(1)
        self.class_starts = counts.cumsum(0) - counts

    def read_by(self, pattern: Pattern) -> ByQuery:
        earlier = pattern.tril(-1)
        each_head = (-1, pattern.shape[1], -1, -1)
        parts = [
            earlier @ self.in_class[:, None],
            earlier.gather(-1, self.last[:, None].expand(each_head)),
            earlier.gather(-1, self.after_last[:, None].expand(each_head)),
            torch.einsum("whds,wdsk->whdk", earlier, self.related),
        ]
        return torch.cat([part.transpose(1, 2) for part in parts], dim=-1)

    def of_kind(self, kind: SourceKind) -> Bool[Tensor, "window dest source"]:
        """Which pairs `read_by` counts for one kind."""
        positions = torch.arange(self.in_class.shape[1])
        is_earlier = positions[:, None] > positions
        if kind.token_class is None:
            return is_earlier & (self.related[..., RELATED.index(kind.reads)] > 0)
        if kind.reads is Reads.CLASS:
            return is_earlier & (self.in_class[:, None, :, kind.token_class] > 0)
        places = self.last if kind.reads is Reads.LAST_OF_CLASS else self.after_last
        return is_earlier & (places[..., kind.token_class, None] == positions)

    def summed(self, by_query: ByQuery) -> ByRule:
        """Sums over each class's queries. Each is in few classes, so a product would be slow."""
        rows = by_query.flatten(0, 1).flatten(1)
        by_class = embedding_bag(self.queries, rows, self.class_starts, mode="sum")
        return by_class.view(-1, *by_query.shape[2:]).transpose(0, 1)


class Batch(NamedTuple):
    ids: Windows
    text: Mask
    in_view: Bool[Tensor, "window 1 dest source"]
    pattern: Pattern  # between tokens of the text alone


def _real_patterns(model: Model, layer: int, windows: Windows, inputs: LayerInputs) -> list[Batch]:
    found = []
    for ids, part in inputs.beside(windows, BATCH_TOKENS):
        text = ~is_resting(part.lengths)
        in_view = text_in_view(text, model.arch.layers[layer].window)
        found.append(Batch(ids, text, in_view, part.pattern(model, layer) * in_view))
    return found


def _profile(seen: list[Batch]) -> Profile:
    """The mean attention at each distance."""
    total = sum((batch.pattern.sum(0) for batch in seen), start=torch.zeros(()))
    counts = sum((batch.in_view.sum(0) for batch in seen), start=torch.zeros(()))
    return sum_by_distance(total) / sum_by_distance(counts).clamp(min=1)


def _sums(classes: Classes, seen: list[Batch], profile: Profile) -> Sums:
    totals = [torch.zeros(())] * len(Sums._fields)
    length = profile.shape[1]
    by_pair = profile[:, distances(torch.arange(length), length)]
    for ids, text, in_view, pattern in seen:
        sources = Sources(classes, ids, text)
        on_text = pattern.sum(-1, keepdim=True)
        expected = by_pair * in_view
        expected *= on_text / expected.sum(-1, keepdim=True).clamp(min=TINY)
        has_source = (sources.read_by(in_view.float()) > 0).float()
        parts = [
            sources.read_by(pattern),
            sources.read_by(expected),
            on_text.transpose(1, 2).contiguous() * has_source,
            has_source,
        ]
        totals = [total + sources.summed(part) for total, part in zip(totals, parts, strict=True)]
    on_sources, by_distance, on_text, queries = totals
    return Sums(on_sources, by_distance, on_text, queries.squeeze(0))


class Rules:
    """Each head's best few rules on the fitted text. No two have the same class on either side."""

    def __init__(
        self, surrogate: Surrogate, windows: Windows, inputs: LayerInputs, held_out_share: float
    ) -> None:
        """`held_out_share` is the other text's size beside this one's."""
        self.model = surrogate.model
        self.classes = token_classes(surrogate)
        self.kinds = source_kinds(len(self.classes.names))
        own_class = self.kinds.index(SourceKind(Reads.OWN_CLASS))
        self.profiles: list[Profile] = []
        self.chosen: list[list[Rule]] = []  # by layer
        self.examples: dict[tuple[int, Rule], list[str]] = {}  # by layer and rule
        for layer in progress("describe: rules", range(self.model.arch.n_layers), "layer"):
            seen = _real_patterns(self.model, layer, windows, inputs)
            self.profiles.append(_profile(seen))
            sums = _sums(self.classes, seen, self.profiles[layer])
            gains = sums.gain() * sums.passes(EXPECTED_QUERIES / held_out_share)
            # On one fine class, the destination's own class is a source that has a name already.
            gains[:, self.classes.of_token[:, -1].unique(), own_class] = 0
            self.chosen.append(list(self._best(gains)))

    def _best(self, gains: ByRule) -> Iterator[Rule]:
        for head, left in enumerate(gains.clone()):
            for _ in range(RULES_EACH):
                if left.max() <= 0:
                    break
                rule = Rule(head, *map(int, torch.unravel_index(left.argmax(), left.shape)))
                yield rule
                overlapping = list(map(self.kinds[rule.sources].overlaps, self.kinds))
                left[:, torch.tensor(overlapping)] = 0
                if rule.destinations < len(self.classes.names):
                    left[rule.destinations] = 0

    def find_examples(self, windows: Windows, inputs: LayerInputs) -> None:
        """Each rule's pair of tokens with most attention. Two different words are preferred."""
        if not len(windows):
            return
        (ids, part), *_ = inputs.beside(windows, EXAMPLE_TOKENS)
        vocabulary = self.model.vocabulary
        text = ~is_resting(part.lengths)
        sources = Sources(self.classes, ids, text)
        is_word = torch.tensor([list(map(vocabulary.is_word, row)) for row in ids.tolist()])
        is_telling = is_word[:, :, None] & is_word[:, None] & (ids[:, :, None] != ids[:, None])
        merit = text[:, None] * (0.5 + 0.5 * is_telling)
        merit[:, :LEAST_CONTEXT] = 0
        destinations = torch.cat([sources.in_class > 0, text[..., None]], dim=-1)
        destinations &= self.classes.is_destination[ids][..., None]
        for layer, chosen in enumerate(self.chosen):
            pattern = part.pattern(self.model, layer)
            for rule in chosen:
                fits = sources.of_kind(self.kinds[rule.sources])
                fits &= destinations[..., rule.destinations, None]
                attention = pattern[:, rule.head] * fits
                best = torch.unravel_index((attention * merit).argmax(), attention.shape)
                if attention[best] >= LEAST_ATTENTION and merit[best] > 0:
                    window, *pair = map(int, best)
                    tokens = ids[window, pair].tolist()
                    self.examples[layer, rule] = [vocabulary.labels[token] for token in tokens]

    def _text(self, rule: Rule) -> str:
        reads, token_class = self.kinds[rule.sources]
        class_name = "" if token_class is None else self.classes.names[token_class]
        text = f"reads {reads.value.format(class_name)}"
        if rule.destinations == len(self.classes.names):
            return text
        return f"{text}, from tokens like {self.classes.destination_names[rule.destinations]}"

    def judged(self, held_out: Windows, inputs: LayerInputs) -> Rows:
        rows = []
        for layer, chosen in enumerate(self.chosen):
            seen = _real_patterns(self.model, layer, held_out, inputs)
            sums = _sums(self.classes, seen, self.profiles[layer])
            in_all = sum(batch.pattern.sum((0, 2, 3)) for batch in seen)
            columns = {
                "attention": sums.attention,
                "baseline": sums.baseline,
                "queries": sums.queries.expand_as(sums.on_text).round().int(),
                "covers": sums.on_sources / torch.as_tensor(in_all)[:, None, None],
                "holds": sums.passes(),
            }
            for rule in chosen:
                row = {"layer": layer, "head": rule.head, "text": self._text(rule)}
                row["example"] = self.examples.get((layer, rule), [])
                rows.append(row | {name: values[rule].item() for name, values in columns.items()})
        return RULES.rows(rows)
