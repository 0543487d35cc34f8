// Numbers as the report writes them, and a little arithmetic on lists.
"use strict";

const TINY_PROBABILITY = 1e-4; // anything less would be 0 to four places

function number(value, digits = 2) {
  if (value === null) return "n/a";
  const minusBeforeZero = /^-(?=[0.]+$)/;
  return value.toFixed(digits).replace(minusBeforeZero, "");
}

function signed(value) {
  const text = number(value);
  return /^\d/.test(text) ? `+${text}` : text;
}

function percent(value) {
  return value === null ? "n/a" : `${number(100 * value, 0)}%`;
}

function probability(value) {
  return value > 0 && value < TINY_PROBABILITY ? value.toExponential(1) : number(value, 4);
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

const range = (count) => Array.from({ length: count }, (_, n) => n);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const indexOfLargest = (values) => values.indexOf(Math.max(...values));

/** Without `Math.max(...values)`, which a long prompt's pushes are too many for. */
function largestSize(values) {
  return values.reduce((largest, value) => Math.max(largest, Math.abs(value)), 0);
}
