// On the live page: switching parts off, scaling them, and setting them, anywhere or at some positions.
"use strict";

const HOWS = [["0", "switch off"], ["0.5", "halve"], ["2", "double"], ["mean", "set to its mean"]];
const HOWS_WITH_A_NUMBER = [["Set", "set to a number"], ["Add", "add a number"]];
const DESCRIBED_HOW = ["described", "replace by its description"];

/** The address has them as L9H9:0,resid6@2:4:mean,MLP7N3050:Set(5). */
function changePairs(state) {
  const pairs = state.get("change").split(",").filter(Boolean).map((pair) => pair.split(/:(?=[^:]*$)/));
  return pairs.map(([part, how = "0"]) => [partName(part), how]);
}

const changesIn = (state) => new Map(changePairs(state));

/** As qkov prints it, however it was typed. */
function partName(typed) {
  const [part, ...positions] = typed.trim().split("@");
  const name = findHead(part)?.name ?? part.toLowerCase().replace(/^mlp.*/, (mlp) => mlp.toUpperCase());
  return [name, ...positions].join("@");
}

const firstRepeated = (parts) => parts.find((part, index) => parts.indexOf(part) < index);

function changesToAsk(state) {
  const pairs = changePairs(state);
  const twice = firstRepeated(pairs.map(([part]) => part));
  if (twice) throw new Error(`The address changes ${twice} twice. Edit or restore it above.`);
  return Object.fromEntries(pairs);
}

/** With no `how`, the changes are undone. The answer stays, so that its fall can be seen. */
function changeParts(state, parts, how) {
  const changes = changesIn(state);
  for (const part of parts) {
    if (how === undefined) changes.delete(part);
    else changes.set(part, how.trim());
  }
  const change = [...changes].map((pair) => pair.join(":")).join(",");
  state.run({ change, answer: state.get("answer") || (state.explained ?? "") });
}

function partSwitch(state, part, list) {
  const isChanged = changesIn(state).has(part);
  const verb = isChanged ? "Restore" : "Switch off";
  const action = () => changeParts(state, [part], isChanged ? undefined : "0");
  return button(`${list}-${part}`, action, { class: "small", "aria-label": `${verb} ${part}` }, verb);
}

function changeChips(state) {
  return [...changesIn(state)].map(([part, how]) => {
    const input = el("input", { id: `how-${part}`, value: how, size: 8, list: "hows" });
    input.onchange = () => changeParts(state, [part], input.value);
    const restore = () => {
      changeParts(state, [part], undefined);
      document.querySelector("#part").focus();
    };
    return el("span", { class: "chip" }, field(part, input),
      button(`restore-${part}`, restore, { "aria-label": `Restore ${part}` }, "×"));
  });
}

function changeForm(state) {
  const hows = [...HOWS, ...(run.live.described ? [DESCRIBED_HOW] : [])];
  const examples = run.mlps ? "L0H1@-1, MLP0N5 or resid1" : "L0H1@-1 or resid1";
  const part = el("input", { id: "part", placeholder: examples, required: "", ...AS_TYPED });
  const amount = el("input", { id: "amount", type: "number", step: "any", value: "1", required: "" });
  const amountField = field("Number", amount);
  const takesNumber = () => HOWS_WITH_A_NUMBER.some(([name]) => name === how.value);
  const showAmount = () => {
    amount.disabled = !takesNumber();
    amountField.style.display = takesNumber() ? "" : "none";
  };
  const how = menuOf("how", [...hows, ...HOWS_WITH_A_NUMBER], "0", showAmount);
  showAmount();
  const form = el("form", { class: "controls" },
    field("Change a part", part),
    field("How", how),
    amountField,
    el("button", { id: "apply" }, "Apply"),
    el("datalist", { id: "hows" }, hows.map(([value]) => el("option", { value }))));
  const refusal = el("p", { id: "refusal", class: "warning", role: "alert", hidden: "" });
  form.append(refusal);
  form.onsubmit = (event) => {
    event.preventDefault();
    const parts = part.value.split(/[\s,]+/).filter(Boolean).map(partName);
    const twice = firstRepeated([...changesIn(state).keys(), ...parts]);
    refusal.hidden = !twice;
    if (twice) {
      refusal.textContent = `${twice} would be changed twice. Edit the change that it has, or name it once.`;
      return;
    }
    changeParts(state, parts, takesNumber() ? `${how.value}(${amount.value})` : how.value);
    part.value = "";
  };
  return form;
}
