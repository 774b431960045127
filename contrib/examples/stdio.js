// mwpool serve --stdio 'echo,add,count=node stdio.js'
const { setImmediate: pause } = require("node:timers/promises");
const send = (message) => // await it in a stream, or Node queues all that a slow reader has not taken
  new Promise((sent) => process.stdout.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n", sent));
let cancelled;

const methods = {
  echo: ([value]) => value,
  add([a, b]) {
    if (typeof a !== "number" || typeof b !== "number") throw { code: -32602, message: "add takes two numbers" };
    return a + b;
  },
  async count([n], id) {
    send({ method: "stream.start", params: [id] });
    for (let i = 0; i < n && cancelled !== id; i++, await pause()) await send({ method: "stream.item", params: [id, i] });
  },
  "stream.cancel": ([id]) => (cancelled = id),
};

require("node:readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  if (!line.trim()) return;
  const { id, method, params } = JSON.parse(line);
  try {
    const result = (await methods[method](params, id)) ?? null;
    if (id !== undefined) send({ id, result });
  } catch (error) {
    send({ id, error: { code: Number.isInteger(error.code) ? error.code : -32000, message: error.message } });
  }
});
