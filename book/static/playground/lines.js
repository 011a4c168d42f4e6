// The line under each step, which says what just happened.

const lines = (() => {
  const { confidenceOf, countWrong, labelOf } = views;
  const RELIABLE = 0.75; // the share of its sends that an adversarial example must win, to be called reliable

  const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;
  const cutNote = ({ isCut, tokens }) => (isCut ? ` The text is long, so only its first ${tokens.length} tokens were read.` : "");

  function asked(answer) {
    const verdict = `The model reads this sentence as ${labelOf(answer.margin)}, and the next steps take that as right.`;
    return verdict + cutNote(answer);
  }

  function whyItEnded({ outcome, queries, swaps }) {
    if (outcome === "stopped") return "you stopped the search";
    if (outcome === "time") return `its ten seconds ran out after ${counted(queries, "query", "queries")}`;
    if (outcome === "queries") return `it used all of its ${queries} queries`;
    if (!swaps.length) return "it found no swap that makes the model less sure";
    return `it changed ${counted(swaps.length, "word")}, and has no more swaps that it may make`;
  }

  function attacked(search) {
    if (search.outcome === "stopped") return "You stopped the search before the answer flipped. Press Attack to start again.";
    if (search.outcome !== "flipped") {
      return `The attack failed: ${whyItEnded(search)}. Try again, or change the words yourself.`;
    }
    const cost = `${counted(search.swaps.length, "changed word")} and ${counted(search.queries, "query", "queries")}`;
    return `The attack worked: after ${cost}, the model says ${labelOf(search.margin)}. Would a person still read the sentence as before?`;
  }

  function edited(answer, isPositive) {
    const verdict = `${labelOf(answer.margin)}, ${confidenceOf(answer.margin)} sure`;
    if (answer.margin > 0 === isPositive) return `Your version failed: the model still says ${verdict}.${cutNote(answer)}`;
    return `Your version flipped the answer to ${verdict}. That counts as an attack only if the meaning is the same.${cutNote(answer)}`;
  }

  function defended({ answer, defence, isPositive, wasFooled }) {
    if (!defence) return "The defence is off, so no token is weakened. Switch it on to see what changes.";
    const counts = answer.layers.map(({ chosen }) => chosen.filter(Boolean).length);
    if (!Math.max(...counts)) return "No token was weakened, because m rounds down to 0 for this sentence. Raise m.";
    if (defence.beta === 1) return "With β = 1 the chosen tokens keep all of their attention, so the defence does nothing.";

    const draw = `In this draw, the layers weakened ${counts.slice(0, -1).join(", ")} and ${counts.at(-1)} tokens.`;
    const isRight = answer.margin > 0 === isPositive;
    if (wasFooled && isRight) return `${draw} The defence worked: the answer is ${labelOf(answer.margin)} again.`;
    if (wasFooled) return `${draw} The defence failed: the model is still fooled.`;
    if (isRight) return `${draw} The answer stays right, as it was without the defence.`;
    return `${draw} The defence did harm: the model was right without it, and is now wrong.`;
  }

  function resent({ undefended, attacked, original, isPositive }) {
    const wrong = countWrong(attacked, isPositive);
    const times = `${wrong} of ${attacked.length} times`;
    let transfer = `The defence helped only in part: the attack still worked ${times}, and an attacker can simply send it again.`;
    if (!countWrong(undefended, isPositive)) {
      transfer = `The changed sentence does not fool the undefended model, so there was no attack to stop. The defended model was wrong ${times}.`;
    } else if (wrong === 0) {
      transfer = `The defence stopped the transfer attack all ${attacked.length} times.`;
    } else if (wrong === attacked.length) {
      transfer = `The defence failed: the transfer attack worked all ${attacked.length} times.`;
    }

    const harmed = countWrong(original, isPositive);
    if (!harmed) return `${transfer} The original sentence kept its answer every time.`;
    return `${transfer} The defence also has a cost: it got the original sentence wrong ${harmed} of ${original.length} times.`;
  }

  // What one attacker of the defended model believed when its search ended.
  function believed(search) {
    if (search.outcome !== "flipped") return `The search ended without a flip: ${whyItEnded(search)}.`;
    if (!search.swaps.length) return "The defended model got the original sentence wrong, so the search changed nothing.";
    return `The search saw the answer flip after ${counted(search.queries, "query", "queries")}.`;
  }

  // Each attacker is undefined until it has run. It then holds how many of its `sends` were answered wrongly.
  function compared({ once, repeating }) {
    const score = ({ wrong, sends }) => `fooled the defended model ${wrong} of ${sends} times`;
    const isReliable = ({ wrong, sends }) => wrong >= RELIABLE * sends;
    if (!repeating) return `The simple attacker's sentence ${score(once)}. Now let the attacker repeat each query.`;
    if (!once) return `The adaptive attacker's sentence ${score(repeating)}. Now compare an attacker who asks once.`;

    const scores = `The simple attacker's sentence ${score(once)}, and the adaptive attacker's ${repeating.wrong} times.`;
    if (once.isUnchanged && repeating.isUnchanged && isReliable(repeating)) {
      return `${scores} Neither changed a word: at this setting, the defence itself breaks the answer.`;
    }
    if (isReliable(once) && isReliable(repeating)) return `${scores} The defence stopped neither of them.`;
    if (isReliable(repeating) && once.sawFlip) {
      return `${scores} A lucky draw misled the simple attacker, but repeating each query beat the defence.`;
    }
    if (isReliable(repeating)) return `${scores} The defence did not stop the attacker who repeats each query.`;
    if (isReliable(once)) return `${scores} The defence fell to the simple attacker, so repeating was not even needed.`;
    return `${scores} Neither found a reliable adversarial example this time. Try again, or try another sentence.`;
  }

  return { asked, attacked, believed, compared, defended, edited, resent };
})();
