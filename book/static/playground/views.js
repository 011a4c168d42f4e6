// Results as elements. Every text goes in as a text node, so nothing that a reader types becomes markup.
// A margin is the logit of "positive" less the logit of "negative".

const views = (() => {
  const positiveShare = (margin) => 1 / (1 + Math.exp(-margin));
  const labelOf = (margin) => (margin > 0 ? "positive" : "negative");
  const countWrong = (margins, isPositive) => margins.filter((margin) => margin > 0 !== isPositive).length;

  function confidenceOf(margin) {
    const percent = 100 * positiveShare(Math.abs(margin));
    if (percent > 99.9) return "over 99.9%";
    return `${percent.toFixed(1)}%`;
  }

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...children);
    return made;
  }

  const caption = (...children) => element("p", "pg-caption", ...children);

  // An axis from "negative" to "positive", with a mark for each answer. Marks that would overlap are stacked.
  function scale(margins, isPositive) {
    const BINS = 25;
    const COLUMN = 5; // marks; a taller stack continues beside itself, towards the middle
    const track = element("div", "pg-track");
    const counts = Array(BINS + 1).fill(0);
    for (const margin of margins) {
      const share = positiveShare(margin);
      const mark = element("span", margin > 0 === isPositive ? "pg-mark" : "pg-mark pg-wrong");
      const count = counts[Math.round(share * BINS)]++;
      mark.style.setProperty("--share", share);
      mark.style.setProperty("--row", count % COLUMN);
      mark.style.setProperty("--column", Math.floor(count / COLUMN) * -Math.sign(margin));
      track.append(mark);
    }
    track.style.setProperty("--rows", Math.min(COLUMN, Math.max(...counts)));

    const ends = ["surely negative", "unsure", "surely positive"].map((words) => element("span", "", words));
    const made = element("div", "pg-scale", track, element("div", "pg-ends", ...ends));
    made.setAttribute("aria-hidden", "true"); // its caption says the same in words
    return made;
  }

  function answer(margin, isPositive) {
    const verdict = element("b", "pg-verdict", labelOf(margin));
    const words = caption("The model says ", verdict, `, ${confidenceOf(margin)} sure.`);
    if (margin > 0 !== isPositive) verdict.classList.add("pg-wrong");
    return element("div", "pg-answer", words, scale([margin], isPositive));
  }

  function spread(title, margins, isPositive) {
    const wrong = countWrong(margins, isPositive);
    const count = element("b", wrong ? "pg-wrong" : "", `${wrong} of ${margins.length} wrong`);
    const words = caption(`${title}: `, count);
    if (new Set(margins).size === 1) words.append(", and all identical");
    return element("div", "pg-spread", words, scale(margins, isPositive));
  }

  // A search's sentence, with the swaps that it has made and the one that it is trying.
  function sentence({ original, swaps, trying }) {
    const pieces = [...original];
    const swapped = ({ place, word }, className) =>
      element("span", className, element("del", "", original[place]), " ", element("ins", "", word));
    for (const swap of swaps) pieces[swap.place] = swapped(swap, "");
    if (trying) pieces[trying.place] = swapped(trying, "pg-trying");
    return element("p", "pg-sentence", ...pieces);
  }

  // One row of tokens for each layer. A token's bar is the attention that it receives, against the row's largest.
  function layers({ tokens, layers }) {
    const rows = [];
    for (const [index, { scores, chosen }] of layers.entries()) {
      const most = Math.max(...scores.slice(1, -1));
      const row = element("div", "pg-tokens");
      for (let place = 1; place < tokens.length - 1; place++) { // [CLS] and [SEP] are never weakened
        const token = element(chosen[place] ? "mark" : "span", "", tokens[place]);
        if (chosen[place]) token.append(element("span", "visually-hidden", " (weakened)"));
        token.style.setProperty("--share", scores[place] / most);
        row.append(token, " ");
      }
      rows.push(element("div", "pg-layer", element("b", "", `Layer ${index + 1}`), row));
    }
    const key = caption(
      "The bar under a token is the attention that it receives. ",
      element("mark", "", "Marked"),
      " tokens are weakened. A token that begins with ## continues a word.",
    );
    return element("div", "pg-layers", key, ...rows);
  }

  return { answer, caption, confidenceOf, countWrong, element, labelOf, layers, sentence, spread };
})();
