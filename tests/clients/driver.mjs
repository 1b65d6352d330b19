// Drives the official TypeScript client. testbed/src/real_clients.rs describes the lines.
// Usage: node driver.mjs FOLDER_WITH_NODE_MODULES MAJOR_VERSION

import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";

const [folder, major] = process.argv.slice(2);
const require = createRequire(join(folder, "package.json"));
const current = major === "2";
const modules = current
  ? ["client", "client/stdio"]
  : ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js"];
const sdk = Object.assign({}, ...modules.map((name) => require(`@modelcontextprotocol/${name}`)));

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const say = (message) => console.log(JSON.stringify(message));
const plan = JSON.parse((await lines.next()).value);

const client = new sdk.Client(
  { name: "driver", version: "1" },
  {
    capabilities: plan.elicitation ? { elicitation: { form: {} } } : {},
    ...(current && { versionNegotiation: { mode: "auto" } }),
  },
);
let call;
let questions;
if (plan.elicitation) {
  client.setRequestHandler(current ? "elicitation/create" : sdk.ElicitRequestSchema, (request) => {
    questions.push(request.params.message);
    return call.answer;
  });
}

const transport = plan.stdio
  ? new sdk.StdioClientTransport(plan.stdio)
  : new sdk.StreamableHTTPClientTransport(new URL(plan.http.url), {
      requestInit: { headers: { Authorization: `Bearer ${plan.http.bearer}` } },
    });
// 1.x tells only its transport which revision was agreed.
let protocol;
if (!current) {
  const tellTransport = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (agreed) => {
    protocol = agreed;
    tellTransport?.(agreed);
  };
}

await client.connect(transport);
try {
  const { tools } = await client.listTools();
  say({ protocol: protocol ?? client.getNegotiatedProtocolVersion(), tools });
  for await (const line of lines) {
    call = JSON.parse(line);
    questions = [];
    const result = await client.callTool({ name: call.tool, arguments: call.arguments });
    say({ questions, result });
  }
} finally {
  await client.close();
}
