"""What was read, and how far its tables are exact."""

from qkov.core.run import Run
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, large, listing, table
from qkov.report.tokens import LEGEND, code


def _exactness(run: Run) -> str:
    arch, embeddings = run.arch, run.factors["layer_embedding"]
    if not arch.n_layers:
        return (
            "This model has no attention layers, so there are no QK or OV tables. The bigram "
            "table is **exact**, apart from any position embeddings and output bias."
        )
    text = "Tables leave out positions and attention biases. "
    if arch.attention_only and embeddings[0] != "normed":
        text += "They are **approximations**, because the raw embedding leaves out the norm."
    elif arch.attention_only and arch.n_layers == 1:
        text += (
            "Apart from that they are **exact**: this model has one attention layer and no MLP, "
            "so its logits are the direct path plus the heads' skip-trigram terms."
        )
    elif arch.attention_only:
        text += (
            "Apart from that, those of layer 0 are **exact**. Later heads also read what earlier "
            "heads wrote, so their tables give **only the path from the tokens themselves**."
        )
    else:
        text += (
            "For this model they are **approximations**: later heads read what earlier heads and "
            "MLPs wrote, and later layers act on what a head writes. Only layer 0 reads tokens "
            "directly."
        )
    kinds = [
        f"`{kind}` ({counted(embeddings.count(kind), 'layer')})"
        for kind in dict.fromkeys(embeddings)
    ]
    text += f" The embedding is {listing(kinds)}."
    if arch.positions == "rotary":
        distance = counted(run.factors["params"]["rotary_distance"], "token")
        text += f" Positions are rotary, so QK tables hold for a source {distance} back."
    return text


def model(run: Run, _: Gallery) -> Section:
    arch, sizes, corpus = run.arch, run.factors["sizes"], run.about("corpus_stats/heads")["corpus"]
    source = arch.source
    version = (
        f"commit `{source['commit'][:12]}`"
        if "commit" in source
        else f"hash `{source['sha256'][:12]}`"
    )
    facts = [
        ("Model", f"{code(source['name'], spaces=False)}, {version}"),
        (
            "Shape",
            f"{counted(arch.n_layers, 'layer')} of {arch.n_heads} heads, d_model {arch.d_model}, "
            f"d_head {arch.d_head}"
            if arch.n_layers
            else f"no layers, d_model {arch.d_model}",
        ),
        ("Vocabulary", f"{arch.vocab:,} tokens"),
        ("Weights", large(sizes["weights"])),
        ("Entries in one circuit", large(sizes["one_circuit"])),
        ("Entries in all QK and OV circuits", large(sizes["all_circuits"])),
        (
            "Corpus",
            f"{corpus['tokens']:,} tokens in {counted(corpus['files'], 'file')}, all counted; the "
            f"model ran on {corpus['run_tokens']:,} "
            f"({corpus['run_tokens'] / corpus['tokens']:.2%})",
        ),
    ]
    no_bos = "This tokenizer has no BOS token, so none is put before prompts or corpus text."
    blocks = [table(["Fact", "Value"], facts), _exactness(run), no_bos * (arch.bos is None), LEGEND]
    return Section("What was read", blocks)
