// On the live page: switching parts off, and scaling them.
"use strict";

const HOWS = [["0", "switch off"], ["0.5", "halve"], ["2", "double"], ["mean", "set to its mean"]];
const DESCRIBED_HOW = ["described", "replace by its description"];

/** The address has them as L9H9:0,MLP10:mean. */
function changesIn(state) {
  const pairs = state.get("change").split(",").filter(Boolean).map((pair) => pair.split(":"));
  return new Map(pairs.map(([part, how = "0"]) => [part, how]));
}

/** With no `how`, the change is undone. The answer stays, so that its fall can be seen. */
function changePart(state, part, how) {
  const changes = changesIn(state);
  const name = part.trim().toUpperCase().replace("EMBEDDING", "embedding");
  if (how === undefined) changes.delete(changes.has(part) ? part : name);
  else changes.set(name, how.trim());
  const change = [...changes].map((pair) => pair.join(":")).join(",");
  state.run({ change, answer: state.get("answer") || (state.explained ?? "") });
}

function partSwitch(state, part, list) {
  const isChanged = changesIn(state).has(part);
  const verb = isChanged ? "Restore" : "Switch off";
  const action = () => changePart(state, part, isChanged ? undefined : "0");
  return button(`${list}-${part}`, action, { class: "small", "aria-label": `${verb} ${part}` }, verb);
}

function changeChips(state) {
  return [...changesIn(state)].map(([part, how]) => {
    const input = el("input", { id: `how-${part}`, value: how, size: 8, list: "hows" });
    input.onchange = () => changePart(state, part, input.value);
    const restore = () => {
      changePart(state, part, undefined);
      document.querySelector("#part").focus();
    };
    return el("span", { class: "chip" }, field(part, input),
      button(`restore-${part}`, restore, { "aria-label": `Restore ${part}` }, "×"));
  });
}

function changeForm(state) {
  const hows = [...HOWS, ...(run.live.described ? [DESCRIBED_HOW] : [])];
  const examples = run.mlps ? "L0H1, MLP0 or MLP0N5" : "L0H1";
  const part = el("input", { id: "part", placeholder: examples, required: "", ...AS_TYPED });
  const how = menuOf("how", hows, "0", () => {});
  const form = el("form", { class: "controls" },
    field("Change a part", part),
    field("How", how),
    el("button", { id: "apply" }, "Apply"),
    el("datalist", { id: "hows" }, hows.map(([value]) => el("option", { value }))));
  form.onsubmit = (event) => {
    event.preventDefault();
    changePart(state, part.value, how.value);
    part.value = "";
  };
  return form;
}
