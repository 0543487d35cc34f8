// The pictures on a head's page.
"use strict";

const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const rule = (x1, y1, x2, y2) => svg("line", { class: "rule", x1, y1, x2, y2 });

function disc({ points }) {
  const positive = points.filter(([real]) => real > 0).length;
  const about = `${positive} of ${counted(points.length, "eigenvalue")} have a positive real part`;
  const dot = ([real, imag]) =>
    svg("circle", { class: real > 0 ? "up" : "down", cx: 80 * real, cy: -80 * imag, r: 2.8 });
  return svg("svg", { viewBox: "-150 -100 300 190", role: "img", "aria-label": about },
    svg("circle", { class: "rule", r: 80 }), rule(-86, 0, 86, 0), rule(0, -86, 0, 86),
    label(90, 4, "start", "real"), label(0, -90, "middle", "imaginary"), points.map(dot));
}

function profileChart({ weights, text }) {
  const count = Math.max(weights.length, text.length);
  const top = Math.max(1, Math.ceil(10 * Math.max(...weights, ...text) - 1e-6)) / 10;
  const [left, floor, height, step] = [42, 155, 145, 256 / count];
  const bars = (values, kind, offset) => values.map((value, n) => {
    const tall = (height * value) / top;
    const x = left + step * (n + offset);
    return svg("rect", { class: kind, x, y: floor - tall, width: step * 0.4, height: tall },
      svg("title", {}, `${n} back: ${number(value, 3)}`));
  });
  const levels = [0, 0.5, 1].map((part) => {
    const y = floor - height * part;
    return [rule(left, y, 298, y), label(left - 4, y + 4, "end", number(top * part))];
  });
  const ticks = Array.from({ length: count }, (_, n) =>
    label(left + step * (n + 0.5), floor + 14, "middle", `${n}`));
  const about = `Attention 0, 1 and 2 tokens back, on text: ${text.slice(0, 3).map((x) => number(x))}`;
  return svg("svg", { viewBox: "0 0 300 190", role: "img", "aria-label": about },
    levels, bars(weights, "weights", 0.1), bars(text, "up", 0.5), ticks,
    label(170, 186, "middle", "tokens back"),
    svg("g", { transform: "rotate(-90)" }, label(-82, 9, "middle", "attention")));
}

/** Blue for positive and orange for negative, as strong as `value` is beside `largest`. */
function tint(value, largest) {
  const strength = 65 * Math.min(1, Math.abs(value) / (largest || 1));
  const colour = value < 0 ? "var(--down)" : "var(--up)";
  return `background:color-mix(in srgb, ${colour} ${strength.toFixed(1)}%, var(--wash))`;
}
