"""The pages of neurons and MLPs, stored and live, and their place in comparisons and sweeps."""

import shutil
from urllib.parse import urlencode

import pandas as pd
import pytest
from playwright.sync_api import expect

from qkov.analyses.neurons.schema import EXAMPLES
from qkov.api import Circuits, Set
from qkov.commands.sweeping.experiments import Outcome
from qkov.commands.sweeping.results import write_results
from qkov.report.report import write_report
from qkov.report.tokens import visible
from qkov.store.parquet import read_origin, write_tables
from qkov.store.run import Run
from tests.projects import figures_unpainted, run_stages, table
from tests.serving import served
from tests.test_compare import shown  # noqa: F401


def most_trusted(folder):
    best = table(folder, "neurons/neurons").nlargest(1, "trust").iloc[0]
    return f"MLP{best['layer']}N{best['neuron']}"


def test_search_finds_a_neuron_whose_page_has_its_rows_and_loads_only_its_shard(
    with_neurons, visit
):
    name = most_trusted(with_neurons)
    neuron = Circuits(with_neurons).neuron(name)
    page = visit(with_neurons)
    assert page.locator("script[src*=neurons-]").count() == 0
    page.locator("#go input").fill(name.lower())
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator("#sentence")).to_have_text(visible(neuron.sentence, spaces=False))
    assert page.locator("script[src*=neurons-]").count() == 1
    peaks = [f"{one:.2f}" for one in neuron.passages["activation"][:4]]
    expect(page.locator("#passages .passage > small")).to_have_text(peaks)
    read = neuron.reads.query("table == 'token'")["token"][:8].map(visible).tolist()
    expect(page.locator("#reads tbody tr").first.locator("a")).to_have_text(read)

    strongest = table(with_neurons, "neurons/reads").merge(table(with_neurons, "neurons/neurons"))
    best = strongest.query("trust >= 0.5 and table == 'token'").nlargest(1, "score").iloc[0]
    first = visit(with_neurons, token=best["token"]).locator("#token-neurons a").first
    expect(first).to_have_text(f"MLP{best['layer']}N{best['neuron']}")


def test_a_neuron_that_no_table_describes_shows_none(with_neurons, visit):
    worst = table(with_neurons, "neurons/neurons").nsmallest(1, "trust").iloc[0]
    assert worst["trust"] < 0.5
    page = visit(with_neurons, mlp=f"MLP{worst['layer']}N{worst['neuron']}")
    expect(page.locator("#reads")).to_contain_text("No table describes it")
    assert page.locator("#reads table").count() == 0
    for name, message in (("MLP0N9999", "has no neuron 9999"), ("MLP7", "MLP0 to MLP1")):
        expect(visit(with_neurons, mlp=name).locator(".warning")).to_contain_text(message)


def test_every_name_on_a_prompt_s_page_and_an_mlp_s_is_a_link(with_neurons, visit):
    unlinked = """() => [...document.querySelectorAll("main *")].flatMap(one => [...one.childNodes])
        .filter(node => node.nodeType === 3 && /MLP\\d/.test(node.data))
        .filter(node => !node.parentNode.closest("a, h1"))
        .map(node => node.data)"""
    for place in ({"prompt": "a"}, {"mlp": "MLP1"}):
        page = visit(with_neurons, **place)
        assert page.evaluate(unlinked) == []
        assert page.locator("main a[href*='mlp=MLP'][href*=N]").count()
    page.set_viewport_size({"width": 375, "height": 700})
    page.locator("#described a").first.click()
    expect(page.locator("#passages")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.slow
def test_with_no_project_a_neuron_is_seen_tested_traced_and_clamped(with_neurons, page):
    circuits = Circuits.from_model(with_neurons / "m")
    name, text = "MLP1N7", "The king rode to the"
    neuron = circuits.neuron(name)
    with served(circuits) as server:
        page.goto(f"{server.url}#{urlencode({'mlp': name})}")
        expect(page.locator("#sentence")).to_have_text(visible(neuron.sentence, spaces=False))
        page.locator("#typed").fill(text)
        expect(page.locator("#activations small")).to_have_text(
            [f"{one:z.2f}" for one in neuron.on(text)]
        )
        page.reload()
        page.locator("#activations .strip button").last.click()
        drops = circuits.trace(text, target=name).words["drop"]
        expect(page.locator("#trace")).to_have_attribute("aria-busy", "false")
        expect(page.locator("#trace [role=alert]")).to_have_text([])
        expect(page.locator("#words small")).to_have_text([f"{one:z.1f}" for one in drops])
        page.locator("#amount").fill("30")
        page.locator("#write").click()
        written = [circuits.generate(text, change=change) for change in ({name: Set(30)}, None)]
        assert written[0] != written[1]
        expect(page.locator("#written strong")).to_have_text(written)
        page.locator("#test-triggers").click()
        best = neuron.triggers()["activation"][0]
        expect(page.locator("#triggers tbody tr").first).to_contain_text(f"{best:.2f}")


def test_a_comparison_and_a_sweep_show_the_trust_by_layer(with_neurons, tmp_path, shown):  # noqa: F811
    other = shutil.copytree(with_neurons, tmp_path / "other")
    assert "Neurons" not in shown(with_neurons, other)
    run_stages(other, ["neurons"], {"neurons.layers": 1})
    trusted = table(with_neurons, "neurons/layers")["trusted"]
    assert f"1 {trusted[1]:.0%} n/a" in " ".join(shown(with_neurons, other).split())

    heads = pd.DataFrame({"layer": [0], "head": [0]})
    outcomes = [
        Outcome(value, "name", heads, trusted={"MLP0": float(value)}) for value in ("0.25", "0.5")
    ]
    with figures_unpainted():
        write_results(tmp_path / "out", "a.key", ["0.25", "0.5"], outcomes)
    assert "| `0.25` | 25% |\n| `0.5` | 50% |" in (tmp_path / "out/report.md").read_text("utf-8")


def test_the_report_s_finding_is_its_best_tested_neuron(with_neurons, tmp_path):
    folder = shutil.copytree(with_neurons, tmp_path / "copy")
    row = {"layer": 1, "neuron": 7, "fires_on": [" a", " b", " c"], "raises": " d", "factor": 4.0}
    origin = read_origin(folder / "data/neurons/examples.parquet")
    write_tables([EXAMPLES.rows([row])], origin, folder / "data")
    with figures_unpainted():
        write_report(Run(folder / "data"), folder / "reports")
    assert (
        "- The neuron MLP1N7 fires on `␣a`, `␣b` and `␣c`, and raises `␣d`. With it at 0, that "
        "token is 4.0 times less likely there."
    ) in (folder / "reports/report.md").read_text("utf-8")
