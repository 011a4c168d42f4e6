// The words of a text, and what the search may put in their place.

const WORD = /([\p{L}\p{M}\p{N}]+(?:['’][\p{L}\p{M}\p{N}]+)*)/u;
const SYNONYMS_PER_WORD = 5;
const TYPOS_PER_WORD = 3;
const SHORTEST_MISSPELT = 4; // letters; a reader cannot recognise a shorter word once it has a typo

// The text in pieces. The words are at the odd places, and what lies between them is at the even places.
export const splitWords = (text) => text.split(WORD);

function sample(items, count) {
  const left = [...items];
  const chosen = [];
  while (left.length && chosen.length < count) {
    chosen.push(...left.splice(Math.floor(Math.random() * left.length), 1));
  }
  return chosen;
}

// The word with one inner letter dropped, doubled or swapped with the next.
function typosOf(word) {
  const letters = [...word];
  if (letters.length < SHORTEST_MISSPELT) return [];
  const typos = new Set();
  for (let place = 1; place < letters.length - 1; place++) {
    const head = letters.slice(0, place).join("");
    const [letter, next, ...rest] = letters.slice(place);
    for (const middle of [next, letter + letter + next, next + letter]) typos.add(head + middle + rest.join(""));
  }
  return [...typos];
}

function inCaseOf(word, synonym) {
  if (word.length > 1 && word === word.toUpperCase()) return synonym.toUpperCase();
  if (word[0] === word[0].toUpperCase()) return synonym[0].toUpperCase() + synonym.slice(1);
  return synonym;
}

// `table` is words.json. Returns a function that gives a few typos and synonyms of a word, drawn afresh each time.
export function candidatesFrom(table) {
  const synonyms = new Map(Object.entries(table.synonyms));
  const crude = new Set(table.crude);
  return (word) => {
    if (/\p{N}/u.test(word)) return [];
    const lower = word.toLowerCase();
    const typos = typosOf(word).filter((typo) => typo !== word && !crude.has(typo.toLowerCase()));
    const chosen = sample(synonyms.get(lower) ?? [], SYNONYMS_PER_WORD);
    return [...sample(typos, TYPOS_PER_WORD), ...chosen.map((synonym) => inCaseOf(word, synonym))];
  };
}
