// The pictures on a head's page, and the colours of numbers.
"use strict";

const DISC_RADIUS = 80;
const PLOT = { left: 42, width: 256, floor: 155, height: 145 }; // where the bars stand
const BAR_WIDTH = 0.4; // of the room for one distance
const FULL_TINT = 65; // in percent; text is hard to read on more

const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const rule = (x1, y1, x2, y2) => svg("line", { class: "rule", x1, y1, x2, y2 });

function chart(viewBox, description, ...children) {
  return svg("svg", { viewBox, role: "img", "aria-label": description }, children);
}

/** Eigenvalues in the complex plane. The points lie within the unit circle. */
function disc({ points }) {
  const positive = points.filter(([real]) => real > 0).length;
  const description =
    `${positive} of ${counted(points.length, "eigenvalue")} have a positive real part`;
  const dots = points.map(([real, imag]) => {
    const kind = real > 0 ? "up" : "down";
    return svg("circle", { class: kind, cx: DISC_RADIUS * real, cy: -DISC_RADIUS * imag, r: 2.8 });
  });
  const axisEnd = DISC_RADIUS + 6;
  const labelAt = DISC_RADIUS + 10;
  return chart("-150 -100 300 190", description,
    svg("circle", { class: "rule", r: DISC_RADIUS }),
    rule(-axisEnd, 0, axisEnd, 0),
    rule(0, -axisEnd, 0, axisEnd),
    label(labelAt, 4, "start", "real"),
    label(0, -labelAt, "middle", "imaginary"),
    dots);
}

/** The first tenth that no value is over, apart from rounding. */
function axisTop(values) {
  const tenths = Math.ceil(10 * Math.max(...values) - 1e-6);
  return Math.max(1, tenths) / 10;
}

/** Attention by distance: a bar from positions alone, and beside it one from text. */
function profileChart({ weights, text }) {
  const distances = Math.max(weights.length, text.length);
  const top = axisTop([...weights, ...text]);
  const step = PLOT.width / distances;
  const bars = (values, kind, offset) => values.map((value, distance) => {
    const height = (PLOT.height * value) / top;
    const x = PLOT.left + step * (distance + offset);
    return svg("rect", { class: kind, x, y: PLOT.floor - height, width: step * BAR_WIDTH, height },
      svg("title", {}, `${distance} back: ${number(value, 3)}`));
  });
  const levels = [0, 0.5, 1].map((share) => {
    const y = PLOT.floor - PLOT.height * share;
    return [
      rule(PLOT.left, y, PLOT.left + PLOT.width, y),
      label(PLOT.left - 4, y + 4, "end", number(top * share)),
    ];
  });
  const ticks = range(distances).map((distance) =>
    label(PLOT.left + step * (distance + 0.5), PLOT.floor + 14, "middle", `${distance}`));
  const nearest = text.slice(0, 3).map((value) => number(value));
  return chart("0 0 300 190", `Attention 0, 1 and 2 tokens back, on text: ${nearest}`,
    levels,
    bars(weights, "weights", 0.1),
    bars(text, "up", 0.5),
    ticks,
    label(170, 186, "middle", "tokens back"),
    svg("g", { transform: "rotate(-90)" }, label(-82, 9, "middle", "attention")));
}

/** Blue for positive and orange for negative, as strong as `value` is beside `largest`. */
function tint(value, largest) {
  const strength = FULL_TINT * Math.min(1, Math.abs(value) / (largest || 1));
  const colour = value < 0 ? "var(--down)" : "var(--up)";
  return `background:color-mix(in srgb, ${colour} ${strength.toFixed(1)}%, var(--wash))`;
}
