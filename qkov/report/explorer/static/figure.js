// A figure that Python has laid out as shapes: a task's graph, or a trace.
"use strict";

const LEAST_SCALE = 1.1; // pixels to a point of the figure; in less room, it scrolls
const MOST_SCALE = 1.45;

function figureLine({ points, colour, width, fill, dashes }) {
  return svg(fill === "none" ? "polyline" : "polygon", {
    points: points.join(" "),
    fill,
    stroke: colour,
    "stroke-width": width,
    "stroke-dasharray": dashes.join(" ") || "none",
  });
}

function figureText({ x, y, size, colour, bold, centred }, ...children) {
  const style = `fill:${colour};font-size:${size}px;font-weight:${bold ? 700 : 400}`;
  return svg("text", { x, y, style, "text-anchor": centred ? "middle" : "start" }, children);
}

/** `lettering` makes the element for each shape that is text. */
function drawnFigure({ view, shapes }, description, lettering) {
  const width = view[2];
  const picture = svg("svg", {
    viewBox: view.join(" "),
    role: "group",
    "aria-label": description,
    style: `min-width:${LEAST_SCALE * width}px;max-width:${MOST_SCALE * width}px`,
  }, shapes.map((shape) => (shape.points ? figureLine(shape) : lettering(shape))));
  return [
    el("p", { class: "note narrow-only" }, "The figure ends at the answer. Scroll it sideways for the rest."),
    withArrows(el("div", { id: "figure", class: "scroll" }, picture)),
  ];
}
