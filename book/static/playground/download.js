// The model's files: from the browser's cache if an earlier visit kept them, and otherwise from this site.

const PATIENCE = 60_000; // milliseconds without a byte, after which a download counts as failed

const addressOf = (name) => new URL(`model/${name}`, import.meta.url);

// `sizes` holds each file's length in bytes. `onProgress` gets the number of bytes that have arrived.
export async function getFiles(sizes, cacheName, onProgress) {
  const files = {};
  let arrived = 0;
  for (const [name, size] of Object.entries(sizes)) {
    const kept = await self.caches?.match(addressOf(name), { cacheName }).catch(() => undefined);
    if (kept) files[name] = new Uint8Array(await kept.arrayBuffer());
    else files[name] = await download(name, size, (bytes) => onProgress(arrived + bytes));
    arrived += size;
    onProgress(arrived);
  }
  return files;
}

async function download(name, size, onProgress) {
  const controller = new AbortController();
  const giveUp = () => controller.abort(new Error(`${name} stopped arriving`));
  let timer = setTimeout(giveUp, PATIENCE);
  try {
    const response = await fetch(addressOf(name), { cache: "no-store", signal: controller.signal });
    if (!response.ok) throw new Error(`the server answered ${response.status} for ${name}`);

    const content = new Uint8Array(size);
    const reader = response.body.getReader();
    let length = 0;
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      clearTimeout(timer);
      timer = setTimeout(giveUp, PATIENCE);
      if (length + piece.value.length > size) throw new Error(`${name} is longer than this page expects`);
      content.set(piece.value, length);
      length += piece.value.length;
      onProgress(length);
    }
    if (length < size) throw new Error(`only a part of ${name} arrived`);
    return content;
  } finally {
    clearTimeout(timer);
  }
}

// Returns whether the files were kept. A private window, a full disk or a site without HTTPS may refuse them.
export async function keepFiles(files, cacheName) {
  try {
    const cache = await caches.open(cacheName);
    for (const [name, content] of Object.entries(files)) {
      if (!(await cache.match(addressOf(name)))) await cache.put(addressOf(name), new Response(content));
    }
    return true;
  } catch {
    return false;
  }
}
