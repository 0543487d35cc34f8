"""The figure of a task's graph: what it says, and that nothing in it covers anything else."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from qkov.report import gallery
from qkov.report.figures.graph import task_graph
from qkov.report.figures.graph.drawing import graph_drawing
from qkov.report.figures.graph.looks import BOX_COLOURS, INPUT_COLOURS, OPPOSING_COLOURS
from qkov.report.figures.graph.routing import Rect, Router
from qkov.report.figures.graph.shapes import Lettering, Line
from tests.graph_tables import ioi_graph


def texts(drawing):
    return [shape for shape in drawing.shapes if isinstance(shape, Lettering)]


def words(drawing):
    return " ".join(text.text for text in texts(drawing))


def lines(drawing):
    return [shape for shape in drawing.shapes if isinstance(shape, Line)]


def boxes(drawing):
    """Each box's bounds, by the names that are written in it."""
    looks = {*BOX_COLOURS.values(), OPPOSING_COLOURS}
    outlines = [line for line in lines(drawing) if (line.colour, line.fill) in looks]
    names = [
        text for text in texts(drawing) if re.fullmatch(r"L\d+H\d+|MLP\d+|emb.*|logits", text.text)
    ]
    return {
        " ".join(name.text for name in names if bounds.contains(name.x, name.y)): bounds
        for bounds in (Path(line.points).get_extents() for line in outlines)
    }


def links(drawing):
    """Each link's line, by the boxes nearest to its ends and by its input."""
    bounds = boxes(drawing)
    input_of = {colour: into for into, colour in INPUT_COLOURS.items()}

    def nearest(point):
        return min(
            bounds, key=lambda name: np.hypot(*(np.clip(point, *bounds[name].get_points()) - point))
        )

    return {
        (nearest(line.points[0]), nearest(line.points[-1]), input_of[line.colour]): line
        for line in lines(drawing)
        if line.colour in input_of and line.fill == "none" and line.points[0][1] > 0
    }


def random_graph(seed):
    """A deep model's, on a long text, with nodes and edges anywhere."""
    tokens, _, _, summary = ioi_graph(filler=300)
    random = np.random.default_rng(seed)
    places = random.choice(len(tokens), 4, replace=False)
    rows = []
    for layer in range(32):
        is_mlp, position = random.random() < 0.3, random.choice(places)
        source, helps = random.choice(places[places <= position]), random.random() < 0.8
        rows.append(
            {"node": f"MLP{layer}" if is_mlp else f"L{layer}H{seed}", "helps": helps}
            | dict.fromkeys(
                ("effect", "in_graph_effect", "position_effect"),
                random.random() * (1 if helps else -1),
            )
            | {"position": position}
            | {"source": None if is_mlp else source, "source_name": "a token", "attention": 0.5}
            | {"group": f"{layer}" if is_mlp else f"{position} {source} {helps}"}
        )
    names = ["embedding", *(row["node"] for row in rows), "logits"]
    pairs = random.permutation(list(combinations(names, 2)))[:130]
    edges = pd.DataFrame(pairs, columns=["sender", "receiver"])
    edges["input"] = [random.choice([*"QKV"]) if "H" in name else "" for name in edges["receiver"]]
    edges = edges.assign(effect=random.exponential(0.05, len(edges)), in_graph=True)
    return tokens, pd.DataFrame(rows), edges, summary


@pytest.fixture(scope="module")
def ioi():
    return graph_drawing(*ioi_graph())


def test_groups_stand_over_their_tokens_in_the_order_of_their_layers(ioi):
    x_of = {text.text: text.x for text in texts(ioi) if 0 < text.y < 14}  # the last of each
    upward = sorted(boxes(ioi).items(), key=lambda item: item[1].y0)
    assert [(names, (box.x0 + box.x1) / 2) for names, box in upward] == [
        ("embedding", x_of["␣John"]),
        ("MLP0", x_of["␣John"]),
        ("L0H1 L3H0", x_of["␣John"]),
        ("MLP3 MLP4", x_of["␣John"]),
        ("L5H5 L6H9", x_of["␣John"]),
        ("L7H9 L8H6 L8H10", x_of["␣to"]),
        ("L9H6 L9H9 L10H0", x_of["␣to"]),
        ("L10H7 L11H10", x_of["␣to"]),
        ("logits", x_of["␣to"]),
    ]
    (opposes,) = [text for text in texts(ioi) if "opposes" in text.text]
    assert boxes(ioi)["L10H7 L11H10"].contains(opposes.x, opposes.y)
    assert "reads the answer (70\N{EN DASH}90%)" in words(ioi)
    assert "␣Mary over ␣John" in words(ioi)


def test_a_dotted_line_joins_heads_to_the_token_that_they_read(ioi):
    tokens = [text for text in texts(ioi) if 0 < text.y < 14]
    read = {}
    for line in lines(ioi):
        for names, box in boxes(ioi).items():
            if line.dashes and line.fill == "none" and box.contains(*line.points[-1]):
                read[names[:4]] = min(tokens, key=lambda text: abs(text.x - line.points[0][0])).text
    assert read == {
        "L0H1": "␣John",
        "L5H5": "␣and",
        "L7H9": "␣John",
        "L9H6": "␣Mary",
        "L10H": "␣Mary",
    }


def test_edges_merge_into_links_and_the_caption_counts_the_rest(ioi):
    drawn = links(ioi)
    into_values = drawn["L5H5 L6H9", "L7H9 L8H6 L8H10", "V"]
    into_keys = drawn["L5H5 L6H9", "L7H9 L8H6 L8H10", "K"]
    assert into_values.width > drawn["L0H1 L3H0", "L7H9 L8H6 L8H10", "V"].width > into_keys.width
    assert len(drawn) == 17
    assert "keeps 87% of the gap on 48 rows that the search never saw" in words(ioi)
    assert "1 edge within boxes, 3 weaker edges and 1 weaker node (L4H4)" in words(ioi)


@pytest.mark.parametrize("seed", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_nothing_overlaps_and_no_line_passes_through_a_box(seed):
    tables = ioi_graph() if seed is None else random_graph(seed)
    drawing = graph_drawing(*tables)
    bounds = boxes(drawing).values()
    assert not any(one.overlaps(other) for one, other in combinations(bounds, 2))
    for line in lines(drawing):
        if line.fill == "none":
            path = Path(line.points)
            assert not any(path.intersects_bbox(box.padded(-1), filled=False) for box in bounds)
    live = gallery.LiveGallery()
    figure = live.figures[live.add("graph", task_graph, *tables)]
    renderer = FigureCanvasAgg(figure).get_renderer()
    written = [text.get_window_extent(renderer).padded(-1) for text in figure.axes[0].texts]
    assert not any(one.overlaps(other) for one, other in combinations(written, 2))
    assert Bbox.union([figure.bbox, *written]).bounds == pytest.approx(figure.bbox.bounds)


def test_a_long_text_keeps_the_tokens_that_matter():
    drawing = graph_drawing(*ioi_graph(filler=400))
    shown = "".join(text.text for text in texts(drawing) if 0 < text.y < 14)
    assert re.match(r"<s>When␣John␣and␣Mary␣went(␣on)*….*␣John␣gave␣the␣bag␣to", shown)
    assert drawing.right - drawing.left < 900


def test_a_graph_with_no_nodes_joins_the_embedding_to_the_logits(tmp_path):
    tokens, nodes, edges, summary = ioi_graph()
    tokens.loc[14, ["token", "contrast"]] = ["$a$", "猫\n"]
    edges = edges.head(1).assign(receiver="logits")
    tables = tokens, nodes.head(0), edges, summary.assign(held_out=0)
    drawing = graph_drawing(*tables)
    assert list(links(drawing)) == [("embedding", "logits", "")]
    assert "$a$ \\u732b↵" in words(drawing)
    assert "on the rows that chose it" in words(drawing)
    live = gallery.LiveGallery()
    live.figures[live.add("graph", task_graph, *tables)].savefig(tmp_path / "graph.pdf")
    assert (tmp_path / "graph.pdf").read_bytes().startswith(b"%PDF")


def test_lines_merge_only_into_the_same_input():
    low, middle, high = Rect(0, 0, 6, 3), Rect(0, 8, 6, 11), Rect(0, 16, 6, 19)
    router = Router(Rect(-8, -4, 14, 24), [low, middle, high])
    near = router.route(middle, high, "Q")
    far = router.route(low, high, "Q")
    other = router.route(low, high, "K")
    assert near == [(3, y) for y in range(11, 17)]
    assert far[-3:] == near[-3:]
    assert not {*other} & {*far, *near}


def test_the_digest_covers_every_file_that_draws_the_figure():
    assert {"routing.py", "looks.py"} < {file.name for file in gallery._code_files(task_graph)}
