// mwpool serve --stdio 'count=node stdio_stream.js'
const readline = require("node:readline");
let cancelled;

// Resolves once the line is written and the input has had a turn, so a slow reader holds the loop up.
function send(message) {
  const line = JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
  return new Promise((resolve) => process.stdout.write(line, () => setImmediate(resolve)));
}

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (method === "stream.cancel") {
    cancelled = params[0];
    return;
  }
  await send({ method: "stream.start", params: [id] });
  for (let i = 0; i < params[0] && cancelled !== id; i++) {
    await send({ method: "stream.item", params: [id, i] });
  }
  await send({ id, result: null });
});
