// The five steps: what each control asks of the model, and where the result is shown.

(() => {
  const SEARCH_SECONDS = 9.5; // the page promises ten, and showing the result takes a moment
  const REPEATS = 4;
  const LONGEST_TEXT = 5000; // characters; the whole text is split into tokens for every query
  const PROMPTS = {
    2: "Press Attack, and watch the words change.",
    4: "Press the button to see twenty answers at once.",
    5: "Which attacker do you expect to do better?",
  };

  const { run } = source;
  const find = (name) => document.getElementById(`pg-${name}`);
  const show = (view, ...children) => find(`view-${view}`).replaceChildren(...children);

  let original; // { text, isPositive }, from step 1
  let attacked; // { text, isFooled }, from step 2
  let attackers = {}; // the results of step 5
  let queue = Promise.resolve();
  let queued = 0; // actions that have not finished
  let isStored; // whether the running action began with stored answers
  let searchingStep; // 2 or 5, while a search runs
  let waitingAction; // what the reader last asked for that needs the model

  class BadInput extends Error {}

  function say(step, ...words) {
    find(`line-${step}`).replaceChildren(...words);
  }

  function tell(step, result) {
    if (isStored) say(step, views.element("span", "pg-stored", "Stored"), " ", result);
    else say(step, result);
  }

  function clear(...steps) {
    for (const step of steps) {
      say(step, PROMPTS[step] ?? "");
      if (step !== 5) show(step);
    }
    if (steps.includes(5)) {
      attackers = {};
      show("once");
      show("repeating");
    }
  }

  function setSearching(step) {
    searchingStep = step;
    for (const each of [2, 5]) find(`stop-${each}`).setAttribute("aria-disabled", each !== step);
  }

  // Does what a control asks for. Actions run one at a time and in order, and a new one stops any search before it.
  function perform(step, action) {
    source.stop();
    queued += 1;
    queue = queue.then(async () => {
      isStored = !source.isLive();
      waitingAction = undefined;
      try {
        if (step > 1 && !original) throw new BadInput("First ask the model about a sentence, in step 1.");
        await action();
      } catch (error) {
        explain(error, step, action);
      }
      setSearching(undefined);
      queued -= 1;
    });
  }

  function explain(error, step, action) {
    if (error instanceof NotStored) {
      waitingAction = () => perform(step, action);
      say(step, ...source.offer());
    } else if (error instanceof BadInput) {
      say(step, error.message);
    } else {
      say(step, `The model could not answer (${error.message}). Reload the page to try again.`);
    }
  }

  function readText(name) {
    const text = find(name).value.trim();
    if (!/[^\s\p{C}\p{M}]/u.test(text)) throw new BadInput("The box is empty. Type a sentence first.");
    if (text.length > LONGEST_TEXT) throw new BadInput(`That text is too long. Cut it to ${LONGEST_TEXT} characters or fewer.`);
    return text;
  }

  function readDefence() {
    if (!find("on").checked) return null;
    return { beta: find("beta").valueAsNumber, m: [find("low").valueAsNumber, find("high").valueAsNumber] };
  }

  // Step 1
  async function ask() {
    original = attacked = undefined;
    clear(1, 2, 3, 4, 5);
    for (const button of find("examples").children) {
      button.setAttribute("aria-pressed", button.textContent === find("text").value.trim());
    }
    const text = readText("text");
    const answer = await run({ job: "classify", text, defence: null });
    original = { text, isPositive: answer.margin > 0 };
    find("attacked").value = text;
    show(1, views.answer(answer.margin, original.isPositive));
    tell(1, lines.asked(answer));
    await showLayersIfStored();
  }

  // Steps 2 and 5. `view` names where the search is shown while it runs.
  async function search({ step, view, defence, repeats }) {
    function showProgress(progress) {
      let doing = "Trying synonyms and typos";
      if (progress.queries) doing += `: query ${progress.queries}`;
      const parts = [views.sentence(progress), views.caption(doing)];
      if (Number.isFinite(progress.margin)) parts.push(views.answer(progress.margin, original.isPositive));
      show(view, ...parts);
    }

    setSearching(step);
    say(step, "Searching…");
    const running = run({ job: "attack", ...original, defence, repeats, seconds: SEARCH_SECONDS }, showProgress);
    if (queued > 1) source.stop(); // the reader has already asked for something else
    const result = await running;
    setSearching(undefined);
    return result;
  }

  // Step 2
  async function attack() {
    const result = await search({ step: 2, view: 2, defence: null, repeats: 1 });
    const answer = await run({ job: "classify", text: result.text, defence: null });
    find("attacked").value = result.text;
    show(2, views.sentence(result), views.answer(answer.margin, original.isPositive));
    tell(2, lines.attacked(result));
    await keepAttacked(result.text, answer);
  }

  async function edit() {
    const text = readText("attacked");
    if (text === original.text) throw new BadInput("That is still the original sentence. Change a word, or misspell one.");
    const answer = await run({ job: "classify", text, defence: null });
    show(2, views.sentence({ original: [text], swaps: [] }), views.answer(answer.margin, original.isPositive));
    tell(2, lines.edited(answer, original.isPositive));
    await keepAttacked(text, answer);
  }

  async function keepAttacked(text, answer) {
    clear(4);
    attacked = undefined;
    if (text !== original.text) attacked = { text, isFooled: answer.margin > 0 !== original.isPositive };
    await showLayersIfStored();
  }

  // Step 3
  async function showLayers() {
    const defence = readDefence();
    const answer = await run({ job: "classify", text: (attacked ?? original).text, defence });
    const which = attacked ? "This is the changed sentence from step 2." : "This is the original sentence.";
    show(3, views.caption(which), views.answer(answer.margin, original.isPositive), views.layers(answer));
    tell(3, lines.defended({ answer, defence, isPositive: original.isPositive, wasFooled: attacked?.isFooled }));
  }

  // A setting that is not stored is step 3's problem. It must not hide another step's result, or keep an old picture.
  async function showLayersIfStored() {
    try {
      await showLayers();
    } catch (error) {
      if (!(error instanceof NotStored)) throw error;
      show(3);
      explain(error, 3, showLayers);
    }
  }

  function showSetting() {
    find("beta-value").textContent = find("beta").value;
    for (const bound of ["low", "high"]) find(`${bound}-value`).textContent = `${find(bound).value}% of tokens`;
    for (const preset of document.querySelectorAll(".pg-preset")) {
      const matches = Object.entries(preset.dataset).every(([name, value]) => find(name).value === value);
      preset.setAttribute("aria-pressed", matches && find("on").checked);
    }
  }

  function changeSetting({ isOn }) {
    find("on").checked = isOn;
    showSetting();
    perform(3, () => {
      clear(4, 5);
      return showLayersIfStored();
    });
  }

  // Steps 4 and 5 are about the defended model, so they switch the defence on.
  async function switchOn() {
    if (!find("on").checked) {
      find("on").checked = true;
      showSetting();
      await showLayersIfStored();
    }
    return readDefence();
  }

  // Step 4
  async function resend() {
    if (!attacked) throw new BadInput("There is no changed sentence to send yet. Make one in step 2.");
    const defence = await switchOn();
    const { isPositive } = original;
    const rows = {
      undefended: { title: "Changed sentence, no defence", text: attacked.text, defence: null },
      attacked: { title: `Changed sentence, defended with β = ${defence.beta}`, text: attacked.text, defence },
      original: { title: `Original sentence, defended with β = ${defence.beta}`, text: original.text, defence },
    };
    show(4);
    say(4, "Sending…");
    const margins = {};
    for (const [name, { title, ...request }] of Object.entries(rows)) {
      margins[name] = await run({ job: "resend", ...request });
      find("view-4").append(views.spread(title, margins[name], isPositive));
    }
    tell(4, lines.resent({ ...margins, isPositive }));
  }

  // Step 5
  async function attackDefended({ view, title, repeats }) {
    const defence = await switchOn();
    delete attackers[view];
    const result = await search({ step: 5, view, defence, repeats });
    const heading = views.caption(views.element("b", "", `${title}, against β = ${defence.beta}`));
    show(view, heading, views.sentence(result), views.caption(lines.believed(result)));
    if (result.outcome === "stopped") return say(5, "You stopped the search. Press either button to start again.");

    const margins = await run({ job: "resend", text: result.text, defence });
    find(`view-${view}`).append(views.spread("Sent again", margins, original.isPositive));
    const wrong = views.countWrong(margins, original.isPositive);
    attackers[view] = { wrong, sends: margins.length, sawFlip: result.outcome === "flipped", isUnchanged: !result.swaps.length };
    tell(5, lines.compared(attackers));
  }

  function onSubmit(name, step, action) {
    const form = find(name);
    form.onsubmit = (event) => {
      event.preventDefault();
      perform(step, action);
    };
    form.querySelector("textarea").onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    };
  }

  function connectSetting() {
    find("on").onchange = () => changeSetting({ isOn: find("on").checked });
    find("draw").onclick = () => {
      if (find("on").checked) perform(3, showLayers);
      else changeSetting({ isOn: true });
    };
    for (const preset of document.querySelectorAll(".pg-preset")) {
      preset.onclick = () => {
        for (const [name, value] of Object.entries(preset.dataset)) find(name).value = value;
        changeSetting({ isOn: true });
      };
    }
    // One bound of m pushes the other along, so the smallest never passes the largest.
    const [beta, low, high] = ["beta", "low", "high"].map(find);
    low.addEventListener("input", () => (high.value = Math.max(low.value, high.value)));
    high.addEventListener("input", () => (low.value = Math.min(low.value, high.value)));
    for (const slider of [beta, low, high]) slider.addEventListener("input", () => changeSetting({ isOn: true }));
  }

  function connectSteps() {
    for (const sentence of playgroundData.sentences) {
      const button = views.element("button", "", sentence);
      button.onclick = () => {
        find("text").value = sentence;
        perform(1, ask);
      };
      find("examples").append(button);
    }
    onSubmit("ask", 1, ask);
    onSubmit("edit", 2, edit);
    find("attack").onclick = () => perform(2, attack);
    find("resend").onclick = () => perform(4, resend);
    for (const attacker of [
      { view: "once", title: "The simple attacker", repeats: 1 },
      { view: "repeating", title: "The adaptive attacker", repeats: REPEATS },
    ]) {
      find(attacker.view).onclick = () => perform(5, () => attackDefended(attacker));
    }
    for (const step of [2, 5]) find(`stop-${step}`).onclick = () => searchingStep === step && source.stop();
    document.addEventListener("playground-live", () => waitingAction?.());
  }

  connectSetting();
  connectSteps();
  showSetting();
  source.start();
  find("examples").firstElementChild.click();
})();
