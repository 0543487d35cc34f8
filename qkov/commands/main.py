"""The commands, gathered. Each imports its heavy libraries only once it runs.

Those that only pass their options on are here. `explain`, `query` and `serve` have their own files.
"""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from qkov.commands.explain import TextCommand, explain
from qkov.commands.query import query
from qkov.commands.serve import serve
from qkov.models.train.recipe import Recipe
from qkov.runtime.errors import QkovError, plain_errors


def _seen_from_workspace(model: str) -> str:
    """A folder's path becomes absolute, unless the workspace gets its own copy of that model."""
    is_copied = model.startswith("models/tiny-")
    if Path(model).is_dir() and not is_copied:
        return str(Path(model).resolve())
    return model


def init(
    folder: Annotated[Path, Argument(help="Where the project goes.")] = Path(),
    model: Annotated[str | None, Option(help="Its model.name.")] = None,
    upgrade: Annotated[
        bool, Option("--upgrade", help="Refresh a workspace's code, and add new parameters.")
    ] = False,
) -> None:
    """Make a DVC project that is ready to run. It never overwrites your files."""
    from qkov.commands.workspace import install

    if upgrade and model is not None:
        raise QkovError("--upgrade keeps your parameters. Set model.name in params.yaml instead.")
    if upgrade:
        install.upgrade(folder)
        print("The code is up to date. Run `dvc repro` to bring the results up to date too.")
    else:
        install.create(folder, _seen_from_workspace(model) if model else model)
        print(f"Ready. In {folder}, run `dvc repro` and read reports/report.md.")


def check(
    in_git: Annotated[
        bool, Option("--in-git", help="Only test that git tracks every input file, for CI.")
    ] = False,
) -> None:
    """List every mistake in params.yaml, and give the run's rough memory and disk."""
    from qkov.commands.workspace.check import check_project, inputs_outside_git

    if in_git:
        if files := inputs_outside_git():
            raise QkovError(
                f"Git does not have {files[0]}. Keep the explorer and DVC's cache as private as it."
            )
        print("Git has every input.")
        return
    findings = check_project()
    if findings.mistakes:
        raise QkovError("\n".join(findings.mistakes + findings.notes))
    print("\n".join(["params.yaml is valid.", *findings.notes]))


def compare(
    a: Annotated[str, Argument(help="An experiment's name, a git revision, or workspace.")],
    b: Annotated[str, Argument(help="The run to compare it with.")] = "workspace",
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write markdown here, and figures beside it.")
    ] = None,
    figures: Annotated[bool, Option(help="Draw figures for the markdown.")] = True,
    allow_missing: Annotated[
        bool,
        Option("--allow-missing", help="If tables are missing, compare parameters and metrics."),
    ] = False,
    fetch: Annotated[
        bool, Option("--fetch", help="Get missing tables from DVC's remote, if there is one.")
    ] = False,
    top: Annotated[int, Option(min=0, help="Most lines in a ranked list; 0 for all.")] = 10,
) -> None:
    """Show the parameters that differ between two runs, and what that changed."""
    from qkov.commands.comparing.comparison import compare_runs
    from qkov.commands.comparing.document import check_target, print_comparison, write_comparison
    from qkov.commands.comparing.project import open_project

    with open_project(fetch) as project:
        if markdown:
            check_target(markdown, project.root)
        comparison = compare_runs(project.snapshot(a), project.snapshot(b), allow_missing)
    if markdown:
        write_comparison(comparison, markdown, top, figures)
        print(f"Wrote {markdown}.")
    else:
        print_comparison(comparison, top)


def sweep(
    key: Annotated[str, Argument(help="A parameter, such as model.name.")],
    values: Annotated[list[str], Argument(help="Its values. Put -- before a negative one.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the table and the report go.")],
    stage: Annotated[
        list[str] | None, Option(help="Run only this stage and those it needs. May be repeated.")
    ] = None,
    share: Annotated[
        bool,
        Option("--share", help="Take finished stages from DVC's remote, and put new ones there."),
    ] = False,
) -> None:
    """Run one DVC experiment for each value, and plot every head's scores over them."""
    from qkov.commands.sweeping.experiments import Sweep, with_identical_weights
    from qkov.commands.sweeping.results import check_folder, write_results

    plan = Sweep(key, values, stage or [], share)
    check_folder(out, plan.root)
    outcomes = []
    for outcome in plan.run():
        outcomes.append(outcome)
        # After every run, so that an interrupted sweep keeps those that have finished.
        write_results(out, key, plan.values, outcomes)
    print(f"Wrote {out / 'heads.parquet'} and {out / 'report.md'}.")
    for same in with_identical_weights(outcomes):
        print(f"These values have identical weights: {', '.join(same)}.")
    failures = [outcome for outcome in outcomes if outcome.problem]
    if failures:
        lines = [f"{key}={failure.value} failed: {failure.problem}" for failure in failures]
        raise QkovError("\n".join(lines))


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


def qkov() -> None:
    """Explain what a transformer predicts, and read what its heads do from their weights."""


app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.callback()(qkov)
app.command(cls=TextCommand)(explain)
for command in (serve, init, check, query, compare, sweep, train):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a token's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    # A warning is for the user, so it comes without a file's name and a line of code.
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    with plain_errors():
        app(prog_name="qkov")
