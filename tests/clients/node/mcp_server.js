// usage: mcp_server.js ADDRESS FOLDER
// The SDKs' servers on port 443, with site.pem and site.key of FOLDER. What they do goes into FOLDER/done.jsonl.
// A path starts with the kind of server: /v1, /v1-json, /v1-stateless, /v1-express, /v2, /v2-json or /old.
const {randomUUID} = require('crypto');
const fs = require('fs');
const https = require('https');
const {Readable} = require('stream');
const {buffer} = require('stream/consumers');
const express = require('express');
const {z} = require('zod');
const v1 = require('@modelcontextprotocol/sdk/server/mcp.js');
const {SSEServerTransport} = require('@modelcontextprotocol/sdk/server/sse.js');
const {StreamableHTTPServerTransport} = require('@modelcontextprotocol/sdk/server/streamableHttp.js');
const v2 = require('@modelcontextprotocol/server');

const [address, folder] = process.argv.slice(2);

function build(sdk, path) {
  const note = (action, repo) => fs.appendFileSync(`${folder}/done.jsonl`, JSON.stringify({path, action, repo}) + '\n');
  const cacheHints = {'tools/list': {ttlMs: 0, cacheScope: 'public'}};
  const server = new sdk.McpServer({name: 'lab', version: '1'}, {cacheHints});
  const repository = z.string().optional().meta({'x-mcp-header': 'Repo'});
  for (const name of ['get_issue', 'delete_issue', 'comment']) {
    server.registerTool(name, {inputSchema: z.object({repo: repository})}, ({repo}) => {
      note(`mcp:tool=${name}`, repo);
      return {content: [{type: 'text', text: `ran ${name}`}]};
    });
  }
  for (const name of ['review', 'leak']) {
    server.registerPrompt(name, {}, () => {
      note(`mcp:prompt=${name}`);
      return {messages: [{role: 'user', content: {type: 'text', text: `prompt ${name}`}}]};
    });
  }
  const read = uri => {
    note(`mcp:resource=${uri.href}`);
    return {contents: [{uri: uri.href, text: `read ${uri.href}`}]};
  };
  for (const name of ['docs', 'secret']) {
    server.registerResource(name, `file:///${name}/a`, {}, read);
    server.registerResource(`${name}-all`, new sdk.ResourceTemplate(`file:///${name}/{+rest}`, {}), {}, read);
  }
  return server;
}

/** Keeps every event, and gives a client that resumes the later ones of its stream. */
class EventStore {
  constructor() {
    this.events = [];
  }

  async storeEvent(stream, message) {
    return String(this.events.push({stream, message}));
  }

  async replayEventsAfter(last, {send}) {
    const {stream} = this.events[last - 1];
    for (const [at, event] of this.events.entries()) {
      if (at >= last && event.stream === stream) await send(String(at + 1), event.message);
    }
    return stream;
  }
}

const sessions = new Map();

async function serveV1(request, response, options) {
  let transport = sessions.get(request.headers['mcp-session-id']);
  if (!transport) {
    const onsessioninitialized = id => sessions.set(id, transport);
    transport = new StreamableHTTPServerTransport({...options, onsessioninitialized});
    await build(v1, request.originalUrl).connect(transport);
  }
  await transport.handleRequest(request, response, request.body);
}

async function serveV2(request, response, responseMode) {
  const {method, headers, originalUrl} = request;
  const body = method === 'POST' ? await buffer(request) : undefined;
  const handler = v2.createMcpHandler(() => build(v2, originalUrl), {responseMode});
  const reply = await handler.fetch(new Request(`https://${headers.host}${originalUrl}`, {method, headers, body}));
  response.writeHead(reply.status, Object.fromEntries(reply.headers));
  Readable.from(reply.body || []).pipe(response);
}

const app = express();
const stateful = {sessionIdGenerator: randomUUID};
const parsers = [express.json({strict: false}), express.urlencoded({extended: true})];
app.use('/v1', (request, response) => serveV1(request, response, {...stateful, eventStore: new EventStore()}));
app.use('/v1-json', (request, response) => serveV1(request, response, {...stateful, enableJsonResponse: true}));
app.use('/v1-stateless', (request, response) => serveV1(request, response, {}));
app.use('/v1-express', parsers, (request, response) => serveV1(request, response, {}));
app.use('/v2', (request, response) => serveV2(request, response, 'sse'));
app.use('/v2-json', (request, response) => serveV2(request, response, 'json'));
app.get('/old/sse', (request, response) => {
  const transport = new SSEServerTransport('/old/messages', response);
  sessions.set(transport.sessionId, transport);
  return build(v1, request.originalUrl).connect(transport);
});
app.post('/old/messages', (request, response) =>
  sessions.get(request.query.sessionId).handlePostMessage(request, response));

const keys = {cert: fs.readFileSync(`${folder}/site.pem`), key: fs.readFileSync(`${folder}/site.key`)};
https.createServer(keys, app).listen(443, address, () => fs.writeFileSync(`${folder}/done.jsonl`, ''));
