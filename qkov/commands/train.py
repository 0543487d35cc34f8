"""qkov train"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qkov.models.train.recipe import Recipe
from qkov.runtime.errors import QkovError


def train(
    text: Annotated[Path, Argument(help="A text file, or a folder of them.")],
    folder: Annotated[Path, Argument(help="Where the model goes.")],
    layers: Annotated[int, Option(help="0, 1 or 2.")] = Recipe.layers,
    vocab: Annotated[int, Option(help="Most tokens in the vocabulary.")] = Recipe.vocab,
    d_model: Annotated[int, Option(help="Width of the residual stream.")] = Recipe.d_model,
    heads: Annotated[int, Option(help="Heads in a layer.")] = Recipe.heads,
    d_head: Annotated[int, Option(help="Width of a head.")] = Recipe.d_head,
    context: Annotated[int, Option(help="Tokens in a sequence.")] = Recipe.context,
    batch: Annotated[int, Option(help="Sequences in a step.")] = Recipe.batch,
    steps: Annotated[int, Option(help="Steps on the text.")] = Recipe.steps,
    induction_warmup: Annotated[
        int,
        Option(help="Steps on repeated random tokens first; one sequence in 8 then stays so."),
    ] = Recipe.induction_warmup,
    seed: Annotated[int, Option(help="Seeds the weights and the batches.")] = Recipe.seed,
    bits: Annotated[
        int, Option(help="16 multiplies in bfloat16, which is faster where the hardware has it.")
    ] = Recipe.bits,
    checkpoint_every: Annotated[
        int, Option(min=0, help="Keep a model in FOLDER/checkpoints every so many steps.")
    ] = 0,
    column: Annotated[
        str | None, Option(help="The heading of a table's text, if that is not clear.")
    ] = None,
) -> None:
    """Train a tokenizer and an attention-only model. Repeat the command to resume."""
    recipe = Recipe(
        layers=layers,
        vocab=vocab,
        d_model=d_model,
        heads=heads,
        d_head=d_head,
        context=context,
        batch=batch,
        steps=steps,
        induction_warmup=induction_warmup,
        seed=seed,
        bits=bits,
    )
    from qkov.inputs.documents import UnclearColumn
    from qkov.models.train import run
    from qkov.runtime.progress import progress

    with progress("train", range(recipe.total_steps), "step") as bar:

        def observe(step: int, loss: float, held_out: float | None) -> None:
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update(step - bar.n)
            if held_out is not None:
                bar.write(f"step {step}: held-out loss {held_out:.3f}")

        try:
            loss = run.train(text, folder, recipe, checkpoint_every, observe, column)
        except UnclearColumn as error:
            raise QkovError(
                f"{error.problem}. Give --column the heading of one, such as {error.headings}."
            ) from None
    print(f"Held-out loss {loss:.3f}. To read the model, set model.name to {folder.as_posix()}.")
