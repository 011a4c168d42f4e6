// Everything slow happens in this worker, so the page never freezes. It serves one request at a time.

import { openClassifier } from "./classifier.js";
import { getFiles, keepFiles } from "./download.js";
import { attack } from "./search.js";
import { candidatesFrom } from "./words.js";

const SENDS = 20;
const LISTEN_EVERY = 100; // milliseconds

let classify;
let candidates;
let stoppedUpTo = 0; // requests are numbered, and those up to this one are to stop
let lastListened = 0;
let queue = Promise.resolve();

// A message is delivered only between tasks, and the model never ends one. So a long job must pause to hear "stop".
async function isStopped(id) {
  if (performance.now() - lastListened > LISTEN_EVERY) {
    await new Promise((resume) => setTimeout(resume));
    lastListened = performance.now();
  }
  return id <= stoppedUpTo;
}

const jobs = {
  async load({ sizes, cacheName }, onProgress) {
    const files = await getFiles(sizes, cacheName, onProgress);
    classify = await openClassifier(files);
    candidates = candidatesFrom(JSON.parse(new TextDecoder().decode(files["words.json"])));
    return { isKept: await keepFiles(files, cacheName) }; // only files that have opened are kept
  },

  classify: ({ text, defence }) => classify(text, defence),

  async resend({ text, defence }) {
    const margins = [];
    while (margins.length < SENDS) margins.push((await classify(text, defence)).margin);
    return margins;
  },

  attack({ text, defence, isPositive, repeats, seconds }, onProgress, id) {
    const ask = async (candidate) => (await classify(candidate, defence)).margin;
    return attack({ text, isPositive, repeats, seconds, ask, candidates, onProgress, isStopped: () => isStopped(id) });
  },
};

async function serve({ id, request }) {
  try {
    const result = await jobs[request.job](request, (progress) => postMessage({ id, progress }), id);
    postMessage({ id, result });
  } catch (error) {
    postMessage({ id, error: String(error.message ?? error) });
  }
}

onmessage = ({ data }) => {
  if (data.stop) stoppedUpTo = data.id;
  else queue = queue.then(() => serve(data));
};
