// mwpool serve --stdio 'echo,add,count=node stdio.js'
const { setImmediate: pause } = require("node:timers/promises");
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
let cancelled;

const methods = {
  echo: ([value]) => value,
  add([a, b]) {
    if (typeof a !== "number" || typeof b !== "number") throw { code: -32602, message: "add takes two numbers" };
    return a + b;
  },
  async count([n], id) {
    for (let i = 0; i < n && cancelled !== id; i++, await pause()) send({ method: "stream.item", params: [id, i] });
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
