// usage: mcp_client.js v1|old|v2|v2-handshake URL...
// Uses mcp_server.js as an agent would, and prints a line of JSON for each URL.
require('./proxied');

const [kind, ...urls] = process.argv.slice(2);
const identity = {name: 'agent', version: '1'};

function clientAndTransport(url) {
  if (kind.startsWith('v2')) {
    const {Client, StreamableHTTPClientTransport} = require('@modelcontextprotocol/client');
    const mode = kind === 'v2' ? {pin: '2026-07-28'} : 'legacy';
    return [new Client(identity, {versionNegotiation: {mode}}), new StreamableHTTPClientTransport(url)];
  }
  const {Client} = require('@modelcontextprotocol/sdk/client/index.js');
  const {SSEClientTransport} = require('@modelcontextprotocol/sdk/client/sse.js');
  const {StreamableHTTPClientTransport} = require('@modelcontextprotocol/sdk/client/streamableHttp.js');
  return [new Client(identity), new (kind === 'old' ? SSEClientTransport : StreamableHTTPClientTransport)(url)];
}

async function use(url) {
  const [client, transport] = clientAndTransport(new URL(url));
  const faults = [];
  client.onerror = error => faults.push(error.message);
  await client.connect(transport);
  const shown = error => `${error.code} ${error.message}`;
  const call = (name, repo) => client.callTool({name, arguments: {repo}}).then(got => got.content[0].text, shown);
  const read = uri => client.readResource({uri}).then(got => got.contents[0].text, shown);
  const prompt = name => client.getPrompt({name}).then(got => got.messages[0].content.text, shown);

  const {tools, cacheScope} = await client.listTools();
  const listed = [...tools.map(each => each.name), ...(await client.listPrompts()).prompts.map(each => each.name),
    ...(await client.listResources()).resources.map(each => each.uri),
    ...(await client.listResourceTemplates()).resourceTemplates.map(each => each.uriTemplate)];
  const refused = [await call('delete_issue'), await call('comment', 'other/app'), await prompt('leak'),
    await read('file:///secret/a'), await read('file:///docs/../secret/a')];
  const passed = [await call('get_issue'), await call('comment', 'acme/é'), await prompt('review'),
    await read('file:///docs/é')];
  if (transport.terminateSession) await transport.terminateSession();
  console.log(JSON.stringify({listed, cacheScope, refused, passed, faults}));
  await client.close();
}

(async () => {
  for (const url of urls) await use(url);
  process.exit();
})();
