// On the live page: switching parts off, scaling them, and setting them, anywhere or at some positions.
"use strict";

const HOWS = [["0", "switch off"], ["0.5", "halve"], ["2", "double"], ["mean", "set to its mean"]];
const HOWS_WITH_A_NUMBER = [["Set", "set to a number"], ["Add", "add a number"]];
const DESCRIBED_HOW = ["described", "replace by its description"];

/** The address has them as L9H9:0,resid6@2:4:mean,MLP7N3050:Set(5). */
function changePairs() {
  const pairs = inAddress("change").split(",").filter(Boolean).map((pair) => pair.split(/:(?=[^:]*$)/));
  return pairs.map(([part, how = "0"]) => [partName(part), how]);
}

const changesIn = () => new Map(changePairs());

/** As qkov prints it, however it was typed. */
function partName(typed) {
  const [part, ...positions] = typed.trim().split("@");
  const name = findHead(part)?.name ?? part.toLowerCase().replace(/^mlp.*/, (mlp) => mlp.toUpperCase());
  return [name, ...positions].join("@");
}

const firstRepeated = (parts) => parts.find((part, index) => parts.indexOf(part) < index);

function changesToAsk() {
  const pairs = changePairs();
  const twice = firstRepeated(pairs.map(([part]) => part));
  if (twice) throw new Error(`The address changes ${twice} twice. Edit or restore it.`);
  return Object.fromEntries(pairs);
}

/** With no `how`, the changes are undone. The answer stays, so that its fall can be seen. */
function changeParts(live, parts, how) {
  const changes = changesIn();
  for (const part of parts) {
    if (how === undefined) changes.delete(part);
    else changes.set(part, how.trim());
  }
  const change = [...changes].map((pair) => pair.join(":")).join(",");
  live.run({ change, held: inAddress("answer") ? "" : (live.explained ?? "") });
}

function partSwitch(live, part, list) {
  const isChanged = changesIn().has(part);
  const verb = isChanged ? "Restore" : "Switch off";
  const action = () => changeParts(live, [part], isChanged ? undefined : "0");
  return button(`${list}-${part}`, action, { class: "small", "aria-label": `${verb} ${part}` }, verb);
}

function changeChips(live) {
  return [...changesIn()].map(([part, how]) => {
    const input = el("input", { id: `how-${part}`, value: how, size: 8, list: "hows" });
    input.onchange = () => changeParts(live, [part], input.value);
    const restore = () => {
      changeParts(live, [part], undefined);
      (live.changes.querySelector("button") ?? document.querySelector("#more-change summary")).focus({ preventScroll: true });
    };
    return el("span", { class: "chip" }, field(part, input),
      button(`restore-${part}`, restore, { "aria-label": `Restore ${part}` }, "×"));
  });
}

function beforeAndAfter({ summary }) {
  if (!("unchanged" in summary)) return "";
  return [code(visible(summary.answer)), ` ${probability(summary.unchanged)} → `,
    el("strong", {}, probability(summary.probability))];
}

/** The changes and what they do. They stay in view, wherever the reader made them. */
function drawChanges(live, outcome) {
  redraw(live.changes, changesIn().size > 0 &&
    [el("span", { id: "before-and-after", role: "status" }, outcome), changeChips(live)]);
}

function changeForm(live) {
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
  form.append(refusal, note("A part that is switched off writes nothing, and every later layer runs again."));
  form.onsubmit = (event) => {
    event.preventDefault();
    const parts = part.value.split(/[\s,]+/).filter(Boolean).map(partName);
    const twice = firstRepeated([...changesIn().keys(), ...parts]);
    refusal.hidden = !twice;
    if (twice) {
      refusal.textContent = `${twice} would be changed twice. Edit the change that it has, or name it once.`;
      return;
    }
    changeParts(live, parts, takesNumber() ? `${how.value}(${amount.value})` : how.value);
    part.value = "";
  };
  return form;
}
