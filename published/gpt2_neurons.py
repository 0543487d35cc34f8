"""GPT-2 small's neurons. The entropy neurons are those of Stolfo et al. (arXiv 2406.16254)."""

from published.checks import Experiment, Figure, select
from qkov.store.run import Run

ENTROPY_NEURONS = [584, 2123, 1611, 2870, 2910, 2378]  # of MLP 11


def _least_spread(run: Run) -> list[str]:
    neurons = select(run, "neurons/neurons", layer=11).nsmallest(len(ENTROPY_NEURONS), "spread")
    return sorted(neurons["name"])


def _n_raising(run: Run) -> int:
    writes = run.rows("neurons/writes", layer=[11], neuron=ENTROPY_NEURONS)
    return int(writes["clear"].sum())


def _read_by_7_3050(run: Run) -> list[str]:
    reads = run.rows("neurons/reads", layer=[7], neuron=[3050]).query("table == 'token'")
    return sorted({" her", " she"} & set(reads["token"]))


def _raises_an_most(run: Run) -> list[str]:
    raising = select(run, "neurons/writes", token=" an")
    return list(raising.nlargest(1, "score")["name"])


NEURONS = Experiment(
    model="gpt2",
    stages=["corpus", "describe", "neurons"],
    figures=[
        Figure(
            "MLP 11's least spread", sorted(f"MLP11N{n}" for n in ENTROPY_NEURONS), _least_spread
        ),
        Figure("tokens that those raise or lower", 0, _n_raising),
        Figure("MLP7N3050 reads", [" her", " she"], _read_by_7_3050),
        Figure("raises ' an' most", ["MLP11N817"], _raises_an_most),
    ],
    params={"describe": {"sampled_tokens": 0, "ablations": 0}},
)
