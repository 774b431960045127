// mwpool serve --stdio 'echo,add=node stdio.js'
const readline = require("node:readline");

const methods = {
  echo: (value) => value,
  async add(a, b) {
    if (typeof a !== "number" || typeof b !== "number") throw new Error("add takes two numbers");
    return a + b;
  },
};

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  try {
    const result = await methods[method](...params);
    console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
  } catch (error) {
    const { message } = error;
    console.log(JSON.stringify({ jsonrpc: "2.0", id, error: { code: -32000, message } }));
  }
});
