// Runs dynalite, an independent server for DynamoDB's API, with its data in the current folder.
//
//   node dynalite.js PORT
//
// It never throttles, so the next port is a stand-in for a table at its limits, as AWS describes that: every fifth request
// is refused, and half of each batch is left unprocessed. A table whose name begins with `alternator` is described there
// as ScyllaDB would describe it.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import dynalite from "dynalite";

const port = Number(process.argv[2]);
dynalite({ path: "data", createTableMs: 0, deleteTableMs: 0 }).listen(port, "127.0.0.1");

const [AWS_ARN, SCYLLA_ARN] = [/arn:aws:dynamodb:([\w-]+:\d+:table\/alternator)/g, /arn:scylla:alternator:/g];
let requests = 0;

/** Takes the second half out of a batch. Returns a function that lists it in the reply as unprocessed. */
function holdBack(body) {
  const [table, all] = Object.entries(body.RequestItems ?? {})[0] ?? [];
  const list = all?.Keys ?? all ?? [];
  const rest = list.splice(Math.ceil(list.length / 2));
  return (reply) => {
    if (rest.length === 0) return reply;
    if (!all.Keys) return { ...reply, UnprocessedItems: { [table]: rest } };
    const Keys = [...(reply.UnprocessedKeys[table]?.Keys ?? []), ...rest];
    return { ...reply, UnprocessedKeys: { [table]: { ...all, Keys } } };
  };
}

async function answer(request) {
  const body = JSON.parse((await text(request)).replace(SCYLLA_ARN, "arn:aws:dynamodb:"));
  if (++requests % 5 === 0) {
    return [400, { __type: "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException" }];
  }
  const withUnprocessed = holdBack(body);
  const { "content-length": _, connection: __, ...headers } = request.headers;
  const reply = await fetch(`http://127.0.0.1:${port}`, { method: "POST", headers, body: JSON.stringify(body) });
  const content = JSON.parse((await reply.text()).replace(AWS_ARN, "arn:scylla:alternator:$1")) || {};
  return [reply.status, reply.ok ? withUnprocessed(content) : content];
}

createServer(async (request, response) => {
  const [status, body] = await answer(request).catch(() => [500, {}]);
  response.writeHead(status, { "content-type": "application/x-amz-json-1.0" }).end(JSON.stringify(body));
}).listen(port + 1, "127.0.0.1");
