// The exported model. Dynamic attention is inside its graph, which takes β and m as inputs.

const MAX_TOKENS = 128; // the model could read 512, but a browser would then need about a second for each answer
const NO_DEFENCE = { beta: 1, m: [0, 0] };

const parseJson = (bytes) => JSON.parse(new TextDecoder().decode(bytes));

export async function openClassifier(files) {
  const runtime = await import("./model/runtime.js");
  const { Tokenizer } = await import("./model/tokenizers.js");
  runtime.env.wasm.wasmBinary = files["runtime.wasm"];
  runtime.env.wasm.numThreads = 1; // threads need response headers that GitHub Pages cannot send
  const session = await runtime.InferenceSession.create(files["model.onnx"]);
  const tokenizer = new Tokenizer(parseJson(files["tokenizer.json"]), parseJson(files["tokenizer_config.json"]));

  const integers = (values, shape) => new runtime.Tensor("int64", BigInt64Array.from(values, BigInt), shape);

  // A long text loses its end, but keeps the closing [SEP].
  function truncate(items) {
    if (items.length <= MAX_TOKENS) return items;
    return [...items.slice(0, MAX_TOKENS - 1), items.at(-1)];
  }

  // One query. `defence` is null, or holds β and the two bounds of m in per cent.
  // Texts are never batched: int8 activations are scaled for a whole batch, so its texts would affect each other.
  return async function classify(text, defence) {
    const { beta, m } = defence ?? NO_DEFENCE;
    const encoded = tokenizer.encode(text);
    const ids = truncate(encoded.ids);
    const outputs = await session.run({
      input_ids: integers(ids, [1, ids.length]),
      attention_mask: integers(Array(ids.length).fill(1), [1, ids.length]),
      beta: new runtime.Tensor("float32", [beta], []),
      m: integers([m[0], 100, m[1], 100], [2, 2]),
    });

    const layers = [];
    for (let start = 0; start < outputs.scores.data.length; start += ids.length) {
      layers.push({
        scores: [...outputs.scores.data.slice(start, start + ids.length)],
        chosen: [...outputs.chosen.data.slice(start, start + ids.length)],
      });
    }
    const logits = [...outputs.logits.data];
    const margin = logits[1] - logits[0]; // above 0, the answer is "positive"
    return { tokens: truncate(encoded.tokens), isCut: ids.length < encoded.ids.length, logits, margin, layers };
  };
}
