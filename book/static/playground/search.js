// A greedy black-box attack. It ranks the words by how much deleting each one matters. Then it takes them in that
// order, and swaps each for the candidate that lowers the model's confidence most, until the answer flips.
// If that fails, it starts again with other candidates, for as long as its budget lasts.

import { splitWords } from "./words.js";

const MAX_QUERIES = 400;
const MAX_CHANGED = 0.25; // of the words, rounded up
const RANKING_SHARE = 0.5; // of the queries and of the time, so that a long text leaves some for the swaps
const CONFIRMING_QUERIES = 10;
const MAX_ATTEMPTS = 8;
const SKIPPED_SHARE = 0.25; // of the words in each later attempt, so that words of lower rank get a turn
const PAUSE = 300; // milliseconds after each swap of the first attempt, which is otherwise too quick to follow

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
  // `lead` is the right answer's lead on the attempt's text. Below 0, the model is fooled.
  let attempt = { number: 0, swaps: [], lead: Infinity };
  let best = attempt;

  const elapsed = () => (performance.now() - started) / 1000;
  const asMargin = (value) => (isPositive ? value : -value);
  const report = ({ swaps, lead }, more) => ({ original, swaps, queries, margin: asMargin(lead), ...more });

  function textWith(swaps) {
    const pieces = [...original];
    for (const { place, word } of swaps) pieces[place] = word;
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

  async function rankWords() {
    const ranked = [];
    for (const place of places) {
      if (!candidates(original[place]).length) continue;
      onProgress(report(attempt, { deleting: place }));
      ranked.push({ place, leadWithout: await leadOn(textWith([{ place, word: "" }])) });
      if (queries > RANKING_SHARE * MAX_QUERIES || elapsed() > RANKING_SHARE * seconds) break;
    }
    ranked.sort((one, other) => one.leadWithout - other.leadWithout);
    return ranked.map(({ place }) => place);
  }

  // Returns whether any candidate lowered the lead.
  async function swapWord(place) {
    const before = attempt;
    for (const word of candidates(original[place])) {
      onProgress(report(attempt, { trying: { place, word }, attempt: attempt.number }));
      const candidate = textWith([...before.swaps, { place, word }]);
      const lead = await confirmed(candidate, await leadOn(candidate));
      if (lead >= attempt.lead) continue;
      attempt = { ...before, lead, swaps: [...before.swaps, { place, word, margin: asMargin(lead) }] };
      if (lead < best.lead) best = attempt;
      if (lead < 0) break;
    }
    return attempt !== before;
  }

  async function search() {
    const cleanLead = await confirmed(text, await leadOn(text));
    attempt.lead = cleanLead;
    if (cleanLead < 0) return "flipped";

    const ranked = await rankWords();
    for (let number = 1; number <= MAX_ATTEMPTS; number++) {
      attempt = { number, swaps: [], lead: cleanLead };
      for (const place of ranked) {
        if (number > 1 && Math.random() < SKIPPED_SHARE) continue;
        const isSwapped = await swapWord(place);
        if (attempt.lead < 0) return "flipped";
        if (attempt.swaps.length === maxChanged) break;
        if (isSwapped && number === 1 && elapsed() < seconds / 2) {
          onProgress(report(attempt, { attempt: number }));
          await new Promise((resume) => setTimeout(resume, PAUSE));
        }
      }
    }
    return "words";
  }

  let outcome;
  try {
    outcome = await search();
  } catch (error) {
    if (!(error instanceof OutOfBudget)) throw error;
    outcome = error.message;
  }
  return report(best, { outcome, text: textWith(best.swaps), seconds: elapsed() });
}
