// Two sources of answers with the same methods: the model itself, in a worker, and a recording of it.
// A request names a job of worker.js, and holds that job's arguments.

class LiveModel {
  static WORKER = new URL("worker.js", document.currentScript.src);

  #worker = new Worker(LiveModel.WORKER, { type: "module" });
  #waiting = new Map();
  #lastId = 0;

  constructor() {
    this.#worker.onmessage = ({ data }) => {
      const { resolve, reject, onProgress } = this.#waiting.get(data.id);
      if ("progress" in data) return onProgress(data.progress);
      this.#waiting.delete(data.id);
      if ("error" in data) reject(new Error(data.error));
      else resolve(data.result);
    };
    this.#worker.onerror = (event) => {
      event.preventDefault();
      for (const { reject } of this.#waiting.values()) reject(new Error("its script did not load"));
    };
  }

  run(request, onProgress = () => {}) {
    const id = ++this.#lastId;
    this.#worker.postMessage({ id, request });
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject, onProgress }));
  }

  stop() {
    this.#worker.postMessage({ id: this.#lastId, stop: true });
  }

  close() {
    this.#worker.terminate();
  }
}

class NotStored extends Error {}

class StoredModel {
  static SWAP_TIME = 700; // milliseconds for which a replay shows each swap

  #results = new Map();
  #stops = 0;

  constructor(recordings) {
    for (const { request, results } of recordings) this.#results.set(StoredModel.#key(request), [...results]);
  }

  static #key({ job, text, defence, repeats }) {
    return JSON.stringify([job, text, defence?.beta, defence?.m, repeats]);
  }

  async run(request, onProgress = () => {}) {
    const results = this.#results.get(StoredModel.#key(request));
    if (!results) throw new NotStored();
    const result = results.shift();
    results.push(result); // a request that was recorded several times gives its draws in turn
    if (request.job === "attack") return this.#replay(result, onProgress);
    return result;
  }

  async #replay(result, onProgress) {
    const stopsBefore = this.#stops;
    for (const [count, swap] of result.swaps.entries()) {
      const swaps = result.swaps.slice(0, count);
      const progress = { original: result.original, swaps, margin: swaps.at(-1)?.margin };
      onProgress({ ...progress, trying: swap });
      await new Promise((resume) => setTimeout(resume, StoredModel.SWAP_TIME));
      // A text that is only partly attacked has no stored answers, so a stopped replay goes back to the original.
      if (this.#stops > stopsBefore) {
        return { original: result.original, swaps: [], text: result.original.join(""), outcome: "stopped" };
      }
    }
    return result;
  }

  stop() {
    this.#stops += 1;
  }
}
