// Where the answers come from: the stored examples at first, and the model once the reader has downloaded it.

const source = (() => {
  const { manifest, recordings } = playgroundData;
  const CACHE_PREFIX = "dynattn-playground-";
  const cacheName = CACHE_PREFIX + manifest?.version;
  const totalBytes = Object.values(manifest?.sizes ?? {}).reduce((sum, size) => sum + size, 0);
  const megabytes = (bytes) => Math.round(bytes / 1e6);

  const line = document.getElementById("pg-source-line");
  const progress = document.getElementById("pg-progress");
  const download = document.getElementById("pg-download");
  const forget = document.getElementById("pg-forget");

  let model = new StoredModel(recordings);
  let isLoading = false;

  // Why the model cannot run here, if it cannot.
  function obstacle() {
    if (!manifest) return "This copy of the book was built without the model, which “make book” adds.";
    if (location.protocol === "file:") {
      return "A page that is opened as a file cannot load the model. Serve the site with “python -m http.server -d _build/html”.";
    }
    if (!window.WebAssembly || !window.Worker || !window.BigInt64Array) {
      return "This browser is too old to run the model, or has WebAssembly switched off. Try a current Chrome, Edge, Firefox or Safari.";
    }
    return "";
  }

  function showProgress(bytes) {
    progress.value = bytes / totalBytes;
    progress.nextElementSibling.textContent = `${megabytes(bytes)} of ${megabytes(totalBytes)} MB`;
    if (bytes === totalBytes) line.textContent = "Starting the model…";
  }

  async function load(message) {
    if (isLoading) return;
    isLoading = true;
    line.textContent = message;
    if (document.activeElement === download) line.focus();
    download.hidden = true;
    progress.parentElement.hidden = false;
    showProgress(0);

    const live = new LiveModel();
    try {
      const { isKept } = await live.run({ job: "load", sizes: manifest.sizes, cacheName }, showProgress);
      model = live;
      line.textContent = "The model is running in your browser. Type any sentence. ";
      line.append(isKept ? "It is kept for your next visit." : "Your browser would not keep it for your next visit.");
      forget.hidden = !isKept;
      document.dispatchEvent(new Event("playground-live"));
    } catch (error) {
      live.close();
      line.textContent = `The model could not be loaded (${error.message}). The stored examples still work. Check your connection and that your browser is up to date, reload the page if need be, and try again.`;
      download.hidden = false;
    }
    progress.parentElement.hidden = true;
    isLoading = false;
  }

  // A browser may have no cache, or refuse the page its use. Nothing is kept then.
  async function keptVersions() {
    const names = (await window.caches?.keys().catch(() => [])) ?? [];
    return names.filter((name) => name.startsWith(CACHE_PREFIX));
  }

  async function loadIfKept() {
    for (const name of await keptVersions()) {
      const files = await (await caches.open(name)).keys();
      const isUsable = name === cacheName && files.length === Object.keys(manifest.sizes).length;
      if (isUsable) load("Loading the model that your browser kept…");
      else await caches.delete(name);
    }
  }

  function start() {
    if (obstacle()) {
      line.textContent = `You are seeing stored examples. ${obstacle()}`;
      return;
    }
    line.textContent = "You are seeing stored examples. To try your own sentences and settings, download the model.";
    download.textContent = `Download the model (${megabytes(totalBytes)} MB)`;
    download.hidden = false;
    download.onclick = () => load("Downloading the model. The stored examples work in the meantime.");
    forget.onclick = async () => {
      await caches.delete(cacheName);
      line.textContent = "The model is removed from your browser, and runs until you leave this page.";
      line.focus();
      forget.hidden = true;
    };
    loadIfKept();
  }

  // What to tell a reader who asked for something that is not stored.
  function offer() {
    const problem = "Only the examples and the two preset settings are stored, so this needs the model. ";
    if (obstacle()) return [problem, obstacle()];
    if (isLoading) return [problem, "It is on its way."];
    const button = views.element("button", "pg-main", download.textContent);
    button.onclick = () => {
      download.click();
      line.focus();
    };
    return [problem, button];
  }

  return {
    start,
    offer,
    isLive: () => model instanceof LiveModel,
    run: (request, onProgress) => model.run(request, onProgress),
    stop: () => model.stop(),
  };
})();
