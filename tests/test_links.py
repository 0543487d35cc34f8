"""Links against the dense variances in transformers' own attention, with plain hooks."""

from contextlib import ExitStack

import pytest
import torch
from torch.nn import LayerNorm

from qkov.analyses.describe.text import CorpusReader, LayerInputs
from qkov.models.run.model import Model
from tests.made_models import TODAY, VOCAB
from tests.projects import collect
from tests.test_other_models import published

FEEDER = 1  # of the first layer's four heads


class Dense:
    def __init__(self, folder, ids):
        self.ids = ids
        self.real = published(folder)
        self.earlier, self.later = self.real.get_decoder().layers
        self.attention = self.later.self_attn
        self.attention.attn_logit_softcapping = None  # a share is of the scores before any cap
        self.inputs = {}
        self.outputs = {}
        with ExitStack() as hooks:
            for name, module in self.real.named_modules():
                if name.endswith(("norm", "proj")):
                    hooks.enter_context(module.register_forward_hook(self._record))
            self.pattern = self._pattern()

    def _record(self, module, given, output):
        self.inputs[module] = given[0]
        self.outputs[module] = output

    def _pattern(self):
        """The later layer's, less the first token."""
        return self.real(self.ids, output_attentions=True).attentions[1][..., 1:, 1:]

    def _frozen(self, norm, part):
        """What a norm makes of a part of its input, at the scale that the whole has."""
        if isinstance(norm, LayerNorm):
            scale = (self.inputs[norm].var(-1, keepdim=True, correction=0) + norm.eps).sqrt()
            return (part - part.mean(-1, keepdim=True)) / scale * norm.weight
        return part * self.outputs[norm] / self.inputs[norm]

    def fed(self, name):
        """The feeder's part of the later layer's projection `name`."""
        attention = self.earlier.self_attn
        o_proj = getattr(attention, "o_proj", None) or attention.out_proj
        own = o_proj.weight.chunk(4, dim=1)[FEEDER]
        written = self.inputs[o_proj].chunk(4, dim=-1)[FEEDER] @ own.T
        if hasattr(self.earlier, "post_feedforward_layernorm"):
            written = self._frozen(self.earlier.post_attention_layernorm, written)
        written = written - written[:, 1:].mean((0, 1))
        for norm in ("input_layernorm", "self_attn_layer_norm"):
            if hasattr(self.later, norm):
                written = self._frozen(getattr(self.later, norm), written)
        return written @ getattr(self.attention, f"{name}_proj").weight.T

    def _score_variance(self, pattern):
        """The log of a pattern is its scores, less a constant in each row."""
        seen = self.pattern > 0
        scores = pattern.log().where(seen, torch.nan)
        spread = scores - scores.nanmean(-1, keepdim=True)
        return spread.square().nanmean(-1).mean((0, 2))

    def score_shares(self, name):
        part = self.fed(name)
        with ExitStack() as hooks:
            projection = getattr(self.attention, f"{name}_proj")
            hooks.enter_context(projection.register_forward_hook(lambda *_: part))
            if norm := getattr(self.attention, f"{name}_norm", None):
                frozen = norm.register_forward_hook(lambda _, x, __: self._frozen(norm, x[0]))
                hooks.enter_context(frozen)
            return self._score_variance(self._pattern()) / self._score_variance(self.pattern)

    def value_shares(self, d_head):
        def variance(values):
            return values[:, 1:].var((0, 1)).view(-1, d_head).sum(-1)

        by_group = variance(self.fed("v")) / variance(self.outputs[self.attention.v_proj])
        return by_group.repeat_interleave(4 // len(by_group))


# Learned positions; rotary and grouped; partly rotary; and then windows and every other norm.
@pytest.mark.parametrize("family", ["opt", "llama", "stablelm", *TODAY])
def test_shares_are_the_dense_variances(factored, family):
    model = Model.load(factored(family) / "data/factor")
    # Few tokens, so that queries and keys depend on each other as they do in text.
    ids = torch.randint(VOCAB - 12, VOCAB, (6, 40), generator=torch.Generator().manual_seed(0))
    reader = CorpusReader(model, ids.numel())
    reader.links.draws_per_token = 60
    reader.read(ids, LayerInputs.empty(model.arch, *ids.shape))
    rows = collect(reader.links.rows())["describe/links"].query("from_head == @FEEDER")

    dense = Dense(factored(family) / "m", ids)
    by_kind = [dense.score_shares("q"), dense.score_shares("k")]
    expected = torch.cat([*by_kind, dense.value_shares(model.arch.d_head)])
    assert rows["kind"].tolist() == [*"QQQQKKKKVVVV"]
    assert rows["share"].tolist() == pytest.approx(expected.tolist(), rel=0.1)
