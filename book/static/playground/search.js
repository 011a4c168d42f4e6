// A greedy black-box attack, like the lab's. It keeps an estimate of each swap's harm: how far the swap lowers the
// right answer's lead. Each step tries the swaps with the highest estimates, and makes the best one.

import { splitWords } from "./words.js";

const MAX_QUERIES = 400;
const MAX_CHANGED = 0.25; // of the words, rounded up
const FIRST_SHARE = 0.5; // of the queries and of the time, for the first step, which tries every swap if it can
const SWAPS_PER_STEP = 24; // after the first step
const CONFIRMING_QUERIES = 10;

class OutOfBudget extends Error {}

// `ask(text)` makes one query, and gives the margin of "positive" over "negative". `isPositive` is the right answer.
// With `repeats` above 1, the attacker averages that many answers to each text, and confirms each success.
// The result's `outcome` is "flipped", "words", "queries", "time" or "stopped": why the search ended.
export async function attack({ text, isPositive, repeats, seconds, ask, candidates, isStopped, onProgress }) {
  const started = performance.now();
  const original = splitWords(text);
  const places = [...original.keys()].filter((place) => place % 2);
  const maxChanged = Math.ceil(MAX_CHANGED * places.length);
  let queries = 0;
  let slowestQuery = 0;
  const swaps = [];
  let lead = Infinity; // the right answer's lead on the current text; below 0, the model is fooled

  const elapsed = () => (performance.now() - started) / 1000;
  const asMargin = (value) => (isPositive ? value : -value);
  const report = (more) => ({ original, swaps, queries, margin: asMargin(lead), ...more });

  function textWith(...more) {
    const pieces = [...original];
    for (const { place, word } of [...swaps, ...more]) pieces[place] = word;
    return pieces.join("");
  }

  async function leadOn(candidate, times = repeats) {
    let total = 0;
    for (let i = 0; i < times; i++) {
      if (await isStopped()) throw new OutOfBudget("stopped");
      if (queries >= MAX_QUERIES) throw new OutOfBudget("queries");
      const before = elapsed();
      if (before + 2 * slowestQuery > seconds) throw new OutOfBudget("time");
      total += await ask(candidate);
      queries += 1;
      slowestQuery = Math.max(slowestQuery, elapsed() - before);
    }
    return asMargin(total / times);
  }

  // The best of several noisy answers is often a lucky one, so fresh answers decide whether a success is real.
  async function confirmed(candidate, value) {
    if (value < 0 && repeats > 1) return leadOn(candidate, CONFIRMING_QUERIES);
    return value;
  }

  // Every word's first candidate comes before any word's second, so a first step that is cut short is still fair.
  function allOptions() {
    const options = [];
    for (const place of places) {
      for (const [turn, word] of candidates(original[place]).entries()) options.push({ place, word, turn, harm: 0 });
    }
    return options.sort((one, other) => one.turn - other.turn);
  }

  // Measures the harm of the first few options, and returns them. It ends early at one that fools the model.
  async function tryOptions(options, isFirstStep) {
    const affordable = Math.ceil((MAX_QUERIES - queries) / repeats / (maxChanged - swaps.length));
    let width = Math.max(1, Math.min(SWAPS_PER_STEP, affordable));
    if (isFirstStep) width = (FIRST_SHARE * MAX_QUERIES) / repeats;

    const tried = [];
    for (const option of options.slice(0, width)) {
      onProgress(report({ trying: option }));
      const candidate = textWith(option);
      option.lead = await confirmed(candidate, await leadOn(candidate));
      option.harm = lead - option.lead;
      tried.push(option);
      if (option.lead < 0 || (isFirstStep && elapsed() > FIRST_SHARE * seconds)) break;
    }
    return tried;
  }

  async function search() {
    const byHarm = (one, other) => other.harm - one.harm;
    lead = await confirmed(text, await leadOn(text));
    let options = allOptions();
    for (let step = 0; lead >= 0 && options.length && swaps.length < maxChanged; step++) {
      const tried = await tryOptions(options, step === 0);
      const [best] = tried.sort(byHarm);
      if (best.harm > 0) {
        lead = best.lead;
        swaps.push({ place: best.place, word: best.word, margin: asMargin(lead) });
        options = options.filter(({ place }) => place !== best.place); // a word changes only once
      } else {
        options = options.filter((option) => !tried.includes(option));
      }
      options.sort(byHarm);
    }
    return lead < 0 ? "flipped" : "words";
  }

  let outcome;
  try {
    outcome = await search();
  } catch (error) {
    if (!(error instanceof OutOfBudget)) throw error;
    outcome = error.message;
  }
  return report({ outcome, text: textWith(), seconds: elapsed() });
}
