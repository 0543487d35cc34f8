"""The explorer keeps the reader's place, explains its words, and has no dead ends."""

import json
import re
from urllib.parse import parse_qsl

from playwright.sync_api import expect

from tests.browsing import either_way, of_head, rewrite, shown_rows
from tests.made_models import ROOT
from tests.projects import by_head, run_stages, table
from tests.test_explorer_navigation import search

# Draws every page that a link leads to, in the page's own scripts. Of the many that differ only in
# a token, a neuron or a context, `most` addresses of each form are drawn.
# Every token's link is checked against the vocabulary.
CRAWL = r"""async ([first, most]) => {
    const form = (hash) => [...new URLSearchParams(hash.slice(1)).keys()].join();
    const queue = [...first], counts = {}, problems = [], names = new Set(), seen = new Set();
    for (const hash of queue) {
        history.replaceState(null, "", hash);
        await show();
        const title = main.querySelector("h1").textContent;
        const isEmpty = currentPlace().has("q") && !main.querySelector("#rows tbody tr");
        if (title === "Nothing to show" || isEmpty) problems.push([hash, title]);
        for (const [name] of main.innerText.matchAll(/\b(L\d+H|MLP(\d+N)?)\d+/g)) names.add(name);
        for (const anchor of document.querySelectorAll("a[href]:not([hidden])")) {
            const next = anchor.getAttribute("href");
            const isOfMany = /token=|q=|N\d|prompt=.*head=|in_/.test(next);
            if (seen.has(next)) continue;
            seen.add(next);
            const token = new URLSearchParams(next.slice(1)).get("token");
            if (!isOfMany) queue.push(next);
            else if (token !== null && tokenId(token) === undefined) problems.push([hash, next]);
            else if ((counts[form(next)] = (counts[form(next)] ?? 0) + 1) <= most) queue.push(next);
        }
    }
    const tasks = run.tasks.filter((task) => placeFor(task).task !== task && !offers(task));
    const others = [...run.relations, ...run.prompts.map(({ prompt }) => prompt),
        ...run.heads.map(({ role }) => role)].filter((name) => !offers(name));
    const parts = [...names].filter((name) => ![name, `"${name}"`].every((typed) =>
        Object.values(placeFor(typed)).join() === name && !placeFor(typed).find));
    const unfound = [...tasks, ...others, ...parts];
    return { visited: queue, problems, unfound, names: [...names] };
}"""


def test_every_link_leads_to_a_page_and_every_name_can_be_searched_for(tiny, with_neurons, visit):
    forms = set()
    for folder in (tiny(2), with_neurons):
        found = visit(folder).evaluate(CRAWL, [["#"], 5])
        assert (found["problems"], found["unfound"]) == ([], [])
        assert set(by_head(folder, "roles/heads").index) <= set(found["names"])
        forms |= {key for hash in found["visited"] for key, _ in parse_qsl(hash[1:], True)}
    assert forms >= {"head", "mlp", "token", "q", "task", "node", "prompt", "relation", "in_task"}


def test_each_word_that_a_head_is_known_for_has_a_row_on_its_page(tiny, visit):
    heads = by_head(tiny(2), "describe/heads").query("row_trust >= 0.5")
    assert len(heads)
    for name, word in heads["tried_word"].items():
        first, *_ = shown_rows(visit(tiny(2), head=name, q=word), "rows")
        assert first[0][0] == [word.replace(" ", "␣")]
    page = visit(tiny(2), head=name, q="no such token")
    expect(page.locator("#rows")).to_contain_text(f'qkov query --head {name} --source "no such')


def test_search_knows_a_role_by_any_form_of_its_name(scratch, visit):
    rewrite(scratch, "roles/heads", "also", lambda old: ["suppressing", *old[1:]])
    page = visit(run_stages(scratch, ["explorer"]))
    for typed in ("suppressor", "Suppressing heads", "'suppression'"):
        search(page, typed)
        expect(page.locator("#offer")).to_contain_text("that role: L0H0")


@either_way
def test_an_order_and_a_site_are_in_the_address_and_the_history(tiny, visit, press):
    page = visit(tiny(2), by="copy_score")
    highest_first = shown_rows(page, "ranked")
    press(page, "#reverse")
    press(page, "#ranked td a >> nth=0")
    expect(page.locator("#role")).to_be_visible()
    for order in (highest_first[::-1], highest_first):
        page.go_back()
        expect(page.locator("#ranked td a").first).to_have_text(order[0][0][0][0])
        page.reload()
        expect(page.locator("#ranked td a").first).to_have_text(order[0][0][0][0])
    expect(visit(tiny(2), task="repetition", site="query").locator(".map")).to_be_in_viewport()


@either_way
def test_a_head_s_page_opens_on_the_task_or_the_prompt_that_led_to_it(tiny, visit, press):
    page = visit(tiny(2), task="repetition")
    press(page, "#nodes td:first-child a:text('L1H2')")
    nodes = table(tiny(2), "graph/nodes").query("task == 'repetition'").set_index("node")
    expect(page.locator("#context")).to_contain_text(nodes["sentence"]["L1H2"])
    expect(page.locator("#context")).to_be_in_viewport()

    page = visit(tiny(2), prompt="ralph")
    press(page, "#sentence a >> nth=0")
    parts = table(tiny(2), "prompts/parts").query("prompt == 'ralph' and kind == 'head'")
    expect(page.locator("#context")).to_contain_text(f"is {parts['push'].max():+.2f}")


@either_way
def test_a_term_s_first_use_gives_its_meaning_and_the_field_s_name(tiny, visit, press):
    page = visit(tiny(2), task="repetition")
    expect(page.locator("#sentence .term")).to_have_text(["edges", "keeps", "gap", "miss"])
    press(page, "#sentence .term:text('keeps')")
    expect(page.locator("#meaning")).to_be_in_viewport(ratio=1)
    expect(page.locator("#meaning")).to_contain_text("In the field: faithfulness")
    page.keyboard.press("Escape")
    expect(page.locator("#meaning")).to_be_hidden()
    glossary = (ROOT / "docs/glossary.md").read_text("utf-8").lower()
    in_the_field = page.evaluate("Object.values(TERMS).map((term) => term[2].toLowerCase())")
    assert [name for name in in_the_field if name not in glossary] == []


def test_a_phone_shows_a_graph_s_answer_and_whole_sentences_and_back_keeps_a_scroll(tiny, visit):
    page = visit(tiny(2))
    page.set_viewport_size({"width": 240, "height": 700})  # since this model's graph is small
    page.evaluate("location.hash = 'task=repetition'")
    figure = page.locator("#figure")
    hidden = figure.evaluate("box => box.scrollWidth - box.clientWidth")
    assert figure.evaluate("box => box.scrollLeft") == hidden > 20
    cells = page.locator("#nodes td:last-child").evaluate_all(
        "all => all.map((cell) => cell.getBoundingClientRect().right)"
    )
    assert cells and max(cells) <= 240
    figure.evaluate("box => { box.scrollLeft = 7; }")
    page.locator("#nodes a").first.click()
    expect(page.locator("#role")).to_be_visible()
    page.go_back()
    expect(figure).to_have_js_property("scrollLeft", 7)


def test_noise_is_left_out_of_a_token_s_page_and_a_head_s_until_it_is_asked_for(scratch, visit):
    rewrite(scratch, "roles/heads", "row_trust", lambda old: [0.1] * len(old))
    source = of_head(run_stages(scratch, ["explorer"]), "tables/qk")["source"].iloc[0]
    page = visit(scratch, token=source)
    assert {*page.locator("#source td:last-child").all_inner_texts()} == {"left out as noise"}
    page = visit(scratch, head="L1H1")
    assert not any(outputs for _, _, (outputs, _) in shown_rows(page, "rows"))
    page.get_by_text("Show them anyway").click()
    expect(page.locator("#rows td:last-child .entry").first).to_be_in_viewport()


def test_a_relation_with_no_verdict_has_its_reason(tiny, visit):
    heads = table(tiny(2), "relations/heads")
    assert (heads["verdict"].isna() == heads["doubt"].notna()).all()
    unclear = heads[heads["verdict"].isna()].iloc[0]
    page = visit(tiny(2), relation=unclear["relation"])
    expect(page.locator("#heads")).to_contain_text(f"nothing clear: {unclear['doubt']}")


def test_a_rule_s_example_is_in_its_sentence_and_its_tokens_are_links(tiny, visit):
    rule = of_head(tiny(2), "describe/rules", "L1H2").iloc[0]
    dest, source = (json.dumps(token, ensure_ascii=False) for token in rule["example"])
    page = visit(tiny(2), head="L1H2")
    expect(page.locator("#sentence")).to_contain_text(f"as when {dest} read {source}")
    page.locator("#sentence a").first.click()
    expect(page.locator("#source")).to_be_visible()
    assert re.sub("␣", " ", page.inner_text("h1")) == rule["example"][0]
